"""Draw events whose counters are per CPU: scheduling, system calls, samples and other tracepoints."""

from __future__ import annotations

from pmutrace.analysis import plan as actions
from pmutrace.export.perfetto.part import Drawing
from pmutrace.export.perfetto.slices import Lane, Meter
from pmutrace.export.perfetto.states import RUNNABLE, SLEEPING, States
from pmutrace.export.perfetto.tracks import Graphs, is_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace._native.decode import Event
    from pmutrace.analysis.plan import Plan
    from pmutrace.analysis.stacks import Stacks
    from pmutrace.export.perfetto.part import Fields
    from pmutrace.export.perfetto.slices import Counts
    from pmutrace.export.perfetto.tracks import Host
    from pmutrace.trace.catalog import Part

_IDLE, _IDLE_NAME = 0, "swapper"
_MAX_CPUS = 4096  # Perfetto refuses more.
# LTTng's priorities are the kernel's less 100.
_PRIORITY_OFFSET, _USUAL_PRIORITY = 100, 20
_SCHEDULING = "scheduling"


class _Cpu:
    def __init__(self, number: int, track: int, graphs: Graphs) -> None:
        self.number, self.track, self.graphs = number, track, graphs
        self.tid: int | None = None  # of the thread that has it
        self.drawn = (_IDLE, _IDLE_NAME)  # the thread that Perfetto was last told of


class _Thread:
    def __init__(self, track: int, meter: Meter) -> None:
        self.track, self.meter = track, meter
        self.lanes: dict[str, Lane] = {}
        self.cpu: _Cpu | None = None  # where its meter runs
        self.last_seen = 0


def _priority(event: Event, field: str) -> int:
    priority = event.get(field)
    is_usable = isinstance(priority, int) and abs(priority) < 2**15
    return _PRIORITY_OFFSET + (priority if is_usable else _USUAL_PRIORITY)


