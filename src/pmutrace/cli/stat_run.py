"""The runs of one `pmutrace stat`, from opening the counters to printing the counts."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import resource
import sys
import time

from pmutrace.cli import warn
from pmutrace.cli.stat_events import Selection
from pmutrace.counting import kinds, layouts, rows, targets
from pmutrace.counting.counterset import CounterSet, add_up
from pmutrace.counting.detaching import mark_uncounted_time, why_detached
from pmutrace.counting.readings import IDLE
from pmutrace.counting.watch import Watch
from pmutrace.errors import Error
from pmutrace.system import launch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from typing import IO

    from pmutrace.counting.counterset import Samples
    from pmutrace.counting.hotplug import Hotplug

_CLEAR_SCREEN = "\033[H\033[2J"


def _layout(args: Namespace) -> layouts.Layout:
    if args.json_output:
        return layouts.Json()
    if args.field_separator:
        return layouts.Separated(
            args.field_separator.replace("\\t", "\t"),
            bool(args.summary and args.interval_print and not args.no_csv_summary),
        )
    import _locale

    try:
        before = _locale.setlocale(_locale.LC_NUMERIC)
        _locale.setlocale(_locale.LC_NUMERIC, "")
        conventions = _locale.localeconv()
        _locale.setlocale(_locale.LC_NUMERIC, before)
    except _locale.Error:  # type: ignore[attr-defined]
        return layouts.Table("", args.table)
    # The decimal separator is always a point here, so a point cannot also group digits.
    return layouts.Table(
        str(conventions["thousands_sep"]).replace(".", " ") if args.big_num else "", args.table
    )


def _open_descriptor(fd: int, append: bool) -> IO[str]:
    try:
        os.write(fd, b"")
    except OSError:
        raise Error(f"--log-fd: descriptor {fd} is not open for writing") from None
    return open(fd, "a" if append else "w", encoding="utf-8", errors="backslashreplace", closefd=False)


def _run_hook(option: str, line: str | None) -> str:
    """Run a shell command, if there is one. Returns how it failed, or ""."""
    if not line:
        return ""
    command = launch.Command(["/bin/sh", "-c", line])
    command.release()
    status = command.wait()
    return f"the command of {option} ended with status {status}: {line}" if status else ""


class Stat:
    """One invocation of `stat`, which has several runs with -r."""

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._pids = targets.ids(args.pid) if args.pid else []
        self._tids = targets.ids(args.tid) if args.tid else []
        self._cpus = targets.cpus(args.cpu) if args.all_cpus or args.cpu is not None else []
        self._follows_command = not (self._cpus or self._pids or self._tids)
        self._selection = Selection(args, [] if args.per_thread else [target.cpu for target in self._cpus])
        self._places = None
        if args.per:
            from pmutrace.counting.places import Places

            self._places = Places(self._cpus, args.per, args.percore_show_thread, args.cache_level)
        self._control = None
        if args.control is not None:
            from pmutrace.counting.control_pipe import ControlPipe

            self._control = ControlPipe(args.control)
        self._layout = _layout(args)
        self._layout.metric_only = args.metric_only
        if args.quiet or (sys.stderr is None and args.output in (None, "-")):
            args.output = os.devnull
        self._output: IO[str] | None = None if args.output not in (None, "-") else sys.stderr
        if args.log_fd is not None and not args.quiet:
            self._output = _open_descriptor(args.log_fd, args.append)
        if args.verbose > 1:
            for event in self._selection.events:
                print(repr(event), file=sys.stderr)
        program = launch.find_program(args.command[0]) if args.command else ""
        self._detached = why_detached(program) if self._follows_command else ""
        self._hotplug: Hotplug | None = None
        self._warned_of_cpus = ""
        self._runs: list[list[rows.Row]] = []
        self._times: list[rows.Times] = []

    def run(self) -> int:
        args, status, done = self._args, 0, 0
        try:
            while args.repeat == 0 or done < (args.repeat or 1):
                if failure := _run_hook("--pre", args.pre):
                    self._summarize()
                    raise Error(failure)
                if args.sync:
                    os.sync()
                watch = self._run_once()
                status, done = watch.status or status, done + 1
                if args.repeat == 0:
                    self._summarize()
                if failure := _run_hook("--post", args.post):
                    self._summarize()
                    raise Error(failure)
                if watch.signal:
                    break
        except KeyboardInterrupt:
            status = 128 + _signal.SIGINT  # Ctrl-C came between two runs.
        self._summarize()
        if self._output and self._output is not sys.stderr:
            self._output.close()
        return status

    def _summarize(self) -> None:
        if not self._runs:
            return
        result = rows.average(self._runs) if (self._args.repeat or 1) > 1 else self._runs[0]
        rows.add_ratios(result, sum(times.duration_time for times in self._times) / len(self._times))
        shown, metrics = self._shown(result)
        self._print(self._layout.summary(shown, self._subject(), self._times, metrics))
        if self._args.metric_only and not (metrics or any(map(layouts.is_metric, result))):
            warn("--metric-only has nothing to print: name metrics with -M")
        self._runs, self._times = [], []

    def _run_once(self) -> Watch:
        command = launch.Command(self._args.command) if self._args.command else None
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        counters = None
        try:
            with Watch(command, self._pids, self._tids) as watch:
                # Raise the limit after the fork, so that the command keeps the original one.
                resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
                counters = opened = self._open(command)
                self._open_output()
                if self._args.delay:
                    self._say("Events disabled")
                counters.start(on=not self._args.delay)
                started = time.monotonic_ns()
                if command:
                    command.open_gate()
                try:
                    if self._control:
                        with self._control.listening(lambda on: self._set_enabled(opened, on)):
                            self._count(counters, watch, command, started)
                    else:
                        self._count(counters, watch, command, started)
                finally:
                    is_still_running = command and watch.status is None
                    watch.end_command()
                if is_still_running:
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
        elif self._cpus and self._args.per_thread:
            places = targets.all_threads()
        else:
            places = self._cpus or targets.threads(self._pids, self._tids)
        if self._cpus and not self._args.per_thread:
            from pmutrace.counting.hotplug import Hotplug

            self._hotplug = Hotplug(target.cpu for target in self._cpus)
        counters = CounterSet(
            self._selection.events,
            places,
            inherit=not self._args.no_inherit,
            from_exec=self._follows_command and not self._args.delay,
            per_thread=self._args.per_thread,
            filters=self._selection.filters,
            cgroups=self._selection.cgroups,
        )
        denial = None if self._follows_command else counters.refusal_of_all()
        if denial and denial.problem:
            raise Error(f"cannot count {denial.event.label!r}: {denial.problem[1]}")
        return counters

    def _set_enabled(self, counters: CounterSet, on: bool) -> None:
        counters.set_enabled(on)
        self._say("Events enabled" if on else "Events disabled")

    def _say(self, text: str) -> None:
        if not self._args.quiet:
            print(text, file=sys.stderr)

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
        if args.delay > 0 and not watch.wait(started + args.delay * 10**6, counters.drains()):
            self._set_enabled(counters, True)
            started = time.monotonic_ns()
        total: Samples = {}
        period = (args.interval_print or 0) * 10**6
        end = started + args.timeout * 10**6 if args.timeout else None
        last, intervals, over = started, 0, False
        while not over:
            # Each interval ends at a multiple of the period. If one end was missed, wait for the next.
            tick = last + period - (last - started) % period if period else None
            over = bool(watch.signal) or watch.wait(
                min(filter(None, (tick, end)), default=None), counters.drains()
            )
            now = time.monotonic_ns()
            samples = counters.read()
            self._mark_missing_cpus(samples)
            if command and watch.status is not None:
                command.check_exec()
                if self._follows_command and not (args.no_inherit or args.delay or self._control):
                    mark_uncounted_time(samples, total, round(command.usage.ru_utime * 1e9))
            times = rows.Times(now - last)
            last, intervals = now, intervals + 1
            over = over or intervals == args.interval_count or (end is not None and now >= end)
            if period:
                self._print_interval(self._rows(samples, times), times, now - started)
            add_up(total, samples)
        if args.summary or not period:
            times = rows.Times(last - started)
            if command and self._follows_command and watch.status is not None:
                times.user_time = round(command.usage.ru_utime * 1e9)
                times.system_time = round(command.usage.ru_stime * 1e9)
            self._runs.append(self._rows(total, times))
            self._times.append(times)

    def _mark_missing_cpus(self, samples: Samples) -> None:
        """Mark the samples that are short because a CPU went offline or came online."""
        if not self._hotplug:
            return
        from pmutrace.counting.hotplug import describe

        self._hotplug.update()
        went_offline = self._hotplug.went_offline
        came_online = self._hotplug.came_online if self._args.cpu is None else set()
        if came_online and self._args.per == "cpu":
            # The rows of the other CPUs are complete, so no row can carry this note.
            text, came_online = describe(set(), came_online), set()
            if text != self._warned_of_cpus:
                self._warned_of_cpus = text
                warn(f"{text}, and has no row")
        cause = describe(went_offline, came_online)
        for (_, target), sample in samples.items():
            if came_online or target.cpu in went_offline:
                sample.left_out = cause

    def _print_interval(self, result: list[rows.Row], times: rows.Times, at: int) -> None:
        if self._args.interval_clear:
            self._print(_CLEAR_SCREEN)
            self._layout.forget_heading()
        rows.add_ratios(result, times.duration_time)
        shown, metrics = self._shown(result)
        self._print(self._layout.interval(shown, at, metrics))

    def _rows(self, samples: Samples, times: rows.Times) -> list[rows.Row]:
        args, cgroups = self._args, self._selection.cgroups
        if self._detached:
            for (_, target), sample in samples.items():
                if target.tid >= 0 and not sample.problem:
                    sample.problem = kinds.DENIED, self._detached
        result = rows.build(
            self._selection.events,
            samples,
            times,
            "cpus" if self._cpus and not args.per_thread else "threads",
            per_target=bool(args.per or args.per_thread),
            per_pmu=args.no_merge,
            summed=self._places,
        )
        if cgroups:
            for row in result:
                row.cgroup = cgroups.get(row.event.origin, "")
        if args.no_scale:
            rows.unscale(result)
        for row in result:
            if args.verbose and row.reading.raw is not None:
                self._print(f"{row.name}: {row.reading.raw} {row.reading.enabled} {row.reading.running}\n")
        return result

    def _shown(self, result: list[rows.Row]) -> tuple[list[rows.Row], list[rows.MetricRow]]:
        """The rows to print, and their metrics."""
        metrics = []
        for cgroup, schedule in self._selection.schedules:
            from pmutrace.cli import stat_metrics

            metrics += stat_metrics.rows_of(schedule, result, cgroup if self._selection.cgroups else None)
        if self._cpus and self._args.per_thread:
            # Of all the machine's threads, perf shows those that counted something, the largest first.
            result = [row for row in result if row.reading.value != 0 and row.reading.note != IDLE]
            result.sort(key=lambda row: (row.event.origin, -(row.reading.value or 0)))
            busy = {row.target for row in result}
            metrics = [row for row in metrics if row.target in busy]
        if self._args.metric_only and not isinstance(self._layout, layouts.Table):
            # The -x and -j layouts of --metric-only have no field for a status.
            for note in {row.reading.note for row in result if row.reading.status == kinds.ESTIMATED}:
                warn(f"metrics are estimated: {note}")
        return result, metrics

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
