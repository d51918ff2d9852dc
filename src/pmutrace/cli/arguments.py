"""The argument parser that every command starts from."""

from __future__ import annotations

import argparse

from pmutrace.cli import COMMANDS
from pmutrace.errors import Error, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

_FROM_PERF = ("stat", "record", "report", "script", "list", "top", "trace", "diff")
# These commands have flags that perf has too, but perf writes their values in another way.
_SHARE_FLAGS = ("record", "script")


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # Without a width, argparse imports shutil and asks the terminal, once for every argument that is
        # added.
        super().__init__(prog, width=80)


class Parser(argparse.ArgumentParser):
    """A command's options. Its help ends with `notes` and then `example`."""

    def __init__(self, command: str, example: str, *, notes: str = "", usage: str | None = None) -> None:
        self._command = command
        summary = COMMANDS[command]
        examples = "".join(f"\n  {line}" for line in example.splitlines())
        super().__init__(
            prog=f"pmutrace {command}",
            usage=usage,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"{notes}\n\nexample:{examples}".lstrip(),
            formatter_class=_Formatter,
            allow_abbrev=False,
        )

    def parse_args(self, args: Sequence[str]) -> argparse.Namespace:  # type: ignore[override]
        """Accept perf's spellings too.

        Their tables are slow to load, so most commands try without them first.
        """
        if self._command not in _SHARE_FLAGS:
            try:
                return super().parse_args(args)
            except Error:
                if self._command not in _FROM_PERF:
                    raise
        from pmutrace.cli.perf_options import translate

        return super().parse_args(translate(self, self._command, args))

    def error(self, message: str) -> NoReturn:
        kind = UsageError if message.startswith("unrecognized arguments") else Error
        raise kind(f"{message} (see '{self.prog} --help')")

    def add_command(self) -> None:
        """Take all that follows the options as `command`, the program to run."""
        self.add_argument("command", nargs=argparse.REMAINDER, action=_Command, metavar="[--] COMMAND")


class _Command(argparse.Action):
    def __call__(self, parser: object, namespace: object, values: object, option: object = None) -> None:
        assert isinstance(values, list)
        setattr(namespace, self.dest, values[1:] if values[:1] == ["--"] else values)
