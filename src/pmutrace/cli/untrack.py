"""``pmutrace untrack``: the reverse of ``track``."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, track


def parser() -> lttng.SessionParser:
    return track.parser("untrack")


def run(args: argparse.Namespace) -> int:
    return track.run(args, tracking=False)
