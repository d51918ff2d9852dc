"""``pmutrace top``: a live table of the functions that count the most."""

from __future__ import annotations

import argparse
import math
import os
import re
import select
import shutil
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from pmutrace.analysis import perf_samples
from pmutrace.analysis.perf_histogram import Filter, Histogram
from pmutrace.analysis.perf_samples import Choice, Sample
from pmutrace.cli import event_tables, live, perf_arguments, summary, values, warn
from pmutrace.cli import perf_samples as options
from pmutrace.cli.arguments import Parser
from pmutrace.control import contexts
from pmutrace.control.settings import DEFAULT_CHANNEL, KERNEL, Channel, Rule
from pmutrace.errors import Error
from pmutrace.kernel import spelling
from pmutrace.reporting import perf_table
from pmutrace.reporting.perf_table import Style, printable
from pmutrace.sampling.sampler import Sampler
from pmutrace.session.following import Follower
from pmutrace.session.partition import partition
from pmutrace.symbols.frame import NATIVE, PYTHON

_FREQUENCY = 99  # Not 100, so that samples do not fall in step with the program's own timers.
_FREQUENCY_HELP = f"samples per second, or max (default: {_FREQUENCY})"
_DECAY = 7 / 8  # Older samples keep this much of their weight at each refresh, as in perf.
_ROWS = 40
_POLL_NS = 250 * 10**6
_INTERPRETER = re.compile(r"/(lib)?python[\d.]*[dt]?(\.so[\d.]*)?$")
_CLEAR_SCREEN = "\033[H\033[2J"


def parser() -> Parser:
    parser = Parser(
        "top",
        "sudo pmutrace top\npmutrace top -p 1234 -e page-faults -g",
        usage="%(prog)s [OPTION]... [[--] COMMAND]",
        notes="Older samples lose an eighth of their weight at each refresh. Press q to quit.",
    )
    add, flag = parser.add_argument, "store_true"
    add("-e", "--event", action="append", default=[], metavar="SPEC", help="what to sample (default: cycles)")
    add("-F", "--freq", type=values.frequency, default=0, metavar="HZ", help=_FREQUENCY_HELP)
    add("-c", "--count", type=values.positive, default=0, metavar="N", help="take a sample every N events")
    live.add_options(parser)
    add("-t", "--tid", type=values.pids, default=(), metavar="LIST", help="these running threads")
    add(
        "-d",
        "--delay",
        type=_seconds,
        default=2.0,
        metavar="SECONDS",
        help="time between refreshes (default: 2)",
    )
    add("-E", "--entries", type=values.positive, metavar="N", help="show this many rows")
    add("-z", "--zero", action=flag, help="show only the samples since the last refresh")
    add("-g", "--children", action=flag, help="add what each function's callees took")
    add("--call-graph", metavar="fp|dwarf", help="like -g, with this method to take stacks")
    add("--no-children", action=flag, help="show only what each function took itself")
    add("-s", "--sort", metavar="LIST", help="the keys of a row (default: dso,symbol)")
    add("--fields", metavar="LIST", help="the columns, such as overhead,sample,symbol")
    add("-n", "--show-nr-samples", action=flag, help="add the number of samples")
    add("--show-total-period", action=flag, help="add the sum of their periods")
    add("-K", "--hide_kernel_symbols", action=flag, help="leave out the kernel's functions")
    add("-U", "--hide_user_symbols", action=flag, help="leave out user-space functions")
    add(
        "-f",
        "--count-filter",
        type=values.natural,
        default=0,
        metavar="N",
        help="only rows with at least N samples",
    )
    add("--percent-limit", type=float, default=0, metavar="N", help="only rows with at least this share")
    add("--percentage", choices=("relative", "absolute"), help="shares of the chosen samples, or of all")
    perf_arguments.add_filters(parser, "--comms --dsos --symbols --max-stack")
    event_tables.add_option(parser)
    parser.add_command()
    return parser


def _seconds(text: str) -> float:
    seconds = float(text) if re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*", text) else 0
    if not 0.01 <= seconds <= 86400:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds from 0.01 to 86400")
    return seconds


def run(args: argparse.Namespace) -> int:
    table = _Table(args)
    with (
        live.prepared(args, _channel(args), list(args.tid)) as (run, watch, command),
        closing(Sampler(run)) as sampler,
        Follower(run.output, delay=0) as follower,
        ThreadPoolExecutor(1) as thread,
        _quit_key(is_wanted=not command) as checks,
    ):
        for warning in sampler.warnings:
            warn(warning)
        sampler.start()
        if command:
            command.open_gate()
        tally = None
        while not tally:
            stop, stopper = os.pipe()
            draining = thread.submit(sampler.drain, stop)
            try:
                is_over = watch.wait(time.monotonic_ns() + int(args.delay * 1e9), checks, _POLL_NS)
            finally:
                os.write(stopper, b"!")
                draining.result()
                os.close(stopper)
                os.close(stop)
            if is_over:
                tally = sampler.stop()
                if command:
                    command.check_exec()
            table.decay()
            for batch in follower.poll(is_over):
                table.add(
                    perf_samples.read(batch.trace, table.choice, partial(sampler.find, lines=table.has_lines))
                )
            table.show(tally.lost if tally else follower.lost, follower.has_missed_files)
        summary.show({"samples": tally}, quiet=True)
    return 0


