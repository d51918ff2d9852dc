"""Lay text out in columns."""

from __future__ import annotations

import os
import re
import sys

from pmutrace.reporting import colour
from pmutrace.syntax.escapes import visible
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

_GAP, _GROUP_GAP = "  ", "   "
_WIDEST_TEXT = 200  # of a column
_WIDEST_NAME_ON_TERMINAL, _NARROWEST_NAME = 72, 24
_INNERMOST_ARGUMENTS = r"(?<=\w)<[^<>]*>"  # of a C++ template or a Rust generic
_DEEPEST_ARGUMENTS = 32
_SHORTENED = "note: long names are shortened with '...'; --json has them in full"
_DURATIONS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"))
BOLD, RED, GREEN = "1", "31", "32"


class Column(NamedTuple):
    heading: str
    cells: list[str]
    is_text: bool = False


class Group(NamedTuple):
    """Columns under one title, which always stay side by side."""

    title: str
    columns: list[Column]


def printable(text: str) -> str:
    """Text from a trace, with nothing in it that a terminal would obey, or that the output cannot encode."""
    text = visible(text)
    encoding = sys.stdout.encoding or "utf-8"
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)


def _duration(value: float) -> str:
    size = abs(value)
    for scale, unit in _DURATIONS:
        if size >= scale:
            digits = 0 if size >= 100 * scale else 1 if size >= 10 * scale else 2
            return f"{value / scale:,.{digits}f} {unit}"
    return f"{value:.0f} ns"


def amount(value: float | None, *, is_time: bool = False, is_inexact: bool = False) -> str:
    if value is None:
        return "-"
    if is_time:
        text = _duration(value)
    elif isinstance(value, int):
        text = f"{value:,}"
    else:
        text = f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    return "~" + text if is_inexact else text


def styled(text: str, style: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if style and colour.is_wanted() else text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _shortened(text: str, width: int) -> str:
    """Leave out template arguments, from the innermost on. If that is not enough, leave out the middle."""
    short = marked = text
    for _ in range(_DEEPEST_ARGUMENTS):
        if _width(short) <= width:
            return short
        marked = re.sub(_INNERMOST_ARGUMENTS, "\0", marked)  # Printable text has no NUL of its own.
        short = marked.replace("\0", "<...>")
    kept = width
    while _width(cut := f"{short[: kept // 2]}...{short[-(kept // 2) :]}") > width:
        kept -= 1
    return short if _width(short) <= width else cut


def _narrowed(group: Group, width: int) -> Group:
    """Shorten the text that is too wide. Different names that then look the same get a number each."""
    columns = []
    for column in group.columns:
        long = dict.fromkeys(cell for cell in column.cells if column.is_text and _width(cell) > width)
        alike: dict[str, list[str]] = {}
        for name in long:
            alike.setdefault(_shortened(name, width), []).append(name)
        short = {}
        for text, names in alike.items():
            for number, name in enumerate(names, 1):
                ending = f" #{number}"
                short[name] = _shortened(text, width - len(ending)) + ending if len(names) > 1 else text
        columns.append(column._replace(cells=[short.get(cell, cell) for cell in column.cells]))
    return Group(group.title, columns)


def _name_width(names: Group, blocks: list[list[str]], room: int) -> int:
    """On a terminal, a name leaves room for the widest group that fits beside a short name."""
    if room == sys.maxsize:
        return _WIDEST_TEXT
    beside = _width(_block(Group("", names.columns[1:]))[1] + _GAP) if names.columns[1:] else 0
    left = [room - beside - len(_GROUP_GAP) - _width(block[1]) for block in blocks]
    return min([_WIDEST_NAME_ON_TERMINAL, *(width for width in left if width >= _NARROWEST_NAME)])


def _block(group: Group) -> list[str]:
    """A group's lines: its title, its headings, then its rows."""
    padded = []
    for heading, cells, is_text in group.columns:
        texts = [heading, *cells]
        widths = list(map(_width if is_text else len, texts))
        width = min(max(widths), _WIDEST_TEXT)
        pad = str.ljust if is_text else str.rjust
        padded.append([pad(text, width + len(text) - used) for text, used in zip(texts, widths, strict=True)])
    lines = [_GAP.join(cells) for cells in zip(*padded, strict=True)]
    width = max(_width(lines[0]), _width(group.title))
    title = f" {group.title} ".center(width, "-") if width > _width(group.title) + 3 else group.title
    lines.insert(0, title if group.title else "")
    return [" " * (width - _width(line)) + line for line in lines]


def lay_out(names: Group, groups: Sequence[Group], styles: Sequence[str] = ()) -> Iterator[str]:
    """A table's lines. On a terminal, the groups that do not fit go below, beside the names again."""
    room = sys.maxsize
    if sys.stdout.isatty():
        room = os.get_terminal_size().columns or room
    # Text in the last column pushes no other column out, so it stays whole.
    others = [*(_block(_narrowed(group, _WIDEST_TEXT)) for group in groups[:-1]), *map(_block, groups[-1:])]
    short_names = _narrowed(names, _name_width(names, others, room))
    first = _block(short_names)
    tables = [[first]]
    for block in others:
        needed = sum(_width(other[1]) + len(_GROUP_GAP) for other in tables[-1]) + _width(block[1])
        if needed > room and len(tables[-1]) > 1:
            tables.append([first])
        tables[-1].append(block)
    for number, blocks in enumerate(tables):
        if number:
            yield ""
        title, headings, *rows = (_GROUP_GAP.join(parts).rstrip() for parts in zip(*blocks, strict=True))
        yield from (styled(line, BOLD) for line in (title, headings) if line)
        yield from map(styled, rows, styles) if styles else rows
    if short_names != names:
        yield _SHORTENED
