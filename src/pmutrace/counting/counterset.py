"""Events that are open on many threads or CPUs at once."""

from __future__ import annotations

import _thread
import errno
import os
import sys
import time

from pmutrace.counting import host, kinds, opening
from pmutrace.counting.opening import Refusal
from pmutrace.counting.readings import Sample
from pmutrace.counting.targets import Target, on_cpu
from pmutrace.errors import Error
from pmutrace.system import syscalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pmutrace.counting.switches import Switches
    from pmutrace.events.event import Event

    Samples = dict[tuple[int, Target], Sample]  # The key is the event's index and its thread or CPU.

_READ_ATTEMPTS = 100
_SET_FILTER = 0x40082406  # PERF_EVENT_IOC_SET_FILTER
_OFF = (kinds.NOT_COUNTED, "the counters were off all the time, by -D or --control")
_ON_NO_CPU = (kinds.NOT_COUNTED, "its PMU is on none of the chosen CPUs")


class _Group:
    __slots__ = ("fds", "indices", "last", "target", "user_only")

    def __init__(self, target: Target) -> None:
        self.target = target
        self.fds: list[int] = []
        self.indices: list[int] = []
        self.user_only: list[bool] = []
        self.last: list[int] = []


class CounterSet:
    """Opens the counters disabled. `start` enables them, or with `from_exec` the target's exec does.

    The keys of `filters` and `cgroups` are values of `Event.origin`. Another thread may call `set_enabled` at
    any time.
    """

    def __init__(
        self,
        events: list[Event],
        targets: list[Target],
        *,
        inherit: bool,
        from_exec: bool = False,
        per_thread: bool = False,
        filters: dict[int, str] | None = None,
        cgroups: dict[int, str] | None = None,
    ) -> None:
        self._filters, self._cgroups = filters or {}, cgroups or {}
        self._cgroup_fds: dict[str, int] = {}
        self._events, self._inherit, self._from_exec = events, inherit, from_exec
        self._groups: list[_Group] = []
        self._problems: Samples = {}
        self._needing_switch_records: dict[int, list[Target]] = {}
        self._switches: list[tuple[int, Target, Switches]] = []
        self._last_switches: list[tuple[int, int]] = []
        self._switch_gains: Samples = {}  # Since the last read, while the counters were on.
        self._last_ns = 0
        self._is_on = self._was_on = False
        self._lock = _thread.allocate_lock()
        self._gone: dict[Target, Refusal] = {}
        groups: dict[int, list[int]] = {}
        for index, event in enumerate(events):
            if not event.tool:
                groups.setdefault(event.leader, []).append(index)
        try:
            for name in dict.fromkeys(self._cgroups.values()):
                from pmutrace.counting.cgroups import open_folder

                self._cgroup_fds[name] = open_folder(name)
            for indices in groups.values():
                self._open_everywhere(indices, targets)
            if len(self._gone) == len(targets):
                raise Error(self._gone[targets[0]].cause)
            self._open_switches(per_thread)
        except BaseException:
            self.close()
            raise

    def refusal_of_all(self) -> Sample | None:
        """If no counter opened and one was denied, the sample that says so. Otherwise None."""
        if self._groups or self._switches:
            return None
        denials = [s for s in self._problems.values() if s.problem and s.problem[0] == kinds.DENIED]
        return denials[0] if denials else None

    def start(self, on: bool = True) -> None:
        self._last_switches = [(0, 0) if self._from_exec else c.read() for _, _, c in self._switches]
        self._last_ns = time.monotonic_ns()
        self._is_on = self._was_on = on
        for group in self._groups:
            if on and (not self._from_exec or group.target.tid < 0):
                syscalls.ioctl(group.fds[0], opening.ENABLE)

    def set_enabled(self, on: bool) -> None:
        with self._lock:
            self._add_switch_records()
            self._is_on, self._was_on = on, self._was_on or on
            for group in self._groups:
                syscalls.ioctl(group.fds[0], opening.ENABLE if on else opening.DISABLE)

    def read(self) -> Samples:
        """What each counter has counted since the last read."""
        with self._lock:
            samples: Samples = {}
            for group in self._groups:
                self._read_group(group, samples)
            self._add_switch_records()
            samples |= self._switch_gains
            if not self._was_on:
                samples = {key: Sample(sample.event, problem=_OFF) for key, sample in samples.items()}
            self._switch_gains, self._was_on = {}, self._is_on
            return self._problems | samples

    def _add_switch_records(self) -> None:
        """Add up the new switch records. They cannot be turned off, so those from a pause are dropped."""
        now = time.monotonic_ns()
        elapsed, self._last_ns = now - self._last_ns, now
        for position, (index, target, counter) in enumerate(self._switches):
            (total, missed), (before, missed_before) = counter.read(), self._last_switches[position]
            self._last_switches[position] = max(total, before), missed
            empty = Sample(self._events[index], source=kinds.SWITCH_RECORDS)
            gain = self._switch_gains.setdefault((index, target), empty)
            if self._is_on:
                gain.raw += max(total - before, 0)
                gain.enabled = gain.running = gain.enabled + elapsed
                gain.missed += missed - missed_before
                gain.left_out = counter.missing_cpus()

    def drains(self) -> list[Callable[[], None]]:
        """The functions to call often between two reads, so that no record is overwritten."""
        return [self._drain] if self._switches and self._inherit else []

    def _drain(self) -> None:
        with self._lock:
            for _, _, counter in self._switches:
                counter.drain()

    def close(self) -> None:
        for group in self._groups:
            while group.fds:
                os.close(group.fds.pop())
        for _, _, counter in self._switches:
            counter.close()
        while self._cgroup_fds:
            os.close(self._cgroup_fds.popitem()[1])

    def _open_everywhere(self, indices: list[int], targets: list[Target]) -> None:
        events = [self._events[index] for index in indices]
        bound = next((event for event in events if event.cpus is not None), events[0])
        places = targets
        if bound.uncore and targets[0].tid >= 0:
            if not all(event.uncore for event in events):
                raise Error(
                    f"{bound.name!r} counts for the whole machine; take it out of its group, or use -a"
                )
            places = [on_cpu(cpu) for cpu in bound.cpus or host.online_cpus()]
        elif bound.cpus is not None and targets[0].tid < 0:
            places = [target for target in targets if target.cpu in bound.cpus]
        if bound.per_package and places and places[0].tid < 0:
            places = list({_package(target.cpu): target for target in reversed(places)}.values())[::-1]
        for target in places:
            self._open_group(indices, target)

    def _open_group(self, indices: list[int], target: Target) -> None:
        group, alone = _Group(target), []
        self._groups.append(group)
        for index in indices:
            event, leads = self._events[index], not group.fds
            cgroup = self._cgroups.get(event.origin)
            try:
                fd, user_only = opening.open_counter(
                    event,
                    target.tid,
                    target.cpu,
                    -1 if leads else group.fds[0],
                    read_format=opening.FORMAT_GROUP | opening.FORMAT_TIMES,
                    disabled=leads,
                    pinned=leads and event.pinned,
                    exclusive=leads and event.exclusive,
                    inherit=self._inherit and target.tid >= 0,
                    enable_on_exec=leads and self._from_exec and target.tid >= 0,
                    **{"cgroup_fd": self._cgroup_fds[cgroup]} if cgroup else {},
                )
            except Refusal as refusal:
                if refusal.fits_alone and not kinds.must_stay_grouped(event):
                    alone.append(index)
                else:
                    self._refused(index, target, refusal)
            else:
                group.fds.append(fd)
                group.indices.append(index)
                group.user_only.append(user_only)
                if event.origin in self._filters:
                    _set_filter(fd, event, self._filters[event.origin])
        group.last = [0] * (3 + len(group.fds))
        if not group.fds:
            self._groups.pop()
        for index in alone:
            self._open_group([index], target)

    def _refused(self, index: int, target: Target, refusal: Refusal) -> None:
        if refusal.code == errno.ESRCH:
            self._gone[target] = refusal.without_traceback()  # One thread of many may end at any time.
        elif refusal.is_fatal:
            raise refusal
        elif refusal.has_other_source:
            self._needing_switch_records.setdefault(index, []).append(target)
        else:
            self._problems[index, target] = Sample(
                self._events[index], problem=(refusal.status, refusal.cause)
            )

    def _open_switches(self, per_thread: bool) -> None:
        for index, targets in self._needing_switch_records.items():
            from pmutrace.counting.switches import open_switches

            event = self._events[index]
            for together in [[target] for target in targets] if per_thread else [targets]:
                tids = [target.tid for target in together]
                try:
                    counter = open_switches(
                        event, tids, inherit=self._inherit, from_exec=self._from_exec, small=per_thread
                    )
                except Refusal as refusal:
                    self._problems[index, together[0]] = Sample(
                        event, problem=(refusal.status, refusal.cause)
                    )
                else:
                    self._switches.append((index, together[0], counter))

    def _read_group(self, group: _Group, samples: Samples) -> None:
        target, problem = group.target, None
        try:
            data = _read(group.fds[0], 8 * len(group.last))
        except OSError as error:
            problem = kinds.NOT_COUNTED, f"it could not be read: {error.strerror}"
        else:
            if len(data) != 8 * len(group.last):
                problem = kinds.NOT_COUNTED, opening.LOST_PMU
        now = group.last
        if not problem:
            now = [int.from_bytes(data[at : at + 8], sys.byteorder) for at in range(0, len(data), 8)]
        _, enabled, running, *gains = (new - old for new, old in zip(now, group.last, strict=True))
        group.last = now
        for position, index in enumerate(group.indices):
            event = self._events[index]
            samples[index, target] = Sample(
                event,
                now[3 + position] if event.snapshot else gains[position],
                enabled,
                running,
                problem=problem,
                task=target.tid if target.tid >= 0 else None,
                user_only=group.user_only[position],
            )


