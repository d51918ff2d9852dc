"""Pair the rows of two summaries, so that a comparison sets each function beside itself.

Most rows are paired by name. That is not enough for functions that share a name. Their rows have a file and a
line added, and either can differ between the traces. So can the set of such functions that ran.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, TypeVar

from pmutrace.analysis.plan import ROLL_UPS

if TYPE_CHECKING:
    from pmutrace.analysis.rows import Row
    from pmutrace.analysis.summary import Summary

_Key = TypeVar("_Key", bound=Hashable)
_Home = tuple[str, str]  # the kind of a function's code, and its source file or else its module
_Move = tuple[int, int]  # a function's line in the old trace, and how many lines it has moved down
_UNNAMED = ("<lambda>", "<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")


class Matching:
    """`pairs` has each row once. A row that only one summary has is paired with None."""

    def __init__(self, old: Summary, new: Summary) -> None:
        self.pairs: list[tuple[Row | None, Row | None]] = []
        self.by_order: list[tuple[Row, Row]] = []  # the pairs that only their order in a file supports
        old_rows, new_rows = _rows(old), _rows(new)
        self._old_lines, self._new_lines = _unique_lines(old_rows), _unique_lines(new_rows)
        key = _plain_name if old.by == "name" else _name
        before, after = _grouped(old_rows, key), _grouped(new_rows, key)
        for name in before | after:
            self._pair_namesakes(before.get(name, []), after.get(name, []))

    @property
    def new_names(self) -> dict[str, str]:
        """For each old row that has another name in the new summary, that name."""
        return {old.name: new.name for old, new in self.pairs if old and new and old.name != new.name}

    def _pair_namesakes(self, old: list[Row], new: list[Row]) -> None:
        if len(old) == len(new) == 1 and old[0].name == new[0].name and self._may_be_same(old[0], new[0]):
            self.pairs.append((old[0], new[0]))
            return
        found: list[tuple[Row, Row]] = []
        before, after = _grouped(old, _home), _grouped(new, _home)
        for was, now in _same_homes(before, after):
            if self._may_be_same(before[was][0], after[now][0]):
                found += self._pair_in_file(before[was], after[now])
        old_left = {row.name: row for row in old}
        new_left = {row.name: row for row in new}
        for one, other in found:
            del old_left[one.name], new_left[other.name]
        # One trace may lack the source files, if it was recorded without debug information.
        for name in [name for name in old_left if name in new_left]:
            if not (_file(old_left[name]) and _file(new_left[name])):
                found.append((old_left.pop(name), new_left.pop(name)))
        self.pairs += found
        self.pairs += [(row, None) for row in old_left.values()]
        self.pairs += [(None, row) for row in new_left.values()]

    def _may_be_same(self, old: Row, new: Row) -> bool:
        """A file may have been renamed, but not if both traces have both files."""
        was, now = _home(old), _home(new)
        return was == now or was not in self._new_lines or now not in self._old_lines

    def _pair_in_file(self, old: list[Row], new: list[Row]) -> list[tuple[Row, Row]]:
        if not all(map(_line, old + new)):
            if len(old) == len(new) == 1:
                return [(old[0], new[0])]
            return _with_same(old, new, _name)
        old, new = sorted(old, key=_line), sorted(new, key=_line)
        if list(map(_line, old)) == list(map(_line, new)):
            return list(zip(old, new, strict=True))
        moves = self._moves(old[0], new[0])
        found = list(zip(old, new, strict=True)) if len(old) == len(new) else []
        if not (found and all(_is_explained(*pair, moves) for pair in found)):
            keeps_spacing = len(found) > 1 and len({_line(now) - _line(was) for was, now in found}) == 1
            if not keeps_spacing or any(line > _line(old[0]) for line, _ in moves):
                return [pair for pair in _with_same(old, new, _line) if _is_explained(*pair, moves)]
            # Lines may have been added below the last known function. But samples can look so by chance.
            if moves and old[0].kind == "sample":
                return []
        self.by_order += found
        return found

    def _moves(self, old: Row, new: Row) -> list[_Move]:
        """How far the functions in these rows' file have moved, from the last one that stayed on its line."""
        before, after = self._old_lines[_home(old)], self._new_lines[_home(new)]
        names = before.keys() & after.keys()
        if not (_file(old) or "").endswith((".py", ".c")):
            names.discard(_plain_name(old))  # Each trace may have another of its overloads.
        moves = sorted((before[name], after[name] - before[name]) for name in names)
        stayed = max((line for line, distance in moves if not distance), default=0)
        return [(line, distance) for line, distance in moves if line >= stayed]


