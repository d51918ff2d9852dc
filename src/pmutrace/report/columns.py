"""Lay text out in columns."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, NamedTuple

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
    """Text from a trace, with nothing in it that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def amount(value: float | None, *, is_time: bool = False, is_inexact: bool = False) -> str:
    if value is None:
        return "-"
    text = (
        f"{value:,}" if isinstance(value, int) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    )
    if is_time:
        scale, unit = next((pair for pair in _DURATIONS if abs(value) >= pair[0]), (1, "ns"))
        digits = 0 if scale == 1 or abs(value) >= 100 * scale else 1 if abs(value) >= 10 * scale else 2
        text = f"{value / scale:,.{digits}f} {unit}"
    return "~" * is_inexact + text


def styled(text: str, style: str) -> str:
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{style}m{text}\x1b[0m" if has_colour and style else text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _block(group: Group) -> list[str]:
    """A group's lines: its title, its headings, then its rows."""
    padded = []
    for heading, cells, is_text in group.columns:
        width = min(max(map(_width, [heading, *cells])), _MAX_PADDING)
        gaps = [(cell, " " * (width - _width(cell))) for cell in [heading, *cells]]
        padded.append([cell + gap if is_text else gap + cell for cell, gap in gaps])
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
