"""Write a man page for each command into a folder, from the parsers that print `--help`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from argparse_manpage.manpage import Manpage

from pmutrace import __version__, cli


def write(folder: Path, parser: argparse.ArgumentParser, summary: str) -> None:
    parser.usage = parser.format_usage().removeprefix("usage: ")
    parser.prog = parser.prog.replace(" ", "-")
    data = {"project_name": "pmutrace", "version": __version__, "description": summary}
    (folder / f"{parser.prog}.1").write_text(str(Manpage(parser, _data=data)))


def overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pmutrace", usage="pmutrace COMMAND ...", add_help=False)
    commands = parser.add_argument_group("commands")
    for command, summary in cli.COMMANDS.items():
        commands.add_argument(f"pmutrace-{command}(1)", help=summary)
    return parser


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write(folder, overview(), "count any performance counter, or get its value on every trace event")
    for command, summary in cli.COMMANDS.items():
        write(folder, cli.load(command).parser(), summary)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
