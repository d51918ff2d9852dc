"""Turn the name of a user-space probe into places in a file."""

from __future__ import annotations

import fnmatch
import re
from typing import NamedTuple

from pmutrace.errors import Error, did_you_mean
from pmutrace.kernel import probe_safety
from pmutrace.symbols import elf
from pmutrace.symbols.demangling import demangle, signature

_MAX_SUGGESTED = 20_000  # It takes seconds to find a similar name among more names than this.
_MAX_SITES = 500  # The kernel takes up to 100 ms to remove each probe.
_POSITION = re.compile(r"(?:(.+)\+)?(0[xX][0-9a-fA-F]{1,16}|(?<=\+)\d{1,9})")
# The suffixes that a compiler gives to a copy of a function, or to a piece of one.
_SUFFIX = re.compile(r"(?:\.(?:constprop|isra|part|cold|lto_priv|llvm|localalias|specialized|__uniq|\d+))+$")


class Site(NamedTuple):
    name: str
    offset: int
    semaphore: int = 0  # the file offset of a count that the program tests before it prepares arguments
    arguments: tuple[str, ...] = ()  # as the assembler wrote them


def functions(path: str, text: str, on_return: bool, warnings: list[str]) -> list[Site]:
    """Find where to probe. `text` is a function's name, a glob, NAME+OFFSET, or an address as nm shows it."""
    with elf.opened(path) as file:
        defined = file.functions()
        if on_return:
            probe_safety.check_returns(file, path, {each.name for each in defined}, warnings)
        if position := _POSITION.fullmatch(text):
            number = int(position[2], 16 if "x" in position[2].lower() else 10)
            places = {_position(file, path, defined, position[1], number, text, on_return, warnings): text}
        elif (found := _named(defined, text)) or not re.search(r"[*?[]", text):
            places = dict.fromkeys(_entries(path, defined, found, text, on_return, warnings), text)
        else:
            places = _matching(path, defined, text, on_return)
        if len(places) > _MAX_SITES:
            raise Error(f"{text!r} is {len(places):,} functions in {path}, and the limit is {_MAX_SITES}")
        return [Site(name, file.file_offset(address)) for address, name in sorted(places.items())]


def _stem(symbol: str) -> str:
    return _SUFFIX.sub("", symbol) if "." in symbol else symbol


def _named(defined: list[elf.Function], name: str) -> list[elf.Function]:
    """Find the functions with this name, and the copies that the compiler made of them.

    The name may be the linker's, or the demangled name with or without parameters.
    """
    wanted = name.replace(" ", "")
    # Demangling every name of a large program would take seconds.
    word = re.search(r"(?:^|::)~?(?!operator|std\b)(\w+)(?:[(<].*)?$", wanted)
    hint = word[1] if word and not wanted.startswith("std::") and "operator" not in wanted else ""

    def is_spelled(symbol: str) -> bool:
        return wanted in (demangle(symbol).replace(" ", ""), signature(symbol).replace(" ", ""))

    return [
        each
        for each in defined
        if name in (each.name, _stem(each.name))
        or (each.name.startswith("_Z") and hint in each.name and is_spelled(_stem(each.name)))
    ]


def _is_piece(function: elf.Function, name: str = "") -> bool:
    return function.name != name and bool(re.search(r"\.(cold|part)\b", function.name))


def _require(path: str, defined: list[elf.Function], found: list[elf.Function], name: str) -> None:
    if any(function.indirect for function in found):
        raise Error(
            f"{name} in {path} only chooses an implementation as the file is loaded: probe that instead"
        )
    if not found:
        hint = did_you_mean(name, (demangle(each.name) for each in defined[:_MAX_SUGGESTED]))
        raise Error(
            f"{path} defines no function {name!r}; "
            + (hint or "it may be inlined, stripped or in a library: see what 'nm -C' lists")
        )


def _entries(
    path: str,
    defined: list[elf.Function],
    found: list[elf.Function],
    name: str,
    on_return: bool,
    warnings: list[str],
) -> set[int]:
    parts = [each for each in found if _is_piece(each, name) and ".cold" not in each.name]
    whole = [each for each in found if not _is_piece(each, name)] or parts
    _require(path, defined, whole, name)
    if on_return and not all(probe_safety.can_probe_return(e.name) and ".cold" not in e.name for e in whole):
        raise Error(f"a return probe on {name} would break the program: probe only the entry")
    if parts:
        warnings.append(f"the compiler split {name} ({parts[0].name}): calls that it inlined may be missed")
    if not on_return and (copies := [e.name for e in whole if re.search(r"\.(constprop|isra)\b", e.name)]):
        warnings.append(f"{name} is also probed in the copy {copies[0]}, whose arguments may be other ones")
    return {each.address for each in whole}


def _matching(path: str, defined: list[elf.Function], glob: str, on_return: bool) -> dict[int, str]:
    matches = re.compile(fnmatch.translate(glob)).match
    unsafe = {each.address for each in defined if on_return and not probe_safety.can_probe_return(each.name)}
    places: dict[int, str] = {}
    # Where several names have one address, the simplest comes last and so is the one that is kept.
    for each in sorted(defined, key=lambda each: (not each.name.startswith("_"), -len(each.name), each.name)):
        if not (each.indirect or _is_piece(each) or each.address in unsafe):
            name = demangle(_stem(each.name))
            if matches(name) or matches(each.name):
                places[each.address] = name
    if not places:
        raise Error(f"no function of {path} that can be probed matches {glob!r}: see what 'nm -C' lists")
    return places


def _position(
    file: elf.Elf,
    path: str,
    defined: list[elf.Function],
    name: str | None,
    number: int,
    text: str,
    on_return: bool,
    warnings: list[str],
) -> int:
    if name:
        found = [each for each in _named(defined, name) if each.name in (name, _stem(each.name))]
        _require(path, defined, found, name)
        if len({each.address for each in found}) > 1:
            raise Error(f"{path} has several functions called {name!r}: give an address in place of {text!r}")
        if number >= max(found[0].size, 1):
            raise Error(f"{text} is past the end of {name}, which has {found[0].size} bytes")
        number += found[0].address
    elif not file.is_code(number):
        raise Error(f"{path} has no code at {text}: give an address as 'nm' or 'objdump -d' shows it")
    holders = [each for each in defined if each.address <= number < each.address + max(each.size, 1)]
    start = max((each.address for each in holders), default=None)
    is_safe = all(probe_safety.can_probe_return(each.name) and ".cold" not in each.name for each in holders)
    if on_return and (start not in (number, None) or not is_safe):
        raise Error(f"a return probe at {text} would break the program: put it on a function's beginning")
    if start != number:
        probe_safety.check_boundary(path, text, start, number, warnings)
    return number


def usdt_sites(path: str, name: str) -> list[Site]:
    """Find the sites of a USDT probe. `name` is PROVIDER:NAME, or a glob."""
    with elf.opened(path) as file:
        known = file.marks()
        sites = [
            Site(
                mark.name,
                file.file_offset(mark.address),
                mark.semaphore and file.file_offset(mark.semaphore),
                tuple(re.findall(r"(?:\[[^]]*]|\S)+", mark.arguments)),
            )
            for mark in known
            if fnmatch.fnmatchcase(mark.name, name)
        ]
    if not sites:
        names = sorted({mark.name for mark in known})
        hint = did_you_mean(name, names) or f"it has {', '.join(names[:8]) or 'none'}"
        raise Error(f"{path} has no USDT probe {name!r}; {hint}")
    return sites
