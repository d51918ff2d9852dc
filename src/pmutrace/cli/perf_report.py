"""`pmutrace report` with perf's options, in the layout of `perf report --stdio`."""

from __future__ import annotations

import argparse
import re

from pmutrace.analysis import perf_samples
from pmutrace.analysis.perf_histogram import Histogram
from pmutrace.cli import perf_samples as options
from pmutrace.cli.traces import locate
from pmutrace.errors import Error
from pmutrace.reporting import perf_table
from pmutrace.reporting.perf_table import Graph, Style, printable
from pmutrace.trace.reader import Reader

_GRAPH_WORDS = {
    "style": ("graph", "flat", "fractal", "folded", "none"),
    "order": ("caller", "callee"),
    "value": ("percent", "period", "count"),
}


def run(args: argparse.Namespace) -> int:
    if len(args.traces) > 1:
        raise Error("perf's layout shows one trace: name only one")
    if args.hierarchy and args.fields:
        raise Error("--hierarchy cannot go with --fields: name its levels with --sort")
    children = args.children is not False
    keys, columns = options.columns_of(args, "comm,dso,symbol", children)
    trace = Reader(locate(args.traces[0] if args.traces else None, as_perf=True))
    if args.header or args.header_only:
        print("\n".join(options.header(trace)))
    if args.header_only:
        return 0
    children = "overhead_children" in columns and any(c.slot("callchain") is not None for c in trace.classes)
    graph = _graph(args.call_graph or "", "caller" if children or args.inverted else "callee")
    children = children and not args.hierarchy  # Each level must add up to the row above it.
    kept = options.filter_of(args)._replace(
        symbol_part=args.symbol_filter or "", hides_unresolved=args.hide_unresolved
    )
    chains = "" if graph.style == "none" else graph.order
    histograms = {name: Histogram(keys, kept, children, chains) for name in perf_samples.event_names(trace)}
    for sample in perf_samples.read(trace, options.choice_of(args, trace)):
        histograms[sample.event.name].add(sample)
    shown = [column for column in columns if children or column != "overhead_children"]
    style = Style(
        shown, args.field_separator, args.percent_limit or 0, args.percentage == "relative", args.quiet, graph
    )
    sampled = {name: histogram for name, histogram in histograms.items() if histogram.samples}
    groups = [{name: histogram} for name, histogram in sampled.items()]
    if args.group and sampled:
        groups = [sampled]
        style = style._replace(
            sort_event=_sort_event(args.group_sort_idx or 0, list(histograms), list(sampled))
        )
    elif args.group_sort_idx and not args.group:
        raise Error("--group-sort-idx needs --group")
    if not args.quiet:
        print(f"#\n# Total Lost Samples: {trace.lost_events}")
    for group in groups:
        _print_table(group, style, is_nested=args.hierarchy and bool(keys))
    return options.finish(trace)


def _sort_event(index: int, recorded: list[str], shown: list[str]) -> int:
    """The column of the recording's event number `index`. An event with no samples has no column."""
    if index >= len(recorded):
        raise Error(f"--group-sort-idx must be less than {len(recorded)}, the number of events")
    return shown.index(recorded[index]) if recorded[index] in shown else 0


def _print_table(events: dict[str, Histogram], style: Style, is_nested: bool) -> None:
    group = list(events.values())
    if not style.is_quiet:
        names = f"{'events' if len(group) > 1 else 'event'} '{printable(', '.join(events))}'"
        print(f"#\n# Samples: {sum(histogram.samples for histogram in group)}  of {names}")
        print(f"# Event count (approx.): {sum(histogram.period for histogram in group):.0f}\n#")
    if is_nested:
        lines = perf_table.hierarchy(group, style)
    else:
        lines = perf_table.table(group, perf_table.ranked(group, style), style)
    print(*lines, "", sep="\n")


def _graph(text: str, order: str) -> Graph:
    graph, numbers = Graph(order=order), list[float]()
    for word in text.lower().replace(",", " ").split():
        if part := next((part for part, words in _GRAPH_WORDS.items() if word in words), None):
            graph = graph._replace(**{part: word})  # type: ignore[arg-type]
        elif re.fullmatch(r"\d{1,9}\.?\d*|\.\d+", word, re.ASCII):
            numbers.append(float(word))
        elif word != "function":
            known = ", ".join(word for words in _GRAPH_WORDS.values() for word in words)
            raise Error(f"perf's '-g {word}' is not supported: frames are functions, and -g takes {known}")
    numbers += [graph.threshold, graph.limit][len(numbers) :]
    return graph._replace(threshold=numbers[0], limit=int(numbers[1]))
