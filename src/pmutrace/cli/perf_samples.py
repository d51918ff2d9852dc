"""Apply perf's options to the samples of a trace."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator
from decimal import Decimal

from pmutrace.analysis import perf_samples
from pmutrace.analysis.perf_histogram import OF_PLACE, OF_SAMPLE, Filter
from pmutrace.analysis.perf_samples import Choice
from pmutrace.cli import traces, warn
from pmutrace.cli.perf_arguments import columns_in
from pmutrace.errors import Error
from pmutrace.reporting.perf_table import FIGURES, printable
from pmutrace.trace.reader import Reader

KEYS = (*OF_SAMPLE, *OF_PLACE)
_SECONDS = r"(\d{1,12}(?:\.\d{0,9})?)?"
_PERCENT = r"(\d{1,3}(?:\.\d{1,9})?)%"


def filter_of(args: argparse.Namespace) -> Filter:
    given = vars(args)
    sets = (frozenset(given.get(name) or ()) for name in ("comms", "pid", "tid", "dsos", "symbols"))
    return Filter(*sets)  # type: ignore[arg-type]


def choice_of(args: argparse.Namespace, trace: Reader) -> Choice:
    given = vars(args)
    if args.cpu and not any(class_.slot("cpu_id") is not None for class_ in trace.classes):
        raise Error("the samples do not say their CPU; with perf, record them with --sample-cpu")
    return Choice(
        frozenset(args.cpu or ()),
        () if args.time is None else tuple(_times(args.time, trace)),
        given.get("max_stack"),
        not given.get("no_inline"),
        not given.get("no_demangle"),
    )


def _times(text: str, trace: Reader) -> Iterator[tuple[int, int]]:
    wrong = Error(f"--time takes seconds as START,STOP, or shares such as 0%-10% or 10%/2, not {text!r}")
    if "%" not in text:
        for word in re.sub(r"\s*,\s*(?=\d|$)", ",", text).split() or [""]:
            if not (match := re.fullmatch(f"{_SECONDS}(?:,{_SECONDS})?", word)):
                raise wrong
            begin, end = (int(Decimal(part) * 10**9) if part else None for part in match.groups())
            if begin and end is not None and end < begin:
                raise wrong
            yield begin or 0, 2**63 if end is None else end
        return
    first = last = -1
    for sample in perf_samples.read(trace, Choice()):
        first, last = sample.time if first < 0 else first, sample.time
    for word in text.replace(" ", "").split(","):
        if match := re.fullmatch(f"{_PERCENT}-{_PERCENT}", word):
            low, high = map(Decimal, match.groups())
        elif match := re.fullmatch(rf"{_PERCENT}(?:/(\d{{1,9}}))?", word):
            high = Decimal(match[1]) * int(match[2] or 1)
            low = high - Decimal(match[1])
        if not match or not 0 <= low <= high <= 100:
            raise wrong
        yield first + int((last - first) * low / 100), first + int((last - first) * high / 100) - (high < 100)


def columns_of(args: argparse.Namespace, default: str, children: bool) -> tuple[list[str], list[str]]:
    """The sort keys, and all the columns, from --sort, --fields and the flags that add figures."""
    given = vars(args)
    sort, fields = (given.get("sort") or "").strip(), (given.get("fields") or "").strip()
    figures = {
        "overhead_children": children,
        "overhead": True,
        "sample": given.get("show_nr_samples"),
        "period": given.get("show_total_period"),
    }
    columns = [name for name, is_wanted in figures.items() if is_wanted]
    if fields and not fields.startswith("+"):
        columns, default = [], ""
    columns += columns_in(fields.removeprefix("+"))
    columns += columns_in(f"{default},{sort[1:]}" if sort.startswith("+") else sort or default)
    for name in columns:
        if name not in KEYS and name not in FIGURES:
            raise Error(
                f"perf's key {name!r} is not supported: the keys are {', '.join([*KEYS, *FIGURES])};"
                " 'pmutrace report --by FIELD' groups by any other field"
            )
    columns = list(dict.fromkeys(columns))
    return [name for name in columns if name in KEYS], columns


def header(trace: Reader) -> list[str]:
    titles = {"hostname": "hostname", "kernel_release": "os release", "producer_version": "pmutrace version"}
    facts = {title: part.env[key] for part in trace.parts for key, title in titles.items() if key in part.env}
    lines = [f"{title} : {value}" for title, value in facts.items()]
    lines += [f"event : name = {name}" for name in perf_samples.event_names(trace)]
    return [*(f"# {printable(line)}" for line in ("========", *lines, "========")), "#"]


def finish(trace: Reader) -> int:
    """Warn of what the trace lacks, and return the exit status."""
    if trace.lost_events or trace.lost_packets:
        packets = f" and {trace.lost_packets} packets" if trace.lost_packets else ""
        warn(f"the tracer lost {trace.lost_events} events{packets}")
    if not any(part.env.get("domain") == "kernel" for part in trace.parts):
        warn("the trace has no samples; unlike perf, 'pmutrace record' takes them only with -g, -F, -c or -e")
    if any(c.name == "sched_switch" and c.slot("wait") is not None for c in trace.classes):
        warn("perf's layouts count each wait once; 'pmutrace report' and 'export' weigh waits by their time")
    traces.report_notes(trace.notes)
    return traces.report_damage(trace.damage)
