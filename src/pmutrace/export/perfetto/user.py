"""Draw events whose counters are per thread: spans, calls, tasks and tracepoints."""

from __future__ import annotations

import os

from pmutrace.analysis import plan as actions
from pmutrace.export.perfetto.packets import encodable
from pmutrace.export.perfetto.part import Drawing
from pmutrace.export.perfetto.slices import Lane, Meter, OwnMeter
from pmutrace.export.perfetto.tracks import Graphs, is_id
from pmutrace.trace import vocabulary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace._native.decode import Event
    from pmutrace.analysis.lttng_symbols import Functions
    from pmutrace.analysis.plan import Plan
    from pmutrace.export.perfetto.part import Fields
    from pmutrace.export.perfetto.slices import Counts, Slice
    from pmutrace.export.perfetto.tracks import Host
    from pmutrace.trace.catalog import Part

_CALLS, _SPANS, _STEPS, _COLLECTIONS = "calls", "spans", "asyncio", "garbage collection"
_LINKS = (actions.SPAWN, actions.JOB_BEGIN, actions.JOB_END, actions.WAIT_BEGIN, actions.WAIT_END)


class _Strand:
    """A thread or an asyncio task."""

    def __init__(self, name: str, parent: int, meter: Meter, track: int | None = None) -> None:
        self.name, self.parent, self.track = name, parent, track
        self.meter = meter
        self.lanes: dict[str, Lane] = {}
        self.open_spans = 0


class _Thread:
    def __init__(self, own: _Strand, process: int, graphs: Graphs, first: int) -> None:
        self.own = self.current = own
        self.process, self.graphs, self.first = process, graphs, first
        self.step: Slice | None = None  # of the task that it runs