def _is_explained(old: Row, new: Row, moves: list[_Move]) -> bool:
    """Whether a row has moved as far as the function above it, or the one below, or something between.

    Different lines alone prove no move, because each trace may have caught another function of that name.
    """
    above = [0, *(distance for line, distance in moves if line <= _line(old))][-1]
    below = next((distance for line, distance in moves if line > _line(old)), above)
    return min(above, below) <= _line(new) - _line(old) <= max(above, below)


def _rows(summary: Summary) -> list[Row]:
    """Ids differ from run to run, so threads and processes of one name are taken together."""
    rows: dict[tuple[str, str], Row] = {}
    for row in summary.rows:
        if summary.by in ROLL_UPS and row.kind != "host":
            row = row._replace(name=row.name.rpartition(" (")[0])
        key = _name(row)
        rows[key] = rows[key].plus(row) if key in rows else row
    return list(rows.values())


def _grouped(rows: Iterable[Row], key: Callable[[Row], _Key]) -> dict[_Key, list[Row]]:
    groups: dict[_Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _with_same(old: list[Row], new: list[Row], key: Callable[[Row], Hashable]) -> list[tuple[Row, Row]]:
    before, after = _grouped(old, key), _grouped(new, key)
    return [
        (rows[0], after[each][0])
        for each, rows in before.items()
        if len(rows) == len(after.get(each, ())) == 1
    ]


def _same_homes(old: Iterable[_Home], new: Iterable[_Home]) -> list[tuple[_Home, _Home]]:
    """Pair files by their paths, or by an end of their paths that no other of these files has.

    So `v1/shop/views.py` is `v2/shop/views.py`. But `shop/views.py` is not `blog/views.py` if either trace
    has a third `views.py`.
    """
    before, after = _by_path_ends(old), _by_path_ends(new)
    found: dict[_Home, _Home] = {}
    taken = set()
    for end in sorted(before.keys() & after.keys(), key=lambda end: (-len(end), end)):
        (was, *other_old), (now, *other_new) = before[end], after[end]
        if not (other_old or other_new or was in found or now in taken):
            found[was] = now
            taken.add(now)
    return list(found.items())


def _by_path_ends(homes: Iterable[_Home]) -> dict[tuple[str, ...], list[_Home]]:
    found: dict[tuple[str, ...], list[_Home]] = {}
    for kind, path in homes:
        parts = ["(whole)", *path.split(os.sep)]
        for start in range(len(parts)):
            found.setdefault((kind, *parts[start:]), []).append((kind, path))
    return found


def _unique_lines(rows: list[Row]) -> dict[_Home, dict[tuple[str, str], int]]:
    """For each file, the line of each function that its name identifies."""
    return {
        home: {
            name: _line(same[0])
            for name, same in _grouped(inside, _plain_name).items()
            if len(same) == 1 and _line(same[0]) and not name[1].endswith(_UNNAMED)
        }
        for home, inside in _grouped(rows, _home).items()
    }


def _name(row: Row) -> tuple[str, str]:
    return row.kind, row.name


def _plain_name(row: Row) -> tuple[str, str]:
    return row.kind, (row.site and row.site.plain_name) or row.name


def _file(row: Row) -> str | None:
    return row.site.file if row.site else None


def _line(row: Row) -> int:
    return (row.site and row.site.line) or 0


def _home(row: Row) -> _Home:
    return (row.site.kind, row.site.file or row.site.module or "") if row.site else ("", "")
