"""Open a sampler's perf events, so that all events on one CPU write to one ring."""

from __future__ import annotations

import contextlib
import errno
import os
import struct
from typing import NamedTuple

from pmutrace.control.settings import Context, Scope
from pmutrace.counting import opening
from pmutrace.errors import Error
from pmutrace.events.attr import pack
from pmutrace.events.event import SOFTWARE, Event
from pmutrace.events.resolver import resolve
from pmutrace.kernel.sample_stacks import SampleStacks
from pmutrace.sampling import plan
from pmutrace.stacks.ring import Ring, following, threads_in
from pmutrace.system import cgroups, syscalls

_GET_ID = 0x80082407  # PERF_EVENT_IOC_*
_FORMAT_LOST = 16
_BPF_OUTPUT, _RAW = 10, 1 << 10  # PERF_COUNT_SW_*, PERF_SAMPLE_*
_PID_CGROUP = 4  # PERF_FLAG_*
_HIGHEST_PRECISION = 3


class _Followed(NamedTuple):
    """The events that were opened for one followed thread alone: see pauses.py."""

    fds: list[int]
    leaders: dict[int, tuple[int, int]]  # descriptor and id, by CPU


class _NativePlan(NamedTuple):
    """The members of `struct plan` in native/samples/sample.h, which explains them, in the same order."""

    event_id: int
    sample_type: int
    period: int
    counters: int
    words_per_counter: int
    per_thread: bool
    is_mixed: bool
    steps: bytes
    totals: bytearray
    filter: object
    pauser: object
    is_paused: bool
    on_missed_pause: object


