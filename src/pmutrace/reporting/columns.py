"""Lay text out in columns."""

from __future__ import annotations

import os
import sys

from pmutrace.reporting import colour
from pmutrace.syntax.escapes import visible
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

_GAP, _GROUP_GAP = "  ", "   "
_MAX_PADDING = 72  # A longer cell pushes its own line out, and not every line.
_DURATIONS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"))
BOLD, RED, GREEN = "1", "31", "32"


class Column(NamedTuple):
    heading: str
    cells: list[str]
    is_text: bool = False


class Group(NamedTuple):
    """Columns under one title, which are never parted."""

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


def _block(group: Group) -> list[str]:
    """A group's lines: its title, its headings, then its rows."""
    padded = []
    for heading, cells, is_text in group.columns:
        texts = [heading, *cells]
        widths = list(map(_width if is_text else len, texts))
        width = min(max(widths), _MAX_PADDING)
        pad = str.ljust if is_text else str.rjust
        padded.append([pad(text, width + len(text) - used) for text, used in zip(texts, widths, strict=True)])
    lines = [_GAP.join(cells) for cells in zip(*padded, strict=True)]
    width = max(_width(lines[0]), _width(group.title))
    title = f" {group.title} ".center(width, "-") if width > _width(group.title) + 3 else group.title
    lines.insert(0, title if group.title else "")
    return [" " * (width - _width(line)) + line for line in lines]


def lay_out(names: Group, groups: Sequence[Group], styles: Sequence[str] = ()) -> Iterator[str]:
    """A table's lines. On a terminal, the groups that do not fit go below, beside the names again."""
    room = os.get_terminal_size().columns or sys.maxsize if sys.stdout.isatty() else sys.maxsize
    first = _block(names)
    tables = [[first]]
    for block in map(_block, groups):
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
