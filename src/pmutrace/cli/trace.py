"""``pmutrace trace``: print system calls as they happen, with what each one counted."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import IO

from pmutrace.analysis.perf_calls import Call, Pairing
from pmutrace.analysis.perf_samples import Choice, Place
from pmutrace.analysis.perf_samples import read as read_samples
from pmutrace.cli import event_tables, live, perf_samples, summary, trace_stacks, values, warn
from pmutrace.cli.arguments import Parser
from pmutrace.cli.perf_filters import as_ours
from pmutrace.cli.traces import locate
from pmutrace.control import contexts
from pmutrace.control.settings import DEFAULT_CHANNEL, KERNEL, Channel, Context, Rule
from pmutrace.counting import contexts as counters
from pmutrace.counting import targets
from pmutrace.errors import Error, UsageError
from pmutrace.kernel import spelling, syscall_numbers
from pmutrace.reporting import perf_trace
from pmutrace.session import following, kernel_run
from pmutrace.symbols import frame
from pmutrace.system.launch import find_program
from pmutrace.trace.reader import Reader

# The default. Those that do not open here are left out.
_COUNTERS = ("perf:cpu:page-faults", "perf:cpu:cycles", "perf:cpu:instructions")
_MINOR, _MAJOR = "minor-faults/period=1,name=minfault/", "major-faults/period=1,name=majfault/"
_FAULTS = {"maj": (_MAJOR,), "min": (_MINOR,), "all": (_MINOR, _MAJOR)}
_SWITCH = "sched_switch"
_LINES_AT_ONCE = 1000
_USUAL_NAMES = {name: alias for alias, name in syscall_numbers.ALIASES.items() if name != "newfstatat"}


def parser() -> Parser:
    parser = Parser(
        "trace",
        "sudo pmutrace trace -e 'open*,close' -- make\n"
        "sudo pmutrace trace -s -p 1234 -t perf:cpu:cache-misses",
        usage="%(prog)s [OPTION]... [[--] COMMAND]",
        notes="The calls are printed on standard error, each with what it counted.",
    )
    add, flag = parser.add_argument, "store_true"
    parser.set_defaults(selection=[])
    add(
        "-e",
        "--event",
        "--expr",
        dest="selection",
        action="append",
        type=Rule,
        metavar="LIST",
        help="calls or tracepoints; !LIST is all calls but those",
    )
    add(
        "--filter",
        dest="selection",
        action="append",
        metavar="EXPR",
        help="filter the tracepoints of the -e before it",
    )
    add("--syscalls", action=argparse.BooleanOptionalAction, help="show all calls beside the tracepoints")
    add("-F", "--pf", nargs="?", const="maj", choices=_FAULTS, help="show page faults (default: maj)")
    live.add_options(parser)
    add(
        "-t",
        "--tid",
        action="append",
        default=[],
        metavar="LIST",
        help="running threads to trace, or a counter to show (perf:cpu:SPEC)",
    )
    add("--filter-pids", type=values.pids, default=(), metavar="LIST", help="leave out these processes")
    add("--no-inherit", action=flag, help="leave out children")
    add("-i", "--input", metavar="TRACE", help="read a trace that 'pmutrace record' made")
    add("-s", "--summary", action=flag, help="print only a summary for each thread")
    add("-S", "--with-summary", action=flag, help="print the calls, and then the summary")
    add("--errno-summary", action=flag, help="count each error in the summary")
    add("--duration", type=float, default=0, metavar="MS", help="only calls that take longer than this")
    add("--failure", action=flag, help="only calls that fail")
    add(
        "-D",
        "--delay",
        type=values.natural,
        default=0,
        metavar="MS",
        help="leave out the first MS milliseconds",
    )
    add("--max-events", type=values.positive, metavar="N", help="stop after this many lines")
    add("--call-graph", type=values.call_graph, metavar="fp|dwarf[,SIZE]", help="print each call's stack")
    add("--max-stack", type=values.positive, metavar="N", help="print stacks, with at most N frames")
    add("--min-stack", type=values.positive, metavar="N", help="print only stacks with at least N frames")
    add("--kernel-syscall-graph", action=flag, help="keep the kernel's frames in a call's stack")
    add("-T", "--time", action=flag, help="print times of CLOCK_MONOTONIC, not since the first call")
    add("--no-comm", action=flag, help="print a thread's id without its name")
    add("-o", "--output", metavar="FILE", help="print to a file")
    event_tables.add_option(parser)
    parser.add_command()
    return parser


def _wants_stacks(args: argparse.Namespace) -> bool:
    return args.call_graph is not None or bool(args.max_stack or args.min_stack)


def run(args: argparse.Namespace) -> int:
    if args.command[:1] == ["record"]:
        raise UsageError(
            "perf's 'trace record' is not supported: use \"pmutrace record -e 'syscalls:*'\", then -i"
        )
    ids = [text for text in args.tid if text.strip()[:1].isdecimal()]
    tids = targets.ids(ids) if ids else []
    with ExitStack() as stack:
        output: IO[str] = sys.stderr
        if args.output:
            output = stack.enter_context(open(args.output, "w", encoding="utf-8", errors="backslashreplace"))
        printer = _Printer(args, output, tids)
        if args.input is None:
            _watch(args, printer, tids, [text for text in args.tid if text not in ids])
            return 0
        if (
            args.command
            or args.selection
            or args.pid
            or args.uid
            or args.cpu
            or args.cgroup
            or args.filter_pids
        ):
            raise Error("-i shows a whole trace: choose the events and the processes when you record it")
        trace = Reader(locate(args.input))
        pairing = Pairing(shows_switches=False)
        printer.offset = trace.parts[0].clock_offset
        # Some flags have other values on another kind of processor, and a trace does not name its own.
        printer.names_flags = trace.parts[0].env.get("hostname") == os.uname().nodename
        if not _wants_stacks(args):
            printer.show(pairing.feed(trace, cursor := trace.cursor()))
            trace.finish(cursor)
        elif any(class_.slot("callchain") is not None for class_ in trace.classes):
            printer.show(
                pairing.feed_stacks(trace, ((s.event, s.frames) for s in read_samples(trace, Choice())))
            )
        else:
            raise Error("the trace has no stacks: record it with -g")
        printer.finish(pairing.unfinished(), trace.lost_events > 0)
        return perf_samples.finish(trace)


def _watch(args: argparse.Namespace, printer: _Printer, tids: list[int], wanted: list[str]) -> None:
    channel, shows_switches = _channel(args, wanted)
    pairing, lost, has_stacks = Pairing(shows_switches), 0, _wants_stacks(args)
    if has_stacks:
        stack = contexts.parse("stack", KERNEL)
        _, stack_size = args.call_graph or ("", 0)  # Both methods unwind here.
        channel = channel._replace(contexts=(*channel.contexts, stack), stack_size=stack_size)
    period = int((trace_stacks.POLL_SECONDS if has_stacks else following.POLL_SECONDS) * 1e9)
    program = os.path.abspath(find_program(args.command[0])) if args.command else ""
    with (
        live.prepared(args, channel, tids, not args.no_inherit) as (run, watch, command),
        closing(kernel_run.KernelRun(run, program)) as recorder,
        following.Follower(run.output) as follower,
    ):
        chunks = trace_stacks.Chunks(recorder, run.output, pairing)
        source = chunks if has_stacks else follower

        def batches(is_last: bool) -> Iterator[Iterable[Call]]:
            if has_stacks:
                yield chunks.poll(is_last)
                yield ()  # A chunk's losses are known only after it was read.
            else:
                yield from (pairing.feed(batch.trace, batch.cursor()) for batch in follower.poll(is_last))

        for warning in recorder.warnings:
            warn(warning)
        recorder.start()
        printer.start = time.monotonic_ns() + args.delay * 10**6 if args.delay else 0
        if command:
            command.release()
        tally = None
        while not tally:
            if printer.is_full or watch.wait(time.monotonic_ns() + period, []):
                tally = recorder.stop()
            for calls in batches(is_last=bool(tally)):
                if source.lost > lost:
                    printer.output.write(f"LOST {source.lost - lost} events!\n")
                    lost = source.lost
                printer.show(calls)
                if printer.is_full:
                    break
        is_short = has_stacks and not printer.is_full and chunks.events < tally.written
        printer.finish(pairing.unfinished(), bool(tally.lost or follower.has_missed_files or is_short))
        summary.show({KERNEL: tally}, quiet=True)


def _channel(args: argparse.Namespace, wanted: list[str]) -> tuple[Channel, bool]:
    """The channel to record, and whether the user asked to see sched_switch.

    Counters need that event in any case, to leave out what other threads counted during a call.
    """
    rules = _rules(args.selection, args.syscalls, _FAULTS.get(args.pf, ()))
    names = ("pid", "tid", "procname")
    channel = Channel(DEFAULT_CHANNEL, KERNEL, (), tuple(contexts.parse(name, KERNEL) for name in names))
    switching = [
        rule for rule in rules if rule.kind == "spec" and _SWITCH in kernel_run.selected(channel, rule)
    ]
    has_calls = any(rule.kind == "syscall" for rule in rules)
    if others := " && ".join(f"$ctx.pid != {pid}" for pid in args.filter_pids):
        rules = [
            rule._replace(filter=f"({rule.filter}) && {others}" if rule.filter else others) for rule in rules
        ]
    if (
        not has_calls
        or args.pf
        or any(rule.filter for rule in rules if rule.name in [each.name for each in switching])
    ):
        if wanted:
            raise Error(
                "counters are shown on system calls, and cannot go with -F or a filter on sched_switch"
            )
    elif chosen := _counters(wanted):
        channel = channel._replace(contexts=channel.contexts + chosen)
        rules += [] if switching else [Rule(f"sched:{_SWITCH}", "spec")]
    return channel._replace(rules=tuple(rules), data_addresses=bool(args.pf)), bool(switching)


def _counters(wanted: list[str]) -> tuple[Context, ...]:
    chosen = []
    for text in wanted or _COUNTERS:
        # A call is charged with its thread's share of the CPU's counter.
        context = contexts.parse(text.strip().replace("perf:thread:", "perf:cpu:", 1), KERNEL)
        if context.kind != "counter":
            raise Error(f"-t takes threads' ids, or a counter such as {_COUNTERS[0]}, not {text!r}")
        try:
            counters.check(context, KERNEL)
        except Error:
            if wanted:
                raise
        else:
            chosen.append(context)
    return tuple(dict.fromkeys(chosen))


def _rules(selection: list[Rule | str], all_calls: bool | None, faults: tuple[str, ...]) -> list[Rule]:
    rules: list[Rule] = []
    excluded: list[str] = []
    first = 0  # The index of the first rule of the last -e.
    for item in selection:
        if isinstance(item, str):
            if not any(rule.kind == "spec" for rule in rules[first:]):
                raise Error("--filter must follow an -e that names tracepoints")
            rules[first:] = [
                r._replace(filter=as_ours(item, r.name)) if r.kind == "spec" else r for r in rules[first:]
            ]
            continue
        first, text = len(rules), item.name.strip()
        for name in spelling.split(text.removeprefix("!")):
            if ":" in name:
                rules.append(Rule(name, "spec"))
            elif text.startswith("!"):
                excluded.append(syscall_numbers.ALIASES.get(name.lower(), name.lower()))
            else:
                rules.append(Rule(name, "syscall"))
    rules += [Rule(spec, "spec") for spec in faults]
    if excluded or not rules or (all_calls and all(rule.kind == "spec" for rule in rules)):
        rules.append(Rule("*", "syscall", exclude=tuple(excluded)))
    rules = [rule for rule in rules if all_calls is not False or rule.kind == "spec"]
    if not rules:
        raise Error("--no-syscalls leaves nothing to show: name tracepoints with -e")
    return rules


class _Printer:
    def __init__(self, args: argparse.Namespace, output: IO[str], tids: list[int]) -> None:
        self.output = output
        self.start = 0  # Earlier calls are left out.
        self.offset = 0  # The events' times minus CLOCK_MONOTONIC.
        self.names_flags = True
        self._args, self._tids = args, set() if args.pid else set(tids)
        self._origin: int | None = None
        self._left = args.max_events or sys.maxsize
        self._prints_calls = args.with_summary or not (args.summary or args.errno_summary)
        has_summary = args.summary or args.with_summary or args.errno_summary
        self._summary = perf_trace.Summary() if has_summary else None

    @property
    def is_full(self) -> bool:
        return not self._left

    def show(self, calls: Iterable[Call]) -> None:
        args, lines = self._args, []
        for call in calls:
            if self.is_full:
                break
            if call.time < self.start or (self._tids and call.tid not in self._tids):
                continue
            call.name = _USUAL_NAMES.get(call.name, call.name)
            if self._origin is None:
                self._origin = self.offset if args.time else call.time
            if self._summary:
                self._summary.add(call)
            is_quick = args.duration and (call.duration or 0) < args.duration * 1e6
            is_hidden = call.is_call and (is_quick or (args.failure and not perf_trace.error_of(call)))
            frames = self._frames(call) if call.frames else ()
            if self._prints_calls and not is_hidden and len(frames) >= (args.min_stack or 0):
                lines.append(perf_trace.line(call, self._origin, not args.no_comm, self.names_flags) + "\n")
                lines += [perf_trace.frame_line(place) + "\n" for place in frames[: args.max_stack]]
                self._left -= 1
            if len(lines) >= _LINES_AT_ONCE:
                self._write(lines)
        self._write(lines)

    def _frames(self, call: Call) -> tuple[Place, ...]:
        if call.is_call and not self._args.kernel_syscall_graph:
            return tuple(place for place in call.frames if place.kind != frame.KERNEL)
        return call.frames

    def finish(self, unfinished: list[Call], has_losses: bool) -> None:
        self.show(unfinished)
        if self._summary:
            self._write([f"{line}\n" for line in self._summary.lines(self._args.errno_summary)])
        if has_losses:
            self._write(
                ["# Events were lost: calls are missing, and those next to a gap may have wrong figures.\n"]
            )

    def _write(self, lines: list[str]) -> None:
        self.output.write("".join(lines))
        self.output.flush()
        lines.clear()
