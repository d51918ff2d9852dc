"""``pmutrace disable-rotation``: the reverse of ``enable-rotation``."""

from __future__ import annotations

import argparse

from pmutrace.cli import enable_rotation, lttng


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("disable-rotation", "pmutrace disable-rotation --timer")
    parser.add_session_option()
    parser.add_argument("--timer", dest="period", action="store_const", const=1, help="stop rotating by time")
    parser.add_argument("--size", action="store_const", const=1, help="stop rotating by size")
    return parser


def run(args: argparse.Namespace) -> int:
    return enable_rotation.run(args, enabling=False)
