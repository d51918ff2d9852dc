"""Translate a command line from perf's spelling to ours, using the tables in `perf_tables`."""

from __future__ import annotations

import argparse

from pmutrace.cli import perf_tables
from pmutrace.cli.perf_tables import Refused
from pmutrace.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.cli.perf_tables import Effect

_NO_VALUE, _VALUE, _OPTIONAL_VALUE = "", "=", "=?"
_TAKES: dict[object, str] = {0: _NO_VALUE, "?": _OPTIONAL_VALUE}  # by argparse's `nargs`


def translate(parser: argparse.ArgumentParser, command: str, words: Sequence[str]) -> list[str]:
    """The same arguments in our spelling. A word that is in no table is left for the parser."""
    options = _Options(parser, command)
    takes_command = any(action.nargs == argparse.REMAINDER for action in parser._actions)
    rest = list(reversed(words))
    while rest and rest[-1] != "--":
        if rest[-1].startswith("-") and rest[-1] != "-":
            options.take(rest)
        elif takes_command:
            break
        else:
            options.found.append((None, [rest.pop()]))
    return [word for _, found in options.found for word in found] + rest[::-1]


def refuse_command(command: str) -> None:
    """Raise UsageError if this is a command of perf's that we do not have."""
    for names, reason in perf_tables.COMMANDS.items():
        if command in names.split():
            raise UsageError(f"perf's {command!r} is not supported: {reason}")


def _rows(table: dict[str, Effect]) -> dict[str, tuple[str, Effect]]:
    rows: dict[str, tuple[str, Effect]] = {}
    for options, effect in table.items():
        for option in options.split():
            flags, equals, mark = option.partition("=")
            rows |= dict.fromkeys(flags.split("/"), (equals + mark, effect))
    return rows


class _Options:
    def __init__(self, parser: argparse.ArgumentParser, command: str) -> None:
        self.found: list[tuple[object, list[str]]] = []  # Each option's action, and its words.
        self._command, self._own = command, parser._option_string_actions
        self._rows = {f: row for f, row in _rows(perf_tables.OPTIONS[command]).items() if f not in self._own}
        self._rows |= _rows(perf_tables.SHARED.get(command, {}))

    def take(self, rest: list[str]) -> None:
        """Take one option from the end of `rest`, with its value."""
        word = rest.pop()
        is_long = word.startswith("--")
        flag, equals, joined = word.partition("=") if is_long else (word[:2], "", word[2:])
        if is_long and flag not in self._own and flag not in self._rows:
            if not equals and self._undoes(flag):
                return
            flag = self._completed(flag)
        action = self._own.get(flag)
        if flag in self._rows:
            takes, effect = self._rows[flag]
        elif action:
            takes = _TAKES.get(action.nargs, _VALUE)
        else:
            self.found.append((None, [word]))
            return
        if takes == _NO_VALUE and joined and not is_long:
            rest.append(f"-{joined}")  # More letters, as in -ag.
            joined = ""
        separate = [rest.pop()] if takes == _VALUE and not (equals or joined) and rest else []
        if flag not in self._rows:
            self.found.append((action, [flag + equals + joined, *separate]))
        elif isinstance(effect, Refused):
            raise UsageError(f"perf's '{self._command} {flag}' is not supported: {effect}")
        elif takes == _VALUE and not (equals or joined or separate):
            raise UsageError(f"{flag} needs a value")
        else:
            value = "".join([joined if is_long else joined.removeprefix("="), *separate])
            self.found.append((None, effect(value) if callable(effect) else effect.split()))

    def _undoes(self, flag: str) -> bool:
        """Handle a flag that is the opposite of a known switch, and return whether it was one.

        perf accepts --no-X for each switch --X, and --X for each --no-X.
        """
        opposite = f"--{flag[5:]}" if flag.startswith("--no-") else f"--no-{flag[2:]}"
        if opposite in self._rows:
            return self._rows[opposite][0] != _VALUE
        action = self._own.get(opposite)
        if action is None or action.nargs != 0:
            return False
        self.found = [each for each in self.found if each[0] is not action]
        return True

    def _completed(self, flag: str) -> str:
        """Complete a long option. perf accepts any prefix that only one option has."""
        longer = [known for known in (*self._own, *self._rows) if known.startswith(flag)]
        return longer[0] if len({self._own.get(known, known) for known in longer}) == 1 else flag
