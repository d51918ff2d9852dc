"""`pmutrace diff` with perf's options, in the layout of `perf diff`."""

from __future__ import annotations

import argparse
import re

from pmutrace.analysis import perf_samples
from pmutrace.analysis.perf_histogram import Histogram
from pmutrace.cli import perf_samples as options
from pmutrace.cli import warn
from pmutrace.errors import Error
from pmutrace.reporting import perf_table
from pmutrace.reporting.perf_table import Computation, Style, printable
from pmutrace.trace.reader import Reader


def run(args: argparse.Namespace, old: str, new: str) -> int:
    keys, _ = options.columns_of(args, "dso,symbol", False)
    how = Computation(
        *_computed(args.compute or "delta-abs"), args.period, args.baseline_only, args.order == 0
    )
    style = Style([], args.field_separator, 0, args.percentage == "relative", args.quiet)
    # In perf, a colon separates the time ranges of the two traces.
    times = [None, None] if args.time is None else (args.time.split(":") * 2)[:2]
    sides, status = [], 0
    for path, args.time in zip((old, new), times, strict=True):
        trace = Reader(path)
        sides.append(
            {name: Histogram(keys, options.filter_of(args)) for name in perf_samples.event_names(trace)}
        )
        for sample in perf_samples.read(trace, options.choice_of(args, trace)):
            sides[-1][sample.event.name].add(sample)
        status |= options.finish(trace)
    for name in sides[0] | sides[1]:
        if name not in sides[0] or name not in sides[1]:
            warn(f"only one of the traces has the event {name!r}")
        elif sides[0][name].samples or sides[1][name].samples:
            if not args.quiet:
                print(f"# Event '{printable(name)}'\n#")
            print(*perf_table.difference(sides[0][name], sides[1][name], style, how), "", sep="\n")
    return status


def _computed(text: str) -> tuple[str, tuple[int, int]]:
    text = "".join(text.lower().split())
    if match := re.fullmatch(r"wdiff:(\d{1,9}),(\d{1,9})", text):
        return "wdiff", (int(match[1]), int(match[2]))
    if text not in ("delta", "delta-abs", "ratio"):
        raise Error(f"perf's 'diff -c {text}' is not supported: use delta, delta-abs, ratio or wdiff:W1,W2")
    return text, (1, 1)
