"""Print histograms in the layouts of `perf report --stdio` and `perf diff`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pmutrace.analysis.perf_histogram import Entry, Histogram, Key

TITLES = {
    "overhead_children": "Children",
    "overhead": "Overhead",
    "sample": "Samples",
    "period": "Period",
    "comm": "Command",
    "pid": "    Pid:Command",
    "tgid": "   Tgid:Command",
    "cpu": "CPU",
    "dso": "Shared Object",
    "symbol": "Symbol",
    "srcline": "Source:Line",
    "srcfile": "Source File",
}
FIGURES = {"overhead_children": 8, "overhead": 8, "sample": 12, "period": 12}  # with their widths
_INDENT = " " * 12
_LEVEL = " " * 3  # The indent of each level of a hierarchy.
_NO_SAMPLES = Entry()


class Graph(NamedTuple):
    """The parts of perf's --call-graph."""

    style: str = "graph"  # or fractal, flat, folded, none
    threshold: float = 0.5
    limit: int = 0
    order: str = "caller"
    value: str = "percent"  # or period, count


class Style(NamedTuple):
    columns: list[str]  # figures and sort keys
    separator: str | None = None
    percent_limit: float = 0
    is_relative: bool = False  # Shares are of the samples that pass the filters.
    is_quiet: bool = False
    graph: Graph = Graph("none")
    sort_event: int = 0  # The event of a group that the rows are sorted by.


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def _safe_cell(cell: str, separator: str) -> str:
    """A name with no separator in it, which a spreadsheet will not take for a formula."""
    cell = cell.strip().replace(separator, ".")
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) and len(cell) > 1 else cell


def _aligned(
    columns: list[tuple[str, int]], rows: list[list[str]], style: Style
) -> tuple[list[str], list[str]]:
    """The heading's lines, and one for each row. A column with a width is a figure."""
    rows = [list(map(printable, row)) for row in rows]
    titles = [title for title, _ in columns]
    if separator := style.separator:
        cells = [
            [c if width else _safe_cell(c, separator) for c, (_, width) in zip(r, columns, strict=True)]
            for r in rows
        ]
        heading, lines = [f"# {separator.join(map(str.strip, titles))}"], list(map(separator.join, cells))
    else:
        widths = [
            max(width, len(title), *(len(r[i]) for r in rows)) for i, (title, width) in enumerate(columns)
        ]

        def line(cells: list[str]) -> str:
            parts = zip(cells, widths, columns, strict=True)
            return "  ".join(c.rjust(w) if column[1] else c.ljust(w) for c, w, column in parts).rstrip()

        heading = [f"# {line(titles)}", f"# {line(['.' * width for width in widths])}", "#"]
        lines = [f"  {line(row)}" for row in rows]
    return [] if style.is_quiet else heading, lines


def _total(histogram: Histogram, style: Style) -> float:
    return (histogram.kept_period if style.is_relative else histogram.period) or 1


def ranked(group: Sequence[Histogram], style: Style) -> list[Key]:
    """The rows to show, the largest first.

    `group` has a histogram for each event of the table. As in perf, the limit applies to the first event.
    """
    total, has_children = _total(group[0], style), "overhead_children" in style.columns
    rows = []
    for key in {key for histogram in group for key in histogram.entries}:
        entries = [histogram.entries.get(key, _NO_SAMPLES) for histogram in group]
        sizes = [entry.children if has_children else entry.period for entry in entries]
        if any(sizes) and 100 * sizes[0] / total >= style.percent_limit:
            rows.append((-sizes[style.sort_event], [-size for size in sizes], entries[0].period, key))
    return [row[-1] for row in sorted(rows)]


def _figure(histogram: Histogram, key: Key, column: str, style: Style) -> str:
    entry = histogram.entries.get(key, _NO_SAMPLES)
    if column == "sample":
        return str(entry.samples)
    if column == "period":
        return f"{entry.period:.0f}"
    period = entry.period if column == "overhead" else entry.children
    return f"{100 * period / _total(histogram, style):.2f}%"


def _cell(group: Sequence[Histogram], key: Key, column: str, style: Style) -> str:
    """The value of a sort key, or a figure for each event."""
    if column not in FIGURES:
        return key[group[0].keys.index(column)]
    width = 0 if style.separator else FIGURES[column] - 1
    return " ".join(_figure(histogram, key, column, style).rjust(width) for histogram in group)


def _stacks_of(histogram: Histogram, key: Key, style: Style) -> Iterator[str]:
    entry = histogram.entries.get(key, _NO_SAMPLES)
    if entry.chains and style.graph.style != "none":
        yield from map(printable, _stacks(entry, _total(histogram, style), style.graph))


def table(group: Sequence[Histogram], rows: list[Key], style: Style) -> Iterator[str]:
    """A line for each row, with the stacks of the first event below it."""
    titles = TITLES | ({"overhead": "Self"} if "overhead_children" in style.columns else {})
    columns = [(titles[column], FIGURES.get(column, 0) * len(group)) for column in style.columns]
    cells = [[_cell(group, key, column, style) for column in style.columns] for key in rows]
    heading, lines = _aligned(columns, cells, style)
    yield from heading
    for line, key in zip(lines, rows, strict=True):
        yield line
        yield from _stacks_of(group[0], key, style)