class KernelDrawing(Drawing):
    def __init__(
        self, host: Host, part: Part, plan: Plan, first_tids: dict[int, int], stacks: Stacks
    ) -> None:
        """`first_tids` has the thread that each stream's first switch takes off its CPU."""
        super().__init__(host, part, plan)
        self._first_tids = first_tids
        self._cpus: dict[int | None, _Cpu] = {}
        self._threads: dict[int, _Thread] = {}  # those that made system calls or probed calls
        self._followed: set[int] = set()
        self._states = States(part.env)
        self._first: int | None = None
        self._syscall_doubts = () if plan.has_switches or not self.counters else ("shared-cpu",)
        self._stacks = stacks

    def add(self, event: Event, time: int, fields: Fields) -> None:
        action, tid = fields.action, fields.tid(event)
        if action == actions.DESCRIBE:  # A recorder may write these itself, with no reading behind them.
            return self._followed.add(event["tid"])
        if self._first is None:
            self._first = time
        cpu = self._cpus.get(number := fields.cpu(event)) or self._new_cpu(number)
        if action == actions.SAMPLE:
            if is_id(tid) and is_id(pid := event["pid"]):
                track = self.host.group(f"{event.name} samples", self.host.thread(pid, tid) if tid else None)
                name = None
                if frames := self._stacks.frames(event):
                    name = self._stacks.label(event, frames[0])
                    self.packets.sample(
                        time, max(cpu.number, 0), pid, tid, self.host.callstacks.number(frames)
                    )
                    fields.replace("callchain")
                return self.mark(track, event, time, fields, name)
            return self.mark(cpu.track, event, time, fields)
        if has_stack := bool(self._stacks.slots[event._class_index]):
            fields.replace("callchain", ("stack", self._stack_text))
        is_after_gap = self.follows_gap(event)
        if is_after_gap or (tid is not None and tid != cpu.tid):
            self._lose_sight(cpu, is_after_gap)
        if action == actions.ENTER and tid is None and cpu.tid is None and not event._gaps:
            tid = self._first_tids.get(event._stream_index)
        if is_id(tid):
            cpu.tid = tid
        now = fields.readings(event)
        cpu.graphs.add(time, now)
        has_number = cpu.number >= 0
        if action == actions.SWITCH and has_number and is_id(tid) and is_id(event["next_tid"]):
            if (
                has_stack and tid and self._stacks.frames(event)
            ):  # Perfetto's own record of a switch has no room for a stack.
                pid = fields.pid(event)
                track = self.host.group("switches", self.host.thread(pid if is_id(pid) else None, tid))
                self.mark(track, event, time, fields)
            self._switch(cpu, event, time)
        elif action == actions.WAKE and has_number and self.plan.has_switches and is_id(event["tid"]):
            self._wake(cpu, event, time)
        elif actions.SYSCALL_ENTRY <= action <= actions.SYSCALL_ALONE and cpu.tid:
            self._syscall(cpu, cpu.tid, event, time, fields, now)
        elif action in (actions.ENTER, actions.LEAVE) and cpu.tid:
            self._probe(cpu, cpu.tid, event, time, fields, now)
        else:
            self.mark(cpu.track, event, time, fields)
        return None

    def finish(self) -> None:
        for thread in self._threads.values():
            for lane in thread.lanes.values():
                while lane.stack:
                    self.close(lane.stack[-1], thread.last_seen, None)
        last = max((cpu.graphs.time for cpu in self._cpus.values()), default=0)
        for cpu in self._cpus.values():
            cpu.graphs.finish()
            # Perfetto would have the last thread run on for as long as any other trace does.
            self._draw_idle(cpu, last)
        if self.plan.has_switches and self._first is not None:
            self.host.claim(_SCHEDULING, self._first, last)

    def _stack_text(self, event: Event) -> int:
        return self.host.callstacks.text(self._stacks.frames(event))

    def _new_cpu(self, number: int | None) -> _Cpu:
        name = "kernel" if number is None else f"CPU {number}"
        track = self.host.group(name)
        graphs = Graphs(self.packets, track, [f"{name} {counter}" for counter in self.counters])
        usable = number if number is not None and 0 <= number < _MAX_CPUS else -1
        return self._cpus.setdefault(number, _Cpu(usable, track, graphs))

    def _lose_sight(self, cpu: _Cpu, is_after_gap: bool) -> None:
        """The thread that had a CPU left it, or may have, at some time after that CPU's last event."""
        if (thread := self._threads.get(cpu.tid or _IDLE)) and thread.cpu is cpu:
            self._pause(thread)
            thread.meter.doubt("lost" if is_after_gap else "unseen-switch")
        self._draw_idle(cpu, cpu.graphs.time)
        cpu.tid = None

    def _pause(self, thread: _Thread) -> None:
        if thread.cpu:
            thread.meter.pause(thread.cpu.graphs.readings)
        thread.cpu = None

    def _resume(self, thread: _Thread, cpu: _Cpu) -> None:
        if thread.cpu is not cpu:
            if thread.cpu:
                self._pause(thread)
                thread.meter.doubt("unseen-switch")
            thread.meter.resume(cpu.graphs.readings)
            thread.cpu = cpu

    def _is_drawn(self, tid: int | None) -> bool:
        """Where only some tasks were followed, the trace does not say how long the others ran."""
        return bool(tid) and (not self.plan.follows_tasks or tid in self._followed)

    def _switch(self, cpu: _Cpu, event: Event, time: int) -> None:
        before, after = event["prev_tid"], event["next_tid"]
        if thread := self._threads.get(before):
            self._resume(thread, cpu)
            self._pause(thread)
            thread.last_seen = time
        if thread := self._threads.get(after):
            self._resume(thread, cpu)
        cpu.tid = after
        if self.host.is_claimed(_SCHEDULING, time):
            return self._draw_idle(cpu, time)
        state = self._states.of(event["prev_state"]) if cpu.drawn[0] else RUNNABLE
        if cpu.drawn[0]:
            cpu.drawn = (before, event["prev_comm"])
        following = (after, event["next_comm"]) if self._is_drawn(after) else (_IDLE, _IDLE_NAME)
        priorities = _priority(event, "prev_prio"), _priority(event, "next_prio")
        return self._draw_switch(cpu, time, following, state, *priorities)

    def _draw_idle(self, cpu: _Cpu, time: int) -> None:
        """Perfetto has no state for a thread that is no longer seen, so an instant says that this is one."""
        if cpu.drawn[0]:
            self.packets.instant(cpu.track, time, "state unknown from here", [("tid", cpu.drawn[0])])
            usual = _PRIORITY_OFFSET + _USUAL_PRIORITY
            self._draw_switch(cpu, time, (_IDLE, _IDLE_NAME), SLEEPING, usual, usual)

    def _draw_switch(
        self, cpu: _Cpu, time: int, following: tuple[int, str], state: int, prev_prio: int, next_prio: int
    ) -> None:
        switch = self.packets.kernel_event(cpu.number, time, cpu.drawn[0]).sched_switch
        switch.prev_pid, switch.prev_comm = cpu.drawn
        switch.prev_state, switch.prev_prio, switch.next_prio = state, prev_prio, next_prio
        switch.next_pid, switch.next_comm = cpu.drawn = following

    def _wake(self, cpu: _Cpu, event: Event, time: int) -> None:
        if self._is_drawn(event["tid"]) and not self.host.is_claimed(_SCHEDULING, time):
            # Perfetto takes threads' states from sched_waking alone.
            waking = self.packets.kernel_event(cpu.number, time, cpu.drawn[0]).sched_waking
            waking.pid, waking.comm = event["tid"], str(event.get("comm", ""))
            waking.prio = _priority(event, "prio")
            if is_id(target := event.get("target_cpu")):
                waking.target_cpu = target

    def _lane(self, cpu: _Cpu, tid: int, event: Event, fields: Fields, kind: str) -> tuple[_Thread, Lane]:
        if (thread := self._threads.get(tid)) is None:
            pid = fields.pid(event)
            parent = self.host.thread(pid if is_id(pid) else None, tid, fields.comm(event) or "")
            thread = self._threads[tid] = _Thread(parent, Meter(len(self.counters)))
        if kind not in thread.lanes:
            thread.lanes[kind] = Lane(
                self.packets, self.packets.track(parent_uuid=thread.track, name=kind), kind
            )
        self._resume(thread, cpu)
        return thread, thread.lanes[kind]

    def _probe(self, cpu: _Cpu, tid: int, event: Event, time: int, fields: Fields, now: Counts) -> None:
        thread, lane = self._lane(cpu, tid, event, fields, "calls")
        if fields.action == actions.ENTER:
            self.open(lane, fields.label, time, fields.arguments(event), thread.meter, now)
        elif not self.leave(lane, fields.label, time, fields.arguments(event), now, *self._syscall_doubts):
            self.mark(lane.track, event, time, fields)
        thread.last_seen = time

    def _syscall(self, cpu: _Cpu, tid: int, event: Event, time: int, fields: Fields, now: Counts) -> None:
        thread, lane = self._lane(cpu, tid, event, fields, "syscalls")
        call = lane.stack[-1] if lane.stack else None
        if call and fields.action == actions.SYSCALL_EXIT and call.name == fields.label:
            call.arguments += [pair for pair in fields.arguments(event) if pair not in call.arguments]
            self.close(call, time, now, *self._syscall_doubts)
        else:
            if call:
                self.close(call, thread.last_seen, None)
            if fields.action == actions.SYSCALL_ENTRY:
                self.open(lane, fields.label, time, fields.arguments(event), thread.meter, now)
            else:
                self.mark(lane.track, event, time, fields)
        thread.last_seen = time