def _channel(args: argparse.Namespace) -> Channel:
    if args.freq and args.count:
        raise Error("-F and -c both say how often to sample: give one of them")
    method = (args.call_graph or "dwarf").partition(",")[0].strip().lower()
    if method not in ("fp", "dwarf"):
        raise Error(f"perf's '--call-graph {method}' is not supported: use fp or dwarf")
    rules = tuple(Rule(spec, "spec") for spec in args.event or ["cycles"])
    channel = Channel(DEFAULT_CHANNEL, KERNEL, rules, sample_period=args.count)
    traced, sampled, warnings = partition(
        channel._replace(sample_freq=0 if args.count else args.freq or _FREQUENCY)
    )
    for warning in warnings if sampled.rules else ():
        warn(warning)
    for rule in traced.rules:
        if spelling.is_probe(rule.name):
            raise Error(f"top cannot sample the probe {rule.name!r}: use 'pmutrace record' and 'report'")
    # Only a stack shows the Python function, so take one even for a flat table. `top` samples a tracepoint
    # like any other counter, but such samples can only have frame-pointer stacks.
    stacks = ("callstack-kernel", "callstack-user") if method == "fp" or traced.rules else ("stack",)
    own = tuple(contexts.parse(name, KERNEL) for name in ("procname", *stacks))
    return sampled._replace(rules=sampled.rules + traced.rules, contexts=own + sampled.contexts)


@contextmanager
def _quit_key(is_wanted: bool) -> Iterator[list[Callable[[], None]]]:
    """If we own the terminal, yield a check for `Watch` that ends `top` when q is pressed."""
    if not (is_wanted and sys.stdin.isatty() and sys.stdout.isatty() and _is_in_foreground()):
        yield []
        return

    def look() -> None:
        if select.select([0], [], [], 0)[0] and _is_in_foreground() and b"q" in os.read(0, 64).lower():
            os.kill(os.getpid(), signal.SIGINT)

    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield [look]
    finally:
        if _is_in_foreground():
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _charged_to_python(sample: Sample) -> Sample:
    """Charge a sample in the interpreter's own code to the Python function that it was running."""
    leaf = sample.leaf
    if leaf and leaf.kind == NATIVE and _INTERPRETER.search(leaf.module):
        for place in sample.frames:
            if place.kind == PYTHON and not place.name.startswith("["):
                return sample._replace(frames=(place, *sample.frames))
    return sample


class _Table:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        children = bool(args.children or args.call_graph) and not args.no_children
        self._keys, columns = options.columns_of(args, "dso,symbol", children)
        self.has_lines = not {"srcline", "srcfile"}.isdisjoint(self._keys)
        self.choice = Choice(max_stack=args.max_stack, is_flat="overhead_children" not in columns)
        self._style = Style(columns, None, args.percent_limit, args.percentage == "relative")
        self._filter: Filter = options.filter_of(args)._replace(
            pids=frozenset(),
            tids=frozenset(),
            hides_kernel=args.hide_kernel_symbols,
            hides_user=args.hide_user_symbols,
        )
        self._histograms: dict[str, Histogram] = {}

    def decay(self) -> None:
        for histogram in self._histograms.values():
            histogram.decay(0 if self._args.zero else _DECAY)

    def add(self, samples: Iterator[Sample]) -> None:
        args, children = self._args, "overhead_children" in self._style.columns
        for sample in samples:
            if not args.tid or sample.tid in args.tid or sample.pid in args.pid:
                if (name := sample.event.name) not in self._histograms:
                    self._histograms[name] = Histogram(self._keys, self._filter, children)
                self._histograms[name].add(_charged_to_python(sample))

    def show(self, lost: int, has_missed: bool) -> None:
        is_terminal, size = sys.stdout.isatty(), shutil.get_terminal_size()
        room = max(size.lines // max(len(self._histograms), 1) - 6, 1) if is_terminal else _ROWS
        losses = f"lost: {lost}{' and more' if has_missed else ''}"
        lines = [] if self._histograms else [f"Samples: 0, {losses}", ""]
        for name, histogram in self._histograms.items():
            count = f"Event count (approx.): {math.ceil(histogram.period)}"
            lines.append(f"Samples: {histogram.samples} of event '{printable(name)}', {count}, {losses}")
            rows = perf_table.ranked([histogram], self._style)
            rows = [key for key in rows if histogram.entries[key].samples >= self._args.count_filter]
            lines += [*perf_table.table([histogram], rows[: self._args.entries or room], self._style), ""]
        if is_terminal:
            lines = [line[: size.columns] for line in lines]
            sys.stdout.write(_CLEAR_SCREEN)
        print("\n".join(lines), flush=True)
