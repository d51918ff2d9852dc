"""The per-CPU counters behind a run's counter contexts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from pmutrace.control.settings import Context
from pmutrace.counting import kinds
from pmutrace.counting.contexts import events_of, open_cpu
from pmutrace.errors import Error
from pmutrace.events.event import SOFTWARE
from pmutrace.kernel import frame
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.bpf.assembler import CURRENT_CPU, FRAME, R0, R1, R2, Program, Register
from pmutrace.kernel.buffers import slot_count
from pmutrace.kernel.clock_counters import ClockReader
from pmutrace.system import btf
from pmutrace.trace.model import Counter
from pmutrace.tuples import NamedTuple

_STATE_ACTIVE = 1  # PERF_EVENT_STATE_ACTIVE
_POINTER_SIZE = 8
# A read that avoids the helper takes several times as many instructions. The program for all system calls
# repeats each read about 60 times, and would grow too long if all of its counters were read in such a way.
_MAX_DIRECT = 4
_MAX_CLOCKS = 1


class CounterArray(NamedTuple):
    """A BPF array that holds one perf event for each CPU."""

    fd: int
    is_direct: bool  # Programs load the count from the kernel's memory, and call no helper.
    clock: ClockReader | None = None

    def read(self, p: Program) -> None:
        """Put this CPU's count in R0, or model.UNREAD if the counter is not running."""
        if self.is_direct:
            _load_count(p, self.fd)
        else:
            p.map(R1, self.fd)
            p.move(R2, CURRENT_CPU)
            p.call("perf_event_read")
            p.move(R1, R0)
        # R1 is negative after a failure. Copying its sign to every bit gives model.UNREAD.
        p.apply(R1, "s>>", 63)
        p.apply(R0, "|", R1)


class Counters:
    """Opens each counter once, however many channels read it, because a PMU has only a few."""

    def __init__(self, owner: objects.Objects, cpus: Sequence[int]) -> None:
        self._owner, self._cpus = owner, cpus
        self._opened: dict[str, tuple[CounterArray, Counter]] = {}

    def open(self, context: Context) -> tuple[CounterArray, Counter]:
        """Return the array through which programs read the counter, and the counter's description."""
        if context.source not in self._opened:
            fds, counter = open_cpu(context, self._cpus)
            for event in fds.values():
                self._owner.own(event)
            # A direct read checks no bounds, so the array has an element for every possible CPU.
            fd = self._owner.by_cpu(objects.PERF_EVENT_ARRAY, fds, slot_count())
            has_room = sum(array.is_direct for array, _ in self._opened.values()) < _MAX_DIRECT
            is_direct = has_room and _is_kept_in_memory(context) and can_read_directly()
            array = CounterArray(fd, is_direct)
            clocks = sum(bool(other.clock) for other, _ in self._opened.values())
            if clocks < _MAX_CLOCKS and all(map(kinds.is_clock, events_of(context))):
                array = array._replace(clock=ClockReader(self._owner, array.read))
            self._opened[context.source] = array, counter
        array, counter = self._opened[context.source]
        return array, counter._replace(field=context.field)


def _is_kept_in_memory(context: Context) -> bool:
    """The kernel adds each software event to its count at once. It updates a clock only when that is read."""
    return all(event.type == SOFTWARE and not kinds.is_clock(event) for event in events_of(context))


@cache
def can_read_directly() -> bool:
    """Whether the kernel accepts `_load_count`, which needs bpf_rdonly_cast (Linux 6.2, a35b9af4ec2c)."""
    p, owner = Program(), objects.Objects()
    try:
        p.call("get_smp_processor_id")
        p.store(FRAME, frame.CPU, R0, 2)
        _load_count(p, owner.fd_array(objects.PERF_EVENT_ARRAY, 1))
        owner.load(objects.TRACEPOINT, p.finish(1))
    except (Error, OSError):
        return False
    finally:
        owner.close()
    return True


def _load_count(p: Program, array: int) -> None:
    """Load ``array->ptrs[cpu]->event->count`` into R0. R1 is negative unless that event is active.

    The helper perf_event_read follows the same pointers. A load through a null pointer gives 0, so a CPU
    without the counter has an event that is not active.
    """
    types = btf.kernel()

    def cast(structure: str) -> None:
        """Let R0 point to what R1 does, as this structure. The verifier turns the call into a move."""
        p.move(R2, types.structure(structure))
        p.call_kernel_function(types.function("bpf_rdonly_cast"))

    def load(target: Register, structure: str, path: str) -> None:
        member = types.member(structure, path)
        p.load(target, R0, member.offset, member.size)

    p.map(R1, array)
    cast("bpf_array")
    p.load(R2, FRAME, frame.CPU, 2)
    p.apply(R2, "*", _POINTER_SIZE)
    p.address(R1, R0, types.member("bpf_array", "ptrs").offset)
    p.apply(R1, "+", R2)
    # The verifier allows no load at a variable offset, so the element is read as a structure of one pointer.
    cast("hlist_head")
    load(R1, "hlist_head", "first")
    cast("bpf_event_entry")
    load(R0, "bpf_event_entry", "event")
    load(R1, "perf_event", "state")
    load(R0, "perf_event", "count")
    p.extend(R1, 4, signed=True)
    p.apply(R1, "-", _STATE_ACTIVE)
