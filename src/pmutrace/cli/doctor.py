"""`pmutrace doctor`: what works here, why the rest does not, and the remedy."""

from __future__ import annotations

import json
import os
import sys
import textwrap
from argparse import Namespace

from pmutrace.cli.arguments import Parser
from pmutrace.counting import findings
from pmutrace.reporting import colour

_COLOURS = {findings.OK: 32, "denied": 31, "unsupported": 33}
_NAME_WIDTH, _STATUS_WIDTH, _WIDTH = 20, 13, 110


def parser() -> Parser:
    parser = Parser("doctor", "pmutrace doctor", notes="It tries each feature, and changes no setting.")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    return parser


def run(args: Namespace) -> int:
    machine, found = findings.machine(), findings.examine()
    if args.json:
        print(json.dumps({"machine": machine, "checks": [finding._asdict() for finding in found]}, indent=2))
        return 0
    virtual = ", virtual" if machine["virtual"] else ""
    print(
        f"Linux {machine['kernel']} ({machine['architecture']}{virtual}), Python {machine['python']}, "
        f"uid {machine['uid']}, perf_event_paranoid {machine['perf_event_paranoid']}\n"
    )
    on_terminal = sys.stdout.isatty()
    coloured = colour.is_wanted()
    indent = _NAME_WIDTH + _STATUS_WIDTH
    width = max(40, min(_WIDTH, os.get_terminal_size().columns or _WIDTH) - indent) if on_terminal else 10_000
    for finding in found:
        status = f"{finding.status:<{_STATUS_WIDTH}}"
        if coloured:
            status = f"\033[{_COLOURS.get(finding.status, 0)}m{status}\033[0m"
        paragraphs = [finding.detail]
        if finding.remedy:
            paragraphs.append(f"remedy: {finding.remedy}")
        lines = [line for text in paragraphs for line in textwrap.wrap(text, width, break_on_hyphens=False)]
        print(f"{finding.name:<{_NAME_WIDTH}}{status}" + f"\n{' ' * indent}".join(lines))
    return 0
