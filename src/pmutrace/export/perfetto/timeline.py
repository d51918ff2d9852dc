"""Put traces on one Perfetto timeline."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from pmutrace._native.perfetto import draw
from pmutrace.analysis.plan import DESCRIBE, FORK
from pmutrace.analysis.stacks import Stacks
from pmutrace.analysis.window import Window
from pmutrace.export.perfetto.callbacks import Callbacks
from pmutrace.export.perfetto.classes import describe
from pmutrace.export.perfetto.packets import Packets, encodable
from pmutrace.export.perfetto.source import Source
from pmutrace.export.perfetto.tracks import SCHEDULING, Host, is_id
from pmutrace.trace.catalog import EventClass
from pmutrace.trace.reader import Reader

_WHOLE_TRACE = Window()
_EARLIEST = -(2**63)
# pmutrace and LTTng record the kernel's priority minus 100. perf records it unchanged.
_PRIORITY_OFFSET = 100


class Timeline:
    """Writes each trace that is added. `progress` is told how many bytes of all of them are done."""

    def __init__(self, file: BinaryIO, progress: Callable[[int], object]) -> None:
        self._file, self._progress = file, progress
        self._hosts: dict[str, Host] = {}
        self._bytes_done = 0
        self.events = self.timeless = 0

    def add(self, trace: Reader, window: Window = _WHOLE_TRACE) -> None:
        classes: dict[int, list[EventClass]] = {}
        streams: dict[int, list[int]] = {}
        for class_ in trace.classes:
            classes.setdefault(class_.part, []).append(class_)
        for index, stream in enumerate(trace.streams):
            streams.setdefault(stream.part, []).append(index)
        sources = [Source(trace, classes[part], streams[part]) for part in classes if part in streams]
        # A thread's process must be known before the thread is drawn, and few of the kernel's events name it.
        for source in sources:
            self._describe_threads(source)
        for source in sorted(sources, key=lambda source: (source.plan.is_per_cpu, source.begin)):
            self._draw(source, window)
        self._draw_losses(trace, window)
        for host in self._hosts.values():
            host.finish()

    def _draw_losses(self, trace: Reader, window: Window) -> None:
        part_of = {file: trace.parts[stream.part] for stream in trace.streams for file in stream.files}
        for loss in trace.losses:
            host = self._host(part_of[loss.path].env)
            time = loss.end or loss.begin
            if time is not None and time >= 0 and window.touches(loss.begin, loss.end):
                arguments: dict[str, int | str] = {"events": loss.events, "packets": loss.packets}
                arguments["stream"] = encodable(loss.path)
                if loss.begin is not None:
                    arguments["within the last ns"] = time - loss.begin
                host.packets.instant(host.group("lost events"), time, "lost", arguments)

    def _host(self, env: dict[str, str | int]) -> Host:
        name = str(env.get("hostname", ""))
        if name not in self._hosts:
            self._hosts[name] = Host(Packets(self._file, len(self._hosts)))
        return self._hosts[name]

    def _describe_threads(self, source: Source) -> None:
        if not source.plan.is_per_cpu:
            return
        host, trace = self._host(source.part.env), source.trace
        if release := source.part.env.get("kernel_release"):
            # What sched_switch's prev_state means depends on the kernel's version.
            system = host.packets.packet().system_info.utsname
            system.sysname, system.release = "Linux", encodable(str(release))
        steps = {class_.index_: step for class_, step in zip(source.classes, source.plan.steps, strict=True)}
        wanted = [index for index, step in steps.items() if step.action in (DESCRIBE, FORK)]
        for event in trace.cursor(wanted, streams=source.streams) if wanted else ():
            is_fork = steps[event._class_index].action == FORK
            keys = ("child_pid", "child_tid", "child_comm") if is_fork else ("pid", "tid", "name")
            pid, tid, name = (event[key] for key in keys)
            if is_id(pid) and is_id(tid) and tid:
                host.describe(pid, tid, name)
                if not is_fork and source.plan.follows_tasks and (inner := event.fields.get("vtid")):
                    host.outer_ids[inner] = tid

    def _draw(self, source: Source, window: Window) -> None:
        host, plan, trace = self._host(source.part.env), source.plan, source.trace
        packets, stacks = host.packets, Stacks(trace)
        begin = _EARLIEST if window.begin is None else window.begin
        cursor = trace.cursor(end=window.end, streams=sorted({*source.streams} - {*source.clockless}))
        events, timeless, packets.last_odd_track, packets.last_odd_name = draw(
            partial(
                source.fold, cursor, begin, lambda _: self._progress(self._bytes_done + cursor.bytes_read)
            ),
            Callbacks(host, source, stacks),
            classes=tuple(
                describe(class_, step, stacks.slots[class_.index_], packets)
                for class_, step in zip(source.classes, source.steps, strict=True)
            ),
            first_class=source.classes[0].index_,
            counter_keys=tuple(packets.argument_name(counter.field) for counter in plan.counters),
            keys=tuple(map(packets.argument_name, ("inexact", "resumed", "tid"))),
            numbers=(packets.machine, packets.last_odd_track, packets.last_odd_name),
            begin=begin,
            is_per_cpu=plan.is_per_cpu,
            has_switches=plan.has_switches,
            follows_tasks=plan.follows_tasks,
            priority_offset=0 if source.part.env.get("tracer_name") == "perf" else _PRIORITY_OFFSET,
            drawn_periods=tuple(host.drawn_periods.get(SCHEDULING, ())),
            first_tids=tuple(source.first_tids().items()),
        )
        trace.finish(cursor)
        self._bytes_done += cursor.bytes_read
        self.events += events
        self.timeless += timeless
        if source.clockless:
            rest = trace.cursor(streams=source.clockless)
            count = sum(1 for _ in rest)
            trace.finish(rest)
            self.events += count
            self.timeless += count
