"""Print the summary at the end of a recording."""

from __future__ import annotations

import sys

from pmutrace.control.settings import Tally


def show(tallies: dict[str, Tally], quiet: bool = False) -> None:
    for domain, tally in tallies.items():
        if tally.lost or not quiet:
            print(f"pmutrace: {domain}: {tally.written} events written, {tally.lost} lost", file=sys.stderr)
        for note in tally.notes:
            print(f"pmutrace: {domain}: {note}", file=sys.stderr)
