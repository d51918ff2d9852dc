"""`pmutrace stat`: count events on a command, on running processes or on CPUs."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import resource
import sys
import time

from pmutrace.cli import event_tables, warn
from pmutrace.cli.arguments import Parser
from pmutrace.counting import kinds, layouts, rows, targets
from pmutrace.counting.counterset import CounterSet
from pmutrace.counting.detaching import why_detached
from pmutrace.counting.watch import Watch
from pmutrace.errors import Error
from pmutrace.events.resolver import for_counting, resolve
from pmutrace.system import launch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from typing import IO

    from pmutrace.counting.counterset import Samples
    from pmutrace.events.event import Event

_DEFAULT = "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses"
_DETAILED = (
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
)
_LARGEST = 2**31 - 1


def parser() -> Parser:
    parser = Parser(
        "stat",
        "pmutrace stat -e page-faults,task-clock -- python app.py\npmutrace stat -I 1000 -p 1234",
        usage="pmutrace stat [-e SPEC]... [options] [[--] COMMAND]",
        notes="The counts go to standard error. The exit status is the command's.",
    )
    add, flag = parser.add_argument, "store_true"
    add("-e", "--event", action="append", default=[], metavar="SPEC", help="events, as perf names them")
    add("-M", "--metrics", action="append", default=[], metavar="METRIC", help="metrics, groups or formulas")
    add("--topdown", action=flag, help="the first level of the CPU's top-down metrics")
    add("-d", "--detailed", action="count", default=0, help="add cache events; more with -dd and -ddd")
    add("-a", "--all-cpus", action=flag, help="count everything on every CPU")
    add("-C", "--cpu", metavar="LIST", help="count everything on these CPUs, such as 0,2-3")
    add("-p", "--pid", action="append", default=[], metavar="LIST", help="count these running processes")
    add("-t", "--tid", action="append", default=[], metavar="LIST", help="count these running threads")
    add("-i", "--no-inherit", action=flag, help="leave out new threads and children")
    add("-A", "--no-aggr", action=flag, help="a row for each CPU")
    add("--per-thread", action=flag, help="a row for each thread of -p or -t")
    add("--no-merge", action=flag, help="a row for each PMU of an event that is on several")
    add("-r", "--repeat", type=int, metavar="N", help="run the command N times; show the mean and its spread")
    add("-I", "--interval-print", type=int, metavar="MS", help="print each interval's counts")
    add("--interval-count", type=int, metavar="N", help="stop after N intervals")
    add("--timeout", type=int, metavar="MS", help="stop after this long")
    add("-x", "--field-separator", metavar="SEP", help="print perf's columns, separated by SEP")
    add("-j", "--json-output", "--json", action=flag, help="print a line of JSON for each row")
    add("-B", "--big-num", action=flag, default=True, help="group digits as the locale does (the default)")
    add("--no-big-num", action="store_false", dest="big_num", help="never group digits")
    add("-o", "--output", metavar="FILE", help="print to a file")
    add("--append", action=flag, help="add to that file")
    event_tables.add_option(parser)
    parser.add_command()
    return parser


def run(args: Namespace) -> int:
    _check(args)
    return _Stat(args).run()


def _check(args: Namespace) -> None:
    for name in ("repeat", "interval_print", "interval_count", "timeout"):
        value = getattr(args, name)
        if value is not None and not 1 <= value <= _LARGEST:
            raise Error(f"--{name.replace('_', '-')} must be between 1 and {_LARGEST}")
    cpus, tasks = args.all_cpus or args.cpu is not None, args.pid or args.tid
    for wrong, message in (
        (not (args.command or cpus or tasks), "nothing to count: give a command, or -p, -t, -a or -C"),
        (cpus and tasks, "-a and -C count CPUs, and -p and -t count threads: choose one kind"),
        (args.no_aggr and not cpus, "-A gives a row for each CPU, so it needs -a or -C"),
        (args.per_thread and not tasks, "--per-thread needs -p or -t"),
        (args.repeat and not args.command, "-r needs a command to repeat"),
        ((args.repeat or 1) > 1 and args.interval_print, "-r and -I cannot be combined: choose one"),
        (args.interval_count and not args.interval_print, "--interval-count needs -I"),
        (args.field_separator == "", "-x needs a separator, as in -x,"),
        (args.field_separator and args.json_output, "-x and -j are two layouts: choose one"),
    ):
        if wrong:
            raise Error(message)


def _events(args: Namespace, on_cpus: bool) -> list[Event]:
    specs = args.event
    if not (specs or args.metrics or args.topdown):
        specs = [f"{'cpu' if on_cpus else 'task'}-clock,{_DEFAULT}"]
    events: list[Event] = []
    for spec in [*specs, *_DETAILED[: args.detailed]]:
        first, origin = len(events), max((event.origin + 1 for event in events), default=0)
        for event in kinds.bind_members(_resolved(spec)):
            event.leader += first
            event.origin += origin
            events.append(event)
    for message in dict.fromkeys(message for event in events for message in event.warnings):
        warn(message)
    return for_counting(events)


def _resolved(spec: str) -> list[Event]:
    try:
        return resolve(spec)
    except Error as error:
        from pmutrace.metrics.mistakes import is_metric

        if name := next(filter(is_metric, map(str.strip, spec.split(","))), ""):
            raise Error(f"{error}\n  {name!r} names a metric or a group of them: use -M") from None
        raise


def _layout(args: Namespace) -> layouts.Layout:
    if args.json_output:
        return layouts.Json()
    if args.field_separator:
        return layouts.Separated(args.field_separator.replace("\\t", "\t"))
    import _locale

    try:
        before = _locale.setlocale(_locale.LC_NUMERIC)
        _locale.setlocale(_locale.LC_NUMERIC, "")
        conventions = _locale.localeconv()
        _locale.setlocale(_locale.LC_NUMERIC, before)
    except _locale.Error:  # type: ignore[attr-defined]
        return layouts.Table("")
    # Fractions always take a point here, so a point cannot also group digits.
    return layouts.Table(str(conventions["thousands_sep"]).replace(".", " ") if args.big_num else "")


class _Stat:
    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._pids = targets.ids(args.pid) if args.pid else []
        self._tids = targets.ids(args.tid) if args.tid else []
        self._cpus = targets.cpus(args.cpu) if args.all_cpus or args.cpu is not None else []
        self._follows_command = not (self._cpus or self._pids or self._tids)
        self._events = _events(args, bool(self._cpus))
        self._schedule = None
        if args.metrics or args.topdown:
            from pmutrace.cli import stat_metrics

            cpus = [] if args.no_aggr else [target.cpu for target in self._cpus]
            self._schedule = stat_metrics.schedule(args.metrics, args.topdown, cpus, self._events)
        self._layout = _layout(args)
        if sys.stderr is None and args.output in (None, "-"):
            args.output = os.devnull  # Standard error is closed.
        self._output: IO[str] | None = None if args.output not in (None, "-") else sys.stderr
        program = launch.find_program(args.command[0]) if args.command else ""
        self._detached = why_detached(program) if self._follows_command else ""
        self._runs: list[list[rows.Row]] = []
        self._times: list[rows.Times] = []

    def run(self) -> int:
        status = 0
        try:
            for _ in range(self._args.repeat or 1):
                watch = self._run_once()
                status = watch.status or status
                if watch.signal:
                    break
        except KeyboardInterrupt:
            status = 128 + _signal.SIGINT  # Between two runs.
        if self._runs:
            result = rows.average(self._runs) if (self._args.repeat or 1) > 1 else self._runs[0]
            rows.add_ratios(result, sum(times.duration_time for times in self._times) / len(self._times))
            self._print(self._layout.summary(result, self._subject(), self._times, self._metrics(result)))
        if self._output and self._output is not sys.stderr:
            self._output.close()
        return status

    def _run_once(self) -> Watch:
        command = launch.Command(self._args.command) if self._args.command else None
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        counters = None
        try:
            with Watch(command, self._pids, self._tids) as watch:
                # After the fork, so that the command keeps its own limit.
                resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
                counters = self._open(command)
                self._open_output()
                counters.start()
                started = time.monotonic_ns()
                if command:
                    command.open_gate()
                try:
                    self._count(counters, watch, command, started)
                finally:
                    outlasted = command and watch.status is None
                    watch.end_command()
                if outlasted:
                    watch.status = 128 + watch.signal if watch.signal else 0
            return watch
        finally:
            if counters:
                counters.close()
            if command:
                command.abandon()
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    def _open(self, command: launch.Command | None) -> CounterSet:
        if command and self._follows_command:
            places = [targets.Target(command.pid, -1, self._args.command[0])]
        else:
            places = self._cpus or targets.threads(self._pids, self._tids)
        counters = CounterSet(
            self._events,
            places,
            inherit=not self._args.no_inherit,
            from_exec=self._follows_command,
            per_thread=self._args.per_thread,
        )
        denial = None if self._follows_command else counters.refusal_of_all()
        if denial and denial.problem:
            raise Error(f"cannot count {denial.event.label!r}: {denial.problem[1]}")
        return counters

    def _open_output(self) -> None:
        if self._output is None:
            mode = "a" if self._args.append else "w"
            self._output = open(self._args.output, mode, encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
            if not self._args.json_output:
                self._print(f"# started on {time.ctime()}\n\n")

    def _count(
        self, counters: CounterSet, watch: Watch, command: launch.Command | None, started: int
    ) -> None:
        args = self._args
        period = (args.interval_print or 0) * 10**6
        end = started + args.timeout * 10**6 if args.timeout else None
        last, intervals, over = started, 0, False
        while not over:
            # Ticks keep to their grid, and one that was missed is not made up for.
            tick = last + period - (last - started) % period if period else None
            over = watch.wait(min(filter(None, (tick, end)), default=None), counters.drains())
            now = time.monotonic_ns()
            samples = counters.read()
            if command and watch.status is not None:
                command.check_exec()
            times = rows.Times(now - last)
            last, intervals = now, intervals + 1
            over = over or intervals == args.interval_count or (end is not None and now >= end)
            if period:
                result = self._rows(samples, times)
                rows.add_ratios(result, times.duration_time)
                self._print(self._layout.interval(result, now - started, self._metrics(result)))
            else:
                if command and self._follows_command and watch.status is not None:
                    times.user_time = round(command.usage.ru_utime * 1e9)
                    times.system_time = round(command.usage.ru_stime * 1e9)
                self._runs.append(self._rows(samples, times))
                self._times.append(times)

    def _rows(self, samples: Samples, times: rows.Times) -> list[rows.Row]:
        if self._detached:
            for (_, target), sample in samples.items():
                if target.tid >= 0 and not sample.problem:
                    sample.problem = kinds.DENIED, self._detached
        scope = "cpus" if self._cpus else "threads"
        per_target = self._args.no_aggr or self._args.per_thread
        return rows.build(
            self._events, samples, times, scope, per_target=per_target, per_pmu=self._args.no_merge
        )

    def _metrics(self, result: list[rows.Row]) -> list[rows.MetricRow]:
        if self._schedule is None:
            return []
        from pmutrace.cli import stat_metrics

        return stat_metrics.rows_of(self._schedule, result)

    def _subject(self) -> str:
        if self._cpus:
            return "'system wide'" if self._args.cpu is None else f"'CPU(s) {self._args.cpu.strip()}'"
        if self._follows_command:
            return f"'{' '.join(self._args.command)}'"
        kinds_of_id = (("process", self._pids), ("thread", self._tids))
        return " and ".join(f"{kind} id '{','.join(map(str, ids))}'" for kind, ids in kinds_of_id if ids)

    def _print(self, text: str) -> None:
        assert self._output
        self._output.write(text)
        self._output.flush()
