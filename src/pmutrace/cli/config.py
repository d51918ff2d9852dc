"""``pmutrace config``: say where the header and the library for native programs are."""

from __future__ import annotations

import argparse

from pmutrace.cli.arguments import Parser
from pmutrace.session import preload


def parser() -> Parser:
    parser = Parser(
        "config", "cc $(pmutrace config --cflags) app.c -o app\nLD_PRELOAD=$(pmutrace config --preload) ./app"
    )
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--cflags", action="store_true", help="the compiler's flags for pmutrace.h")
    add("--preload", action="store_true", help="the path of the library to preload")
    return parser


def run(args: argparse.Namespace) -> int:
    print(f"-I{preload.header_folder()}" if args.cflags else preload.library())
    return 0
