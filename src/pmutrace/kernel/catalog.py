"""Find tracepoints and system calls by perf's name, LTTng's name or a glob."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Callable

from pmutrace.errors import Error, did_you_mean
from pmutrace.kernel import lttng_names, tracepoints
from pmutrace.kernel.source import Source
from pmutrace.system import tracefs

_SYSCALLS, _RAW_SYSCALLS = "syscalls", "raw_syscalls"
_SYSCALL_EVENTS = {"sys_enter": "syscall_entry", "sys_exit": "syscall_exit"}


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def matcher(pattern: str) -> Callable[[str], object]:
    if not is_glob(pattern):
        return pattern.__eq__
    return re.compile(fnmatch.translate(pattern)).match


def _exists(subsystem: str, name: str) -> bool:
    if subsystem == "ftrace" or not all(re.fullmatch(r"[\w-]+", word) for word in (subsystem, name)):
        return False
    return os.path.exists(f"{tracefs.root()}/events/{subsystem}/{name}/id")


def _spellings(subsystem: str, name: str) -> tuple[str, ...]:
    ours = tracepoints.event_name(subsystem, name)
    return name, ours, lttng_names.of(ours)


def _source(subsystem: str, name: str) -> Source:
    if subsystem == _RAW_SYSCALLS:
        from pmutrace.kernel import syscalls

        return syscalls.raw(name)
    return tracepoints.source(subsystem, name)


class Catalog:
    def __init__(self) -> None:
        self._listed: list[tuple[str, str]] = []

    def _all(self) -> list[tuple[str, str]]:
        self._listed = self._listed or tracefs.tracepoints()
        return self._listed

    def tracepoints(self, pattern: str) -> list[Source]:
        """Find the tracepoints that match.

        A glob includes system calls only if it has a colon, or begins with "sys_" or "syscall".
        """
        subsystem, colon, name = pattern.rpartition(":")
        in_subsystem, is_named = matcher(subsystem), matcher(name)
        found = []
        wants_syscalls = in_subsystem(_SYSCALLS) if colon else name.startswith(("sys_", "syscall"))
        if wants_syscalls:
            found = self._syscalls(
                lambda side, call: is_named(f"{side}_{call}") or is_named(f"{_SYSCALL_EVENTS[side]}_{call}"),
                is_glob(name),
            )
            if subsystem == _SYSCALLS or (found and not is_glob(pattern)):
                return found
        guess = subsystem or name.partition("_")[0]
        if not is_glob(pattern) and _exists(guess, name):
            return [_source(guess, name)]
        hidden = {_SYSCALLS}
        if is_glob(name) and not colon and not name.startswith("raw"):
            hidden.add(_RAW_SYSCALLS)
        return found + [
            _source(*pair)
            for pair in self._all()
            if pair[0] not in hidden
            and (not colon or in_subsystem(pair[0]))
            and any(map(is_named, _spellings(*pair)))
        ]

    def syscalls(self, pattern: str) -> list[Source]:
        """The entries and exits of the calls that match."""
        is_named = matcher(pattern)
        if found := self._syscalls(lambda side, call: is_named(call), is_glob(pattern)):
            return found
        known = [name.removeprefix("sys_enter_") for _, name in self._all() if name.startswith("sys_enter_")]
        if pattern in known:
            raise Error(
                f"the system call {pattern!r} is newer than pmutrace: it is among those called 'unknown'"
            )
        hint = did_you_mean(pattern, known) or "'pmutrace list syscalls' shows them"
        raise Error(f"this kernel has no system call {pattern!r}; {hint}")

    def _syscalls(self, wanted: Callable[[str, str], object], many: bool) -> list[Source]:
        from pmutrace.kernel import registers, syscall_numbers, syscalls

        folder = f"{tracefs.root()}/events/{_SYSCALLS}"
        if not os.path.isdir(folder):
            raise Error(
                "system calls have no names here: the kernel was built without CONFIG_FTRACE_SYSCALLS\n"
                "  record raw_syscalls:sys_enter instead"
            )
        numbers = syscall_numbers.numbers(registers.native().name)
        aliases = {name: alias for alias, name in syscall_numbers.ALIASES.items() if alias not in numbers}
        present = set(os.listdir(folder) if many else ())
        found = []
        for side in _SYSCALL_EVENTS:
            calls = [c for c in numbers if wanted(side, c) or (c in aliases and wanted(side, aliases[c]))]
            if many:
                calls = [call for call in calls if f"{side}_{call}" in present]
            else:
                calls = [call for call in calls if _exists(_SYSCALLS, f"{side}_{call}")]
            found += [syscalls.source(side, call, numbers[call]) for call in calls]
            # A glob includes the unknown calls only if it matches any name at all.
            if wanted(side, "unknown") and (not many or wanted(side, "")):
                found += syscalls.unknown(side)
        return found

    def has_subsystem(self, name: str) -> bool:
        return any(subsystem == name for subsystem, _ in self._all())

    def missing(self, pattern: str) -> Error:
        known = [":".join(pair) if ":" in pattern else tracepoints.event_name(*pair) for pair in self._all()]
        hint = "" if is_glob(pattern) else did_you_mean(pattern, known)
        return Error(f"no tracepoint matches {pattern!r}; " + (hint or "'pmutrace list -k' shows them"))
