"""``pmutrace script``: print a trace's samples as `perf script` does."""

from __future__ import annotations

import argparse
import sys

from pmutrace.analysis import perf_samples
from pmutrace.cli import perf_arguments, warn
from pmutrace.cli import perf_samples as options
from pmutrace.cli.arguments import Parser
from pmutrace.cli.traces import locate
from pmutrace.errors import Error, UsageError
from pmutrace.reporting.perf_script import FIELDS, Layout
from pmutrace.reporting.perf_tracepoints import Wording
from pmutrace.trace.reader import Reader

_TYPES = ("trace", "sw", "hw", "raw", "break")
_SOFTWARE = (
    *("cpu-clock", "task-clock", "faults", "page-faults", "minor-faults", "major-faults", "cs"),
    *("context-switches", "migrations", "cpu-migrations", "alignment-faults", "emulation-faults"),
)


def parser() -> Parser:
    parser = Parser(
        "script",
        "pmutrace script | stackcollapse-perf.pl | flamegraph.pl > flame.svg\n"
        "pmutrace script -i perf.data -F comm,tid,time,ip,sym",
        notes=f"The fields are {', '.join(FIELDS)}.\n"
        "+FIELD adds a field to the default ones, and -FIELD removes one.",
    )
    add, flag = parser.add_argument, "store_true"
    add(
        "trace",
        nargs="?",
        metavar="TRACE",
        help="a folder, a session or a perf.data file (default: the newest)",
    )
    add("-i", "--input", metavar="TRACE", help="perf's way to give TRACE")
    add("-F", "--fields", action="append", default=[], metavar="LIST", help="what to print of each sample")
    add("-G", "--hide-call-graph", action=flag, help="print only the innermost frame")
    add("--ns", action=flag, help="print times in nanoseconds")
    times = parser.add_mutually_exclusive_group()
    times.add_argument("--reltime", action=flag, help="print the time since the first sample")
    times.add_argument("--deltatime", action=flag, help="print the time since the previous sample")
    add("--header", action=flag, help="begin with where and what was recorded")
    add("--header-only", action=flag, help="print only the header")
    perf_arguments.add_filters(
        parser, "-c/--comms --dsos -S/--symbols -C/--cpu --pid --tid --time --max-stack"
    )
    perf_arguments.add_naming(parser)
    return parser


def run(args: argparse.Namespace) -> int:
    if args.trace is not None and args.input is not None:
        raise Error("give either TRACE or -i, not both")
    trace = Reader(locate(args.trace if args.input is None else args.input, as_perf=True))
    layouts = [_layout(args, trace, index) for index in range(len(trace.classes))]
    if args.header or args.header_only:
        print("\n".join(options.header(trace)))
    if args.header_only:
        return 0
    _warn_of_names(trace)
    kept, origin = options.filter_of(args), None
    for sample in perf_samples.read(trace, options.choice_of(args, trace)):
        if kept.keeps_thread(sample) and kept.keeps_place(sample.leaf):
            if origin is None:
                origin = sample.time if args.reltime or args.deltatime else 0
            if layout := layouts[sample.event._class_index]:
                sys.stdout.write(layout.text(sample, sample.time - origin))
            if args.deltatime:
                origin = sample.time
    sys.stdout.flush()
    return options.finish(trace)


def _warn_of_names(trace: Reader) -> None:
    """Warn if tracepoints have LTTng's names. A script that looks for perf's would silently find nothing."""
    names = perf_samples.event_names(trace)
    for class_ in trace.classes:
        is_sampled = perf_samples.is_sampled(trace, class_.index_)
        if class_.name in names and Wording(trace, class_.index_, is_sampled).stays_lttngs:
            warn(f"tracepoints such as {class_.name!r} have LTTng's names and fields, not perf's")
            return


def _layout(args: argparse.Namespace, trace: Reader, index: int) -> Layout | None:
    class_, is_sampled = trace.classes[index], perf_samples.is_sampled(trace, index)
    type_ = _type(class_.name, is_sampled)
    fields = {"comm", "tid", "cpu", "time", "event"}
    if trace.parts[class_.part].env.get("scope") == "tasks" and type_ != "trace":
        fields.remove("cpu")  # perf prints the CPU only if whole CPUs were recorded.
    fields |= {"trace"} if type_ == "trace" else {"period", "addr"}
    if type_ != "trace" or (class_.slot("callchain") is not None and not args.hide_call_graph):
        fields |= {"ip", "sym", "symoff", "dso"}
    for text in args.fields:
        only, _, names = text.lower().rpartition(":")
        if only.strip() not in ("", *_TYPES):
            raise Error(f"-F: {only!r} is no type of event; the types are {', '.join(_TYPES)}")
        changed = _changed(fields, names.replace(",", " ").split())
        fields = changed if only.strip() in ("", type_) else fields
    wording = Wording(trace, index, is_sampled)
    return Layout(fields, wording, not args.hide_call_graph, args.ns) if fields else None


def _type(name: str, is_sampled: bool) -> str:
    base, _, rest = name.partition("/")[0].partition(":")
    if base == "mem":
        return "break"
    # After the colon comes a tracepoint's name, not modifiers.
    if not is_sampled or rest.strip("ukhIGHpPSDWebR"):
        return "trace"
    if base in _SOFTWARE:
        return "sw"
    return "raw" if base.startswith("r") and not base[1:].strip("0123456789abcdefx") else "hw"


def _changed(fields: set[str], words: list[str]) -> set[str]:
    for name in (word.lstrip("+-") for word in words if not word.startswith("-")):
        if name not in FIELDS:
            raise UsageError(
                f"perf's 'script -F {name}' is not supported: the fields are {', '.join(FIELDS)};"
                " 'pmutrace view --json' prints all that a trace has"
            )
    changes = [word for word in words if word.startswith(("+", "-"))]
    if not changes:
        return set(words)
    if changes != words:
        raise Error("-F takes either a list of fields, or changes with + and -, but not both")
    return (fields | {w[1:] for w in words if w[0] == "+"}) - {w[1:] for w in words if w[0] == "-"}