def hierarchy(group: Sequence[Histogram], style: Style) -> Iterator[str]:
    """A table with a level for each sort key. A row is the sum of the rows that are indented below it."""
    keys, figures = group[0].keys, [column for column in style.columns if column in FIGURES]
    levels = [[histogram.by_first_keys(count + 1) for histogram in group] for count in range(len(keys))]
    below: dict[Key, list[Key]] = {}
    for level in levels:
        for key in ranked(level, style):
            below.setdefault(key[:-1], []).append(key)
    # The names are as far from the figures as the deepest level is indented, which keeps the columns apart.
    gap = "" if style.separator else _LEVEL * (len(keys) - 1)
    columns = [(TITLES[column], FIGURES[column] * len(group)) for column in figures]
    columns.append((gap + " / ".join(TITLES[key].strip() for key in keys), 0))
    rows = list(_depth_first(below, ()))
    cells = [[*(_cell(levels[len(key) - 1], key, c, style) for c in figures), gap + key[-1]] for key in rows]
    heading, lines = _aligned(columns, cells, style)
    yield from heading
    for line, key in zip(lines, rows, strict=True):
        yield _LEVEL * (len(key) - 1) + line
        yield from _stacks_of(group[0], key, style)
        if len(key) < len(keys) and key not in below:
            yield f"{_LEVEL * (len(key) + 1)}no entry >= {style.percent_limit:.2f}%"


def _depth_first(below: Mapping[Key, list[Key]], parent: Key) -> Iterator[Key]:
    for key in below.get(parent, ()):
        yield key
        yield from _depth_first(below, key)


def _stacks(entry: Entry, total: float, graph: Graph) -> Iterator[str]:
    step = -1 if graph.order == "caller" else 1
    chains = {chain[::step]: (period, entry.counts[chain]) for chain, period in entry.chains.most_common()}
    if graph.style in ("graph", "fractal"):
        yield from _tree(chains, total, graph)
        return
    large = [chain for chain, (period, _) in chains.items() if 100 * period / total >= graph.threshold]
    for chain in large[: graph.limit or None]:
        value = _value(*chains[chain], total, graph)
        if graph.style == "folded":
            yield f"{value} {';'.join(name.replace(';', ':') for name in chain)}"
        else:
            yield from (f"{_INDENT}{value}", *(f"{_INDENT}    {name}" for name in chain), "")


def _value(period: float, count: int, total: float, graph: Graph) -> str:
    return {"period": f"{period:.0f}", "count": str(count)}.get(graph.value, f"{100 * period / total:.2f}%")


def _tree(chains: Mapping[Key, tuple[int, int]], total: float, graph: Graph) -> Iterator[str]:
    """Stacks can be deeper than Python's recursion limit, so the work to do is a list."""
    pending: list[str | tuple[list[Key], int, str]] = [(list(chains), 0, _INDENT)]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
            continue
        members, depth, indent = item
        whole = sum(chains[chain][0] for chain in members)
        branches: dict[str, list[Key]] = {}
        periods: Counter[str] = Counter()
        for chain in members:
            if len(chain) > depth:
                branches.setdefault(chain[depth], []).append(chain)
                periods[chain[depth]] += chains[chain][0]
        base = (whole or 1) if graph.style == "fractal" else total
        large = [name for name, period in periods.most_common() if 100 * period / base >= graph.threshold]
        large = large[: graph.limit or None]
        steps: list[str | tuple[list[Key], int, str]] = []
        for name in large:
            if periods[name] == whole and depth:
                steps += [indent + name, (branches[name], depth + 1, indent)]
            elif periods[name] == whole:
                steps += [f"{indent}|", f"{indent}---{name}", (branches[name], 1, f"{indent}   ")]
            else:
                bar = " " if name == large[-1] else "|"
                value = _value(periods[name], sum(chains[chain][1] for chain in branches[name]), base, graph)
                below = (branches[name], depth + 1, f"{indent}{bar}{'':10}")
                steps += [f"{indent}|", f"{indent}{bar}--{value}--{name}", below]
        pending += reversed(steps)
    yield ""


class Computation(NamedTuple):
    """The parts of `perf diff --compute`, and the options that go with it."""

    name: str = "delta-abs"  # or delta, ratio, wdiff
    weights: tuple[int, int] = (1, 1)
    shows_periods: bool = False
    only_shared: bool = False
    sorts_by_baseline: bool = False


def difference(old: Histogram, new: Histogram, style: Style, how: Computation) -> list[str]:
    shown = (0, 1, 2, 3) if how.shows_periods else (0, 2)  # of the four figures
    rows = []
    keys = [
        key
        for key in old.entries | new.entries
        if not how.only_shared or (key in old.entries and key in new.entries)
    ]
    old_total = sum(old.entries[key].period for key in keys) or 1 if how.only_shared else _total(old, style)
    for key in keys:
        before, after = (h.entries[key].period if key in h.entries else 0 for h in (old, new))
        share = 100 * before / old_total
        change = 100 * after / _total(new, style) - share
        text = f"{change:+.2f}%"
        if how.name == "ratio":
            change = after / before if before else 0
            text = f"{change:.6f}" if before else "N/A"
        elif how.name == "wdiff":
            change = after * how.weights[1] - before * how.weights[0]
            text = f"{change:.0f}"
        cells = [f"{share:.2f}%" if before else "", f"{before:.0f}", text if after else "", f"{after:.0f}"]
        size = abs(change) if how.name == "delta-abs" else change
        order = (False, -share) if how.sorts_by_baseline else (not after, -size if after else -share)
        rows.append((order, [*(cells[at] for at in shown), *key]))
    title = {"delta-abs": "Delta Abs", "wdiff": "Weighted diff"}.get(how.name, how.name.title())
    figures = [("Baseline", 8), ("Base period", 14), (title, 9), ("Period", 14)]
    columns = [figures[at] for at in shown] + [(TITLES[key], 0) for key in old.keys]
    heading, lines = _aligned(columns, [cells for _, cells in sorted(rows)], style)
    return heading + lines
