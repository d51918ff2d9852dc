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
    children = args.children is not False
    keys, columns = options.columns_of(args, "comm,dso,symbol", children)
    trace = Reader(locate(args.traces[0] if args.traces else None, as_perf=True))
    if args.header or args.header_only:
        print("\n".join(options.header(trace)))
    if args.header_only:
        return 0
    children = "overhead_children" in columns and any(c.slot("callchain") is not None for c in trace.classes)
    graph = _graph(args.call_graph or "", "caller" if children or args.inverted else "callee")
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
    if not args.quiet:
        print(f"#\n# Total Lost Samples: {trace.lost_events}")
    for name, histogram in histograms.items():
        if histogram.samples:
            if not args.quiet:
                print(f"#\n# Samples: {histogram.samples:.0f}  of event '{printable(name)}'")
                print(f"# Event count (approx.): {histogram.period:.0f}\n#")
            print(*perf_table.table(histogram, perf_table.ranked(histogram, style), style), "", sep="\n")
    return options.finish(trace)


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
