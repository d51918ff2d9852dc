"""The perf events behind a sampler, and the ring on each CPU that they share."""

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
    """The events that one thread has to itself."""

    fds: list[int]
    leaders: dict[int, tuple[int, int]]  # descriptor and id, by CPU


class Rings:
    def __init__(self, scope: Scope, cpus: list[int], size: int) -> None:
        self.samples = {cpu: Ring(size) for cpu in cpus}
        self.plans: dict[int, tuple[object, ...]] = {}  # By the kernel's id, as native/samples takes them.
        self.user_only: set[str] = set()
        self.knows_loss = _has_lost_format()
        self._fds: list[int] = []
        self._followed: dict[int, _Followed] = {}
        self._lost_earlier = dict.fromkeys(cpus, 0)  # by events that are closed
        self._totals: dict[tuple[plan.Plan, int], bytearray] = {}
        self._scope = scope
        self._tids = threads_in(scope)
        self._cgroup = -1
        self._program: SampleStacks | None = None
        self.outputs = dict.fromkeys(cpus, 0)  # the id of the event through which that program writes
        self._common = following(scope)

    def capture_with(self, program: SampleStacks) -> None:
        """Call it before `open`."""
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
        attr = pack(
            Event(type=SOFTWARE, config=_BPF_OUTPUT), read_format=_FORMAT_LOST * self.knows_loss, **settings
        )
        try:
            self._fds.append(fd := syscalls.perf_event_open(attr, -1, cpu))
            self.samples[cpu].add(fd)
            program.set_output(cpu, fd)
        except OSError as error:
            raise Error(f"cannot take stacks on CPU {cpu}: {error.strerror}") from None
        syscalls.ioctl(fd, _GET_ID, found := bytearray(8))
        self.outputs[cpu] = int.from_bytes(found, "little")

    def follow(self, timer: plan.Plan, tid: int) -> list[int]:
        """Give a thread a disabled timer of its own on each CPU, for user mode, with no copy of the stack."""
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
                if not (
                    opened := self._open_group(timer, timer.events[0], tid, cpu, settings, is_paused=True)
                ):
                    raise ProcessLookupError
                followed.leaders[cpu] = opened
                ring.redirect(opened[0])
        finally:
            self._fds = shared
        return [fd for fd, _ in followed.leaders.values()]

    def guard(self, tid: int, addresses: list[int]) -> list[int]:
        """Give a followed thread disabled breakpoints on code, as many as the machine has room for."""
        guards = []
        for address in addresses:
            [event] = resolve(f"mem:{address:#x}:x")
            attr = pack(event, disabled=1, sample_period=1, exclude_kernel=1, exclude_hv=1)
            with contextlib.suppress(OSError):
                guards.append(syscalls.perf_event_open(attr, tid, -1))
        self._followed[tid].fds.extend(guards)
        return guards

    def follows(self, tid: int) -> bool:
        return tid in self._followed

    def forget(self, tid: int) -> None:
        """Close a thread's own events. None of their samples may be left in the rings."""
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
        """All the samples that found this CPU's ring full, or None if a pinned group lost the PMU."""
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
        total = 0
        for fd in leaders if self.knows_loss else ():
            if not (reading := syscalls.read(fd, 1024)):
                return None
            # Alone, an event reads as (value, lost). A group's reading has its size before that.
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
        """The leader and its id, or None if the thread has just ended."""
        read_format = _FORMAT_LOST * self.knows_loss | opening.FORMAT_GROUP * bool(each.counters)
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
        syscalls.ioctl(leader, _GET_ID, found := bytearray(8))
        identifier = int.from_bytes(found, "little")
        totals = self._totals.setdefault((each, cpu), bytearray(8 * len(each.counters)))
        # As `struct plan` in native/samples/sample.h.
        self.plans[identifier] = (
            *(each.event_class.id, settings["sample_type"], each.fixed_period, len(each.counters)),
            *(1 + self.knows_loss, self._common["inherit"], each.is_mixed, each.steps, totals, each.filter),
            *(each.pauser, is_paused, each.on_copy),
        )
        return leader, identifier

    def _open_leader(self, event: Event, tid: int, cpu: int, settings: dict[str, int]) -> int:
        for precision in range(_HIGHEST_PRECISION, event.precise_ip, -1) if "P" in event.modifiers else ():
            try:
                return self._open(event, event.label, tid, cpu, -1, settings | {"precise_ip": precision})
            except opening.Refusal:
                continue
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
            # Asking for the kernel's frames takes the privilege, even on samples of user space alone.
            settings = settings | {"exclude_callchain_kernel": 1}
            fd, narrowed = opening.open_counter(event, tid, cpu, leader, **settings)
        self._fds.append(fd)
        if narrowed:
            self.user_only.add(name)
        return fd

    def _open_in_cgroup(self, event: Event, cpu: int, leader: int, settings: dict[str, int]) -> int:
        # Tried alone first, so that what is wrong with the event is not laid on the cgroup.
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


def _member(context: Context, cpu: int) -> Event:
    here = [event for event in resolve(context.source) if event.cpus is None or cpu in event.cpus]
    if len(here) != 1 or here[0].tool or here[0].uncore:
        raise Error(f"a sample cannot carry {context.text!r}: it must be one counter that every CPU has")
    return here[0].replace(pinned=0, exclusive=0)


def _has_lost_format() -> bool:
    """PERF_FORMAT_LOST came with Linux 6.0. An attr is checked before any permission is."""
    try:
        os.close(opening.open_side_band(0, -1, disabled=1, read_format=_FORMAT_LOST))
    except OSError as error:
        return error.errno != errno.EINVAL
    return True
