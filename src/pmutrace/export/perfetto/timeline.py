"""Put traces on one Perfetto timeline."""

from __future__ import annotations

import itertools

from pmutrace.analysis.lttng_symbols import Functions
from pmutrace.analysis.plan import DESCRIBE, ENTER, FORK, SWITCH, TASK_SWITCH, Plan
from pmutrace.analysis.stacks import Stacks
from pmutrace.analysis.window import Window
from pmutrace.export.perfetto.kernel import KernelDrawing
from pmutrace.export.perfetto.packets import Packets, encodable
from pmutrace.export.perfetto.part import Fields
from pmutrace.export.perfetto.tracks import Host, is_id
from pmutrace.export.perfetto.user import UserDrawing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO

    from pmutrace._native.decode import Event
    from pmutrace.trace.catalog import EventClass
    from pmutrace.trace.reader import Reader

_BATCH_EVENTS = 4096
_WHOLE = Window()


class _Source:
    """One CTF trace among those of a folder."""

    def __init__(self, trace: Reader, classes: list[EventClass], streams: list[int]) -> None:
        self.trace, self.classes, self.streams = trace, classes, streams
        self.part = trace.parts[classes[0].part]
        self.plan = Plan(self.part, classes, "name")
        first = next(trace.cursor(streams=streams), None)
        self.begin = (first.timestamp or 0) if first is not None else 0

    def first_tids(self, begin: int | None) -> dict[int, int]:
        """A probe's event need not say its thread, which the CPU's first switch then does."""
        actions = {each.index_: step.action for each, step in zip(self.classes, self.plan.steps, strict=True)}
        switches = [index for index, action in actions.items() if action == SWITCH]
        found = {}
        for stream in self.streams if switches and ENTER in actions.values() else ():
            if (
                event := next(self.trace.cursor(switches, begin, streams=[stream]), None)
            ) is not None and not event._gaps:
                found[event._stream_index] = event["prev_tid"]
        return found

    def running_tasks(self, time: int) -> list[Event]:
        """Each thread's last change of task before a time. Without it, a span would take in other tasks."""
        steps = zip(self.classes, self.plan.steps, strict=True)
        switches = [class_.index_ for class_, step in steps if step.action == TASK_SWITCH]
        events = self.trace.cursor(switches, end=time - 1, streams=self.streams) if switches else ()
        return list({event["tid"]: event for event in events}.values())


class Timeline:
    """Writes each trace that is added. `progress` is told how many bytes of all of them are done."""

    def __init__(self, file: BinaryIO, progress: Callable[[int], object]) -> None:
        self._file, self._progress = file, progress
        self._hosts: dict[str, Host] = {}
        self._bytes_done = 0
        self.events = self.timeless = 0

    def add(self, trace: Reader, window: Window = _WHOLE) -> None:
        classes: dict[int, list[EventClass]] = {}
        streams: dict[int, list[int]] = {}
        for class_ in trace.classes:
            classes.setdefault(class_.part, []).append(class_)
        for index, stream in enumerate(trace.streams):
            streams.setdefault(stream.part, []).append(index)
        sources = [_Source(trace, classes[part], streams[part]) for part in classes if part in streams]
        # A thread must have its process before it is drawn, which the kernel's events seldom say.
        for source in sources:
            self._describe_threads(source)
        for source in sorted(sources, key=lambda source: (source.plan.is_per_cpu, source.begin)):
            self._draw(source, window)
        part_of = {file: trace.parts[stream.part] for stream in trace.streams for file in stream.files}
        for loss in trace.losses:
            host = self._host(part_of[loss.path].env)
            if (
                (time := loss.end or loss.begin) is not None
                and time >= 0
                and window.touches(loss.begin, loss.end)
            ):
                facts = {"events": loss.events, "packets": loss.packets, "stream": encodable(loss.path)}
                since = {} if loss.begin is None else {"within the last ns": time - loss.begin}
                host.packets.instant(host.group("lost events"), time, "lost", (facts | since).items())
        for host in self._hosts.values():
            host.finish()

    def _host(self, env: dict[str, str | int]) -> Host:
        name = str(env.get("hostname", ""))
        if name not in self._hosts:
            self._hosts[name] = Host(Packets(self._file, len(self._hosts)))
        return self._hosts[name]

    def _describe_threads(self, source: _Source) -> None:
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

    def _draw(self, source: _Source, window: Window) -> None:
        host, plan = self._host(source.part.env), source.plan
        drawing: KernelDrawing | UserDrawing
        if plan.is_per_cpu:
            drawing = KernelDrawing(
                host, source.part, plan, source.first_tids(window.begin), Stacks(source.trace)
            )
        else:
            drawing = UserDrawing(
                host, source.part, plan, Functions(source.trace, source.classes, source.streams)
            )
        fields = {
            class_.index_: Fields(class_, step, drawing.counters)
            for class_, step in zip(source.classes, plan.steps, strict=True)
        }
        for event in source.running_tasks(window.begin) if window.begin is not None else ():
            drawing.add(event, window.begin or 0, fields[event._class_index])
        cursor = source.trace.cursor(begin=window.begin, end=window.end, streams=source.streams)
        while True:
            count = 0
            for event in itertools.islice(cursor, _BATCH_EVENTS):
                count += 1
                if (time := event.timestamp) is None or time < 0:
                    self.timeless += 1
                else:
                    drawing.add(event, time, fields[event._class_index])
            self.events += count
            host.packets.flush()
            self._progress(self._bytes_done + cursor.bytes_read)
            if count < _BATCH_EVENTS:
                break
        drawing.finish()
        source.trace.finish(cursor)
        self._bytes_done += cursor.bytes_read