def add_up(total: Samples, gains: Samples) -> None:
    """Add one interval's samples to those of the intervals before it."""
    for key, gain in gains.items():
        earlier = total.get(key)
        if earlier is None or earlier.problem == _OFF or (gain.problem and gain.problem != _OFF):
            total[key] = gain
        elif not gain.problem:
            earlier.raw = gain.raw if gain.event.snapshot else earlier.raw + gain.raw
            earlier.enabled += gain.enabled
            earlier.running += gain.running
            earlier.missed += gain.missed
            earlier.left_out = gain.left_out or earlier.left_out


def unopened_sample(event: Event) -> Sample:
    """The sample of a counter that is open on no target."""
    return Sample(event, problem=_ON_NO_CPU)


def _set_filter(fd: int, event: Event, text: str) -> None:
    try:
        syscalls.ioctl(fd, _SET_FILTER, os.fsencode(text) + b"\0")
    except OSError as error:
        remedy = f"its fields are in events/{'/'.join(event.tracepoint or ())}/format in tracefs"
        raise Error(
            f"the kernel refused the filter {text!r} for {event.name} ({error.strerror}): {remedy}"
        ) from None


def _read(fd: int, size: int) -> bytes:
    for _ in range(_READ_ATTEMPTS):
        try:
            return syscalls.read(fd, size)
        except ChildProcessError:
            # The kernel returns ECHILD while a fork or an exit is changing an inherited copy of the group.
            time.sleep(0.0001)
    return syscalls.read(fd, size)


def _package(cpu: int) -> tuple[str, ...]:
    topology = f"{host.SYS}/devices/system/cpu/cpu{cpu}/topology"
    return host.text_of(f"{topology}/physical_package_id") or f"cpu{cpu}", host.text_of(f"{topology}/die_id")