class Rings:
    def __init__(self, scope: Scope, cpus: list[int], size: int) -> None:
        self.samples = {cpu: Ring(size) for cpu in cpus}
        self.plans: dict[int, _NativePlan] = {}  # by the kernel's id for the event
        self.user_only: set[str] = set()  # the events for which the kernel allowed only user space
        self.knows_loss = _has_lost_format()
        self._lost_format = _FORMAT_LOST if self.knows_loss else 0
        self._fds: list[int] = []
        self._followed: dict[int, _Followed] = {}
        self._lost_earlier = dict.fromkeys(cpus, 0)  # the samples lost by events that are now closed
        self._totals: dict[tuple[plan.Plan, int], bytearray] = {}  # the counters' values, by plan and CPU
        self._scope = scope
        self._tids = threads_in(scope)
        self._cgroup = -1
        self._program: SampleStacks | None = None
        self.outputs = dict.fromkeys(cpus, 0)  # the id of the event through which the BPF program writes
        self._common = following(scope)

    def capture_with(self, program: SampleStacks) -> None:
        """Have a BPF program capture the stacks. Call this before `open`."""
        self._program = program

    def open(self, plans: list[plan.Plan]) -> None:
        if self._scope.cgroup:
            self._cgroup = os.open(cgroups.folder(self._scope.cgroup), os.O_RDONLY)
            self._fds.append(self._cgroup)
        for cpu, ring in self.samples.items():
            for each in plans:
                for event in (e for e in each.events if e.cpus is None or cpu in e.cpus):
                    for tid in self._tids:
                        if opened := self._open_group(each, event, tid, cpu, each.settings() | self._common):
                            ring.add(opened[0])
                            if self._program and each.is_mixed:
                                self._attach(self._program, opened[0], event)
            if self._program and ring.leaders:
                self._open_output(self._program, cpu)

    def _attach(self, program: SampleStacks, leader: int, event: Event) -> None:
        try:
            program.attach(leader)
        except OSError as error:
            cause = f"the kernel attaches no program there ({error.strerror}); try --call-graph fp"
            raise Error(f"cannot take stacks at {event.label!r}: {cause}") from None

    def _open_output(self, program: SampleStacks, cpu: int) -> None:
        settings = {"sample_period": 1, "sample_type": plan.IDENTIFIER | _RAW, **plan.CLOCK}
        attr = pack(Event(type=SOFTWARE, config=_BPF_OUTPUT), read_format=self._lost_format, **settings)
        try:
            self._fds.append(fd := syscalls.perf_event_open(attr, -1, cpu))
            self.samples[cpu].add(fd)
            program.set_output(cpu, fd)
        except OSError as error:
            raise Error(f"cannot take stacks on CPU {cpu}: {error.strerror}") from None
        self.outputs[cpu] = _id_of(fd)

    def follow(self, timer: plan.Plan, tid: int) -> list[int]:
        """Open a disabled timer for one thread on each CPU. It samples user mode, with no stack copy."""
        settings = timer.settings() | {
            "disabled": 1,
            "inherit": 0,
            "exclude_kernel": 1,
            "sample_stack_user": 0,
        }
        settings["sample_type"] &= ~plan.STACK_USER
        followed = self._followed[tid] = _Followed([], {})
        shared, self._fds = self._fds, followed.fds
        try:
            for cpu, ring in self.samples.items():
                opened = self._open_group(timer, timer.events[0], tid, cpu, settings, is_paused=True)
                if not opened:
                    raise ProcessLookupError
                followed.leaders[cpu] = opened
                ring.redirect(opened[0])
        finally:
            self._fds = shared
        return [fd for fd, _ in followed.leaders.values()]

    def add_breakpoints(self, tid: int, addresses: list[int]) -> list[int]:
        """Open disabled breakpoints on code for a followed thread, as many as the hardware has room for."""
        fds = []
        for address in addresses:
            [event] = resolve(f"mem:{address:#x}:x")
            attr = pack(event, disabled=1, sample_period=1, exclude_kernel=1, exclude_hv=1)
            with contextlib.suppress(OSError):
                fds.append(syscalls.perf_event_open(attr, tid, -1))
        self._followed[tid].fds.extend(fds)
        return fds

    def follows(self, tid: int) -> bool:
        return tid in self._followed

    def forget(self, tid: int) -> None:
        """Close a followed thread's events. All of their samples must have been read from the rings."""
        followed = self._followed.pop(tid, _Followed([], {}))
        for cpu, (fd, identifier) in followed.leaders.items():
            self._lost_earlier[cpu] += self._lost_by([fd]) or 0
            del self.plans[identifier]
        for fd in followed.fds:
            os.close(fd)

    def switch(self, request: int) -> None:
        for ring in self.samples.values():
            for fd in ring.leaders:
                syscalls.ioctl(fd, request)

    def lost(self, cpu: int) -> int | None:
        """How many samples did not fit in this CPU's ring. None if a pinned group lost the PMU."""
        own = [each.leaders[cpu][0] for each in self._followed.values()]
        total = self._lost_by([*self.samples[cpu].leaders, *own])
        return None if total is None else total + self._lost_earlier[cpu]

    def close(self) -> None:
        for tid in list(self._followed):
            self.forget(tid)
        for ring in self.samples.values():
            ring.close()
        while self._fds:
            os.close(self._fds.pop())

    def _lost_by(self, leaders: list[int]) -> int | None:
        if not self.knows_loss:
            return 0
        total = 0
        for fd in leaders:
            if not (reading := syscalls.read(fd, 1024)):
                return None
            # A single event reads as (value, lost). A group reads as (members, value, lost, ...).
            total += struct.unpack_from("Q", reading, 8 if len(reading) == 16 else 16)[0]
        return total

    def _open_group(
        self,
        each: plan.Plan,
        event: Event,
        tid: int,
        cpu: int,
        settings: dict[str, int],
        is_paused: bool = False,
    ) -> tuple[int, int] | None:
        """Open an event with its counters. Returns the leader's descriptor and id, or None if `tid` ended."""
        read_format = self._lost_format | (opening.FORMAT_GROUP if each.counters else 0)
        settings = settings | self.samples[cpu].wakeup() | {"read_format": read_format}
        settings |= {"pinned": event.pinned or bool(each.counters)}
        try:
            leader = self._open_leader(event, tid, cpu, settings)
            for context in each.counters:
                member = {**plan.CLOCK, "inherit": settings["inherit"], "read_format": read_format}
                self._open(_member(context, cpu), context.field, tid, cpu, leader, member)
        except opening.Refusal as refusal:
            if refusal.code == errno.ESRCH and (is_paused or len(self._tids) > 1):
                return None
            cause = refusal.cause
            if refusal.code == errno.EINVAL and each.counters and settings["inherit"]:
                cause += " (counters on the samples of a command need Linux 6.12, or -a)"
            verb = "sample" if refusal.name == event.name else "count"
            raise Error(f"cannot {verb} {refusal.name!r}: {cause}") from None
        identifier = _id_of(leader)
        self.plans[identifier] = _NativePlan(
            event_id=each.event_class.id,
            sample_type=settings["sample_type"],
            period=each.fixed_period,
            counters=len(each.counters),
            words_per_counter=2 if self.knows_loss else 1,
            per_thread=bool(self._common["inherit"]),
            is_mixed=each.is_mixed,
            steps=each.steps,
            totals=self._totals.setdefault((each, cpu), bytearray(8 * len(each.counters))),
            filter=each.filter,
            pauser=each.pauser,
            is_paused=is_paused,
            on_missed_pause=each.on_missed_pause,
        )
        return leader, identifier

    def _open_leader(self, event: Event, tid: int, cpu: int, settings: dict[str, int]) -> int:
        if "P" in event.modifiers:  # This asks for the highest precision that the PMU accepts.
            for precision in range(_HIGHEST_PRECISION, event.precise_ip, -1):
                with contextlib.suppress(opening.Refusal):
                    return self._open(event, event.label, tid, cpu, -1, settings | {"precise_ip": precision})
        return self._open(event, event.label, tid, cpu, -1, settings | {"precise_ip": event.precise_ip})

    def _open(
        self, event: Event, name: str, tid: int, cpu: int, leader: int, settings: dict[str, int]
    ) -> int:
        if self._cgroup >= 0:
            return self._open_in_cgroup(event, cpu, leader, settings)
        try:
            fd, narrowed = opening.open_counter(event, tid, cpu, leader, **settings)
        except opening.Refusal as refusal:
            if (
                refusal.code not in (errno.EACCES, errno.EPERM)
                or not settings.get("sample_type", 0) & plan.CALLCHAIN
            ):
                raise
            # Asking for kernel frames needs privilege, even if only user space is sampled.
            settings = settings | {"exclude_callchain_kernel": 1}
            fd, narrowed = opening.open_counter(event, tid, cpu, leader, **settings)
        self._fds.append(fd)
        if narrowed:
            self.user_only.add(name)
        return fd

    def _open_in_cgroup(self, event: Event, cpu: int, leader: int, settings: dict[str, int]) -> int:
        # Try the event without the cgroup first, so that an error in the event is not blamed on the cgroup.
        os.close(opening.open_counter(event, -1, cpu, **settings | {"disabled": 1})[0])
        attr = pack(event, **{"sample_period": 0, "precise_ip": 0} | settings)
        try:
            self._fds.append(syscalls.perf_event_open(attr, self._cgroup, cpu, leader, _PID_CGROUP))
        except OSError as error:
            raise Error(
                f"cannot open {event.label!r} in the cgroup {self._scope.cgroup!r}: {error.strerror}\n"
                "  the perf_event controller must be in the version 2 hierarchy, and a group must fit the PMU"
            ) from None
        return self._fds[-1]


def _id_of(fd: int) -> int:
    """The id by which the kernel's samples say which event they come from."""
    syscalls.ioctl(fd, _GET_ID, found := bytearray(8))
    return int.from_bytes(found, "little")


def _member(context: Context, cpu: int) -> Event:
    """The event to put in a sampled group for a counter context."""
    here = [event for event in resolve(context.source) if event.cpus is None or cpu in event.cpus]
    if len(here) != 1 or here[0].tool or here[0].uncore:
        raise Error(f"a sample cannot carry {context.text!r}: it must be one counter that every CPU has")
    return here[0].replace(pinned=0, exclusive=0)


def _has_lost_format() -> bool:
    """PERF_FORMAT_LOST came with Linux 6.0. The kernel checks the attr before it checks permissions."""
    try:
        os.close(opening.open_side_band(0, -1, disabled=1, read_format=_FORMAT_LOST))
    except OSError as error:
        return error.errno != errno.EINVAL
    return True
