"""Turn the name of a user-space probe into places in a file."""

from __future__ import annotations

import os
import re

from pmutrace.errors import Error, did_you_mean
from pmutrace.symbols import elf
from pmutrace.system.launch import find_program
from pmutrace.tuples import NamedTuple

_MOST_SUGGESTED = 20_000  # Looking among more names than this for a near one takes seconds.


class Site(NamedTuple):
    path: str
    offset: int
    semaphore: int = 0  # the file offset of a count that the program tests before it prepares arguments
    arguments: tuple[str, ...] = ()  # as the assembler wrote them


def locate(target: str, on_return: bool = False) -> list[Site]:
    """`target` is [elf:]PATH:SYMBOL or sdt:PATH:PROVIDER:NAME."""
    is_mark = target.startswith("sdt:")
    place, *names = target.removeprefix("sdt:" if is_mark else "elf:").rsplit(":", 1 + is_mark)
    if len(names) != 1 + is_mark or not all((place, *names)):
        raise Error(f"bad probe {target!r}: write PATH:SYMBOL, or sdt:PATH:PROVIDER:NAME")
    path = os.path.abspath(place if "/" in place or os.path.isfile(place) else _on_path(place))
    if not os.path.isfile(path):
        raise Error(f"cannot probe {place}: there is no such file")
    with elf.opened(path) as file:
        if on_return and file.has_section(".go.buildinfo"):
            raise Error(f"{place} is a Go program, which a return probe would crash: probe only the entry")
        return _marks(file, path, ":".join(names)) if is_mark else _functions(file, path, names[0])


def _on_path(name: str) -> str:
    try:
        return find_program(name)
    except Error:
        raise Error(f"cannot probe {name}: it is neither a file here nor a program on PATH") from None


def _functions(file: elf.Elf, path: str, name: str) -> list[Site]:
    functions = file.functions()
    found = [function for function in functions if function.name == name]
    if any(function.indirect for function in found):
        raise Error(
            f"{name} in {path} only chooses an implementation as the file is loaded: probe that instead"
        )
    if not found:
        hint = did_you_mean(name, (each.name for each in functions[:_MOST_SUGGESTED]))
        raise Error(
            f"{path} defines no function {name!r}; "
            + (hint or "it may be inlined, stripped, mangled or in a library: see what 'nm' lists")
        )
    return [Site(path, file.file_offset(address)) for address in sorted({each.address for each in found})]


def _marks(file: elf.Elf, path: str, name: str) -> list[Site]:
    marks = file.marks()
    sites = [
        Site(
            path,
            file.file_offset(mark.address),
            mark.semaphore and file.file_offset(mark.semaphore),
            tuple(re.findall(r"(?:\[[^]]*]|\S)+", mark.arguments)),
        )
        for mark in marks
        if mark.name == name
    ]
    if not sites:
        known = sorted({mark.name for mark in marks})
        hint = did_you_mean(name, known) or f"it has {', '.join(known[:8]) or 'none'}"
        raise Error(f"{path} has no USDT probe {name!r}; {hint}")
    return sites