class UserDrawing(Drawing):
    def __init__(self, host: Host, part: Part, plan: Plan, functions: Functions) -> None:
        super().__init__(host, part, plan)
        self._functions = functions
        self._names: dict[tuple[int, int], tuple[str, int, int]] = {}
        pid = part.env.get("vpid", part.env.get("pid"))
        self._pid = pid if isinstance(pid, int) and is_id(pid) else None
        self._procname = str(part.env.get("procname", ""))
        self._threads: dict[tuple[int | None, int], _Thread] = {}
        self._tasks: dict[tuple[int, int], _Strand] = {}
        self._spans: dict[tuple[int, int], tuple[Slice, _Strand, _Thread]] = {}
        # A span stays open while its coroutine's call is left at an await, so they cannot share a track.
        has_spans = any(step.action == actions.SPAN_BEGIN for step in plan.steps)
        self._main_lane = _SPANS if has_spans else _CALLS

    def add(self, event: Event, time: int, fields: Fields) -> None:
        if self.follows_gap(event):
            self._abandon_calls()
        pid, tid = fields.pid(event), fields.tid(event)
        if tid is None and event.name in (vocabulary.GC_BEGIN, vocabulary.GC_END):
            tid = event.get("tid")
        thread = self._threads.get((pid, tid)) or self._new_thread(pid, tid, fields.comm(event), time)
        if thread is None:
            return self.mark(self.host.group("events", self._process(pid)), event, time, fields)
        now = fields.readings(event)
        thread.graphs.add(time, now)
        strand, action = thread.current, fields.action
        if action in (actions.CALL, actions.RESUME):
            arguments = fields.arguments(event)
            if action == actions.RESUME:
                arguments.append(("resumed", 1))
            self.open(self._lane(strand, _CALLS), fields.name(event), time, arguments, strand.meter, now)
        elif action in (actions.RETURN, actions.YIELD):
            if (lane := strand.lanes.get(_CALLS)) and lane.stack:
                self.close(lane.stack[-1], time, now)
        elif action == actions.ENTER:
            lane, name = self._lane(strand, _CALLS), self._function(event, fields)
            self.open(lane, name, time, fields.arguments(event), strand.meter, now)
        elif action == actions.LEAVE:
            self.leave(self._lane(strand, _CALLS), self._function(event, fields), time, [], now)
        elif action == actions.SPAN_BEGIN:
            self._end_span(thread, fields.id(event), time, None)
            lane = self._lane(strand, _SPANS)
            span = self.open(lane, fields.name(event), time, fields.arguments(event), strand.meter, now)
            self._spans[thread.process, fields.id(event)] = span, strand, thread
            strand.open_spans += 1
        elif action == actions.SPAN_END:
            if fields.has_late and (found := self._spans.get((thread.process, fields.id(event)))):
                late = {name: value for name, value in fields.arguments(event) if name in event.fields}
                found[0].arguments[:] = (dict(found[0].arguments) | late).items()
            self._end_span(thread, fields.id(event), time, now)
        elif action == actions.TASK_SWITCH:
            self._switch(thread, fields.id(event), str(event.get("task_name", "")), time, now)
        elif event.name == vocabulary.GC_BEGIN:
            self.open(self._lane(thread.own, _COLLECTIONS), "gc", time, [], thread.own.meter, now)
        elif event.name == vocabulary.GC_END and (lane := thread.own.lanes.get(_COLLECTIONS)) and lane.stack:
            lane.stack[-1].arguments += fields.arguments(event)
            self.close(lane.stack[-1], time, now)
        elif action not in _LINKS:
            self.mark(self._lane(strand, self._main_lane).track, event, time, fields)
        return None

    def finish(self) -> None:
        self._abandon_calls()
        for span, _, thread in reversed(self._spans.values()):
            self.close(span, thread.graphs.time, None)
        for thread in self._threads.values():
            thread.graphs.finish()
            self.host.claim(thread.own.track, thread.first, thread.graphs.time)

    def _function(self, event: Event, fields: Fields) -> str:
        if (address := fields.address(event)) is None:
            return ""
        key, time = (fields.pid(event) or -1, address), event.timestamp or 0
        if not (known := self._names.get(key)) or not known[1] <= time < known[2]:
            known = self._names[key] = self._functions.lookup(*key, time)
        return known[0]

    def _process(self, pid: int | None) -> int | None:
        pid = pid if is_id(pid) else self._pid
        return None if pid is None else self.host.process(self.host.outer_ids.get(pid, pid), self._procname)

    def _new_thread(self, pid: int | None, tid: int, name: str | None, time: int) -> _Thread | None:
        if not is_id(tid):
            return None
        host, inner = self.host, pid if is_id(pid) else self._pid
        process = self._process(pid)
        name = name or self._procname
        track = host.thread(inner and host.outer_ids.get(inner, inner), host.outer_ids.get(tid, tid), name)
        if host.is_claimed(track, time):
            track = self.packets.track(parent_uuid=track, name=encodable(os.path.basename(self.part.folder)))
        own = _Strand(name, track, OwnMeter(len(self.counters)), track)
        graphs = Graphs(self.packets, track, self.counters)
        return self._threads.setdefault((pid, tid), _Thread(own, process or track, graphs, time))

    def _lane(self, strand: _Strand, kind: str) -> Lane:
        if lane := strand.lanes.get(kind):
            return lane
        if strand.track is None:
            strand.track = self.packets.track(parent_uuid=strand.parent, name=encodable(strand.name))
        is_main = kind == self._main_lane
        track = strand.track if is_main else self.packets.track(parent_uuid=strand.track, name=kind)
        return strand.lanes.setdefault(kind, Lane(self.packets, track, kind))

    def _end_span(self, thread: _Thread, span_id: int, time: int, now: Counts | None) -> None:
        if found := self._spans.pop((thread.process, span_id), None):
            span, strand, beginner = found
            strand.open_spans -= 1
            # Another thread's readings say nothing of the thread that the span ran in.
            is_elsewhere = beginner is not thread and strand in (beginner.own, beginner.current)
            self.close(span, time, None if is_elsewhere else now)

    def _switch(self, thread: _Thread, task_id: int, name: str, time: int, now: Counts) -> None:
        if thread.current is not thread.own:
            thread.current.meter.pause(now)
            thread.current = thread.own
        if thread.step:
            self.close(thread.step, time, now)
            thread.step = None
        if not task_id:
            return
        name = name or f"task {task_id:#x}"
        task = self._tasks.get((thread.process, task_id))
        # An id is an address, which a later task may have again.
        if task is None or (task.name != name and not task.open_spans):
            if task:
                self._abandon(task, time)
            task = _Strand(name, thread.process, Meter(len(self.counters)))
            self._tasks[thread.process, task_id] = task
        task.meter.resume(now)
        thread.current = task
        thread.step = self.open(self._lane(thread.own, _STEPS), name, time, [], thread.own.meter, now)

    def _abandon_calls(self) -> None:
        """A return does not say whose it is, so none after a gap can be trusted to end an earlier call."""
        for thread in self._threads.values():
            self._abandon(thread.current, thread.graphs.time)
            self._abandon(thread.own, thread.graphs.time)
            thread.step = None
        for task in self._tasks.values():
            self._abandon(task, 0)

    def _abandon(self, strand: _Strand, time: int) -> None:
        for kind, lane in strand.lanes.items():
            while kind != _SPANS and lane.stack:
                self.close(lane.stack[-1], time, None)
