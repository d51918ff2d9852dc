"""Plan one sampled event: what to ask of the kernel, and which fields its samples get in the trace."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Callable

from pmutrace.control.settings import Channel, Context, Rule
from pmutrace.counting import kinds, opening
from pmutrace.errors import Error
from pmutrace.events.event import BREAKPOINT, SOFTWARE, Event
from pmutrace.events.resolver import resolve
from pmutrace.sampling import filters
from pmutrace.system import sysfs
from pmutrace.trace import model
from pmutrace.trace.model import Field
from pmutrace.tuples import NamedTuple

MAX_COUNTERS = 32
DEFAULT_FREQUENCY = 4000
COPYING_FREQUENCY = 999  # The default where each sample takes a copy of its stack.
MAX_COPY = 65528
CLOCK = {"use_clockid": 1, "clockid": time.CLOCK_MONOTONIC}

# PERF_SAMPLE_*
IP, TID, TIME, ADDR, READ, CALLCHAIN, PERIOD = 1, 2, 4, 8, 16, 32, 256
REGS_USER, STACK_USER, IDENTIFIER = 4096, 8192, 65536
# The frame pointer, arm64's link register, the stack pointer and the instruction pointer.
_REGISTERS = {"x86_64": 0b111 << 6, "aarch64": 0b1111 << 29}[os.uname().machine]
_STACK = "stack"  # On a sample, this context becomes the field `callchain`.
_AUX_PMUS = r"intel_pt|intel_bts|cs_etm|arm_spe|hisi_ptt"
_CLOCKS = (0, 1)  # PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK
# The kernel lengthens a clock's period to this many ns, but still reports the period that was asked for.
_SHORTEST_TIMER = 10_000
_MAX_RATE = "/proc/sys/kernel/perf_event_max_sample_rate"


class Piece(NamedTuple):
    """Some fields of a sample, with the letter that makes native/samples/trace_event.c write them."""

    step: str
    fields: tuple[Field, ...]


def _stack(step: str, name: str) -> Piece:
    length = f"_{name}_length"
    return Piece(step, (Field(length, model.U32), Field(name, model.Sequence(model.ADDRESS, length))))


_ID_STEPS = {"pid": "p", "tid": "t", "vpid": "P", "vtid": "T"}
_TASK_CONTEXTS = {
    **{name: Piece(step, (Field(name, model.S32),)) for name, step in _ID_STEPS.items()},
    "procname": Piece("n", (Field("procname", model.Text(16)),)),
    "callstack-kernel": _stack("k", "callstack_kernel"),
    "callstack-user": _stack("u", "callstack_user"),
}
_PAYLOAD = (
    Piece("i", (Field("ip", model.ADDRESS),)),
    _TASK_CONTEXTS["pid"],
    _TASK_CONTEXTS["tid"],
    Piece("w", (Field("period", model.U64),)),
)
_DATA_ADDRESS = Piece("a", (Field("addr", model.ADDRESS),))


def can_carry(context: Context) -> bool:
    return context.kind == "counter" or context.source in (*_TASK_CONTEXTS, _STACK)


def highest_frequency() -> int:
    return int(sysfs.read(_MAX_RATE) or DEFAULT_FREQUENCY)


def pieces_of(contexts: tuple[Context, ...]) -> list[Piece]:
    return [_piece_of(context) for context in contexts if context.source != _STACK]


def _piece_of(context: Context) -> Piece:
    if context.kind == "counter":
        return Piece("c", (Field(context.field, model.U64),))
    if context.source not in _TASK_CONTEXTS:
        known = ", ".join((*_TASK_CONTEXTS, _STACK))
        raise Error(f"a sample cannot carry the context {context.text!r}; it can have counters and {known}")
    return _TASK_CONTEXTS[context.source]


def fields_of(pieces: list[Piece]) -> tuple[Field, ...]:
    return tuple(field for piece in pieces for field in piece.fields)


class Plan:
    """One rule of a channel, made ready to be opened on each CPU."""

    def __init__(self, event_id: int, rule: Rule, channel: Channel, pids: tuple[int, ...] = ()) -> None:
        """With `pids`, the samples of all other processes are left out."""
        self.warnings: list[str] = []
        self.events = _sampleable(rule.name, self.warnings)
        self.warnings += [warning for event in self.events for warning in _check(event)]
        contexts = channel.contexts + rule.contexts
        self.counters = [context for context in contexts if context.kind == "counter"]
        if len(self.counters) > MAX_COUNTERS:
            raise Error(f"a sample can carry up to {MAX_COUNTERS} counters")
        first = self.events[0]
        call_graph, sources = first.options.get("call-graph"), [context.source for context in contexts]
        # A mixed stack is unwound by us and has Python frames. Any other comes from frame pointers.
        self.is_mixed = call_graph == "dwarf" or _STACK in sources
        self.has_stack = (
            self.is_mixed or call_graph == "fp" or any(s.startswith("callstack-") for s in sources)
        )
        self.copy_size = 0  # how many bytes of the stack the kernel copies into each sample
        self.asked_copy = channel.stack_size  # the size that the user asked for, or 0
        if call_graph == "dwarf":
            self.asked_copy = int(first.options.get("stack-size", 0)) or channel.stack_size
        # `Pauses` sets these two, if threads are paused at this timer's samples.
        self.pauser: object = None
        self.on_missed_pause: Callable[[int, int], bool] | None = None
        self._has_address = channel.data_addresses
        payload = list(_PAYLOAD)
        if self._has_address:
            payload.append(_DATA_ADDRESS)
        if self.has_stack:
            payload.append(_stack("s", "callchain"))
        self.steps = "".join(piece.step for piece in [*pieces_of(contexts), *payload]).encode()
        fields = fields_of(payload)
        self.event_class = model.EventClass(
            event_id, first.label, fields, fields_of(pieces_of(rule.contexts))
        )
        self.filter = filters.compiled(rule.filter, [field.name for field in fields], pids)
        self.is_timer = first.type == SOFTWARE and first.config in _CLOCKS
        self._has_default_rate = not (first.sample_freq or channel.sample_freq)
        self.rate = self._rate(first, channel)
        # With PERF_SAMPLE_PERIOD, the kernel ignores a software event's period and samples each occurrence.
        # So we fill in a fixed period ourselves. A period of 1 keeps the flag, as that avoids throttling.
        period = self.rate.get("sample_period", 0)
        self.fixed_period = period if period > 1 else 0

    def use_copies(self, size: int) -> None:
        """Have the kernel copy the stack into each sample: `size` bytes, unless the user gave a size."""
        words = math.ceil((self.asked_copy or size) / 8)  # The kernel takes only whole words.
        self.copy_size = min(8 * words, MAX_COPY)
        if self._has_default_rate and "sample_freq" in self.rate:
            self.rate = {"sample_freq": min(self.rate["sample_freq"], COPYING_FREQUENCY)}

    def settings(self) -> dict[str, int]:
        """The members of `perf_event_attr` that say when to sample, and what a sample holds."""
        optional = {
            PERIOD: not self.fixed_period,
            ADDR: self._has_address,
            READ: self.counters,
            CALLCHAIN: self.has_stack,
            REGS_USER | STACK_USER: self.copy_size,
        }
        sample_type = (
            IDENTIFIER | IP | TID | TIME | sum(bit for bit, is_wanted in optional.items() if is_wanted)
        )
        settings = {**self.rate, **CLOCK, "sample_type": sample_type}
        if self.copy_size:
            settings |= {"sample_regs_user": _REGISTERS, "sample_stack_user": self.copy_size}
        return settings

    def _rate(self, event: Event, channel: Channel) -> dict[str, int]:
        period = event.sample_period or (not event.sample_freq and channel.sample_period)
        frequency = event.sample_freq or channel.sample_freq
        if not (period or frequency):
            period = 1 if event.type == BREAKPOINT else event.default_period
        if 0 < period < _SHORTEST_TIMER and self.is_timer:
            period = _SHORTEST_TIMER
            self.warnings.append(
                f"sampling {event.label} every {period} ns, the shortest period that the kernel allows"
            )
        if period:
            return {"sample_period": period}
        most = highest_frequency()
        if frequency > most:
            self.warnings.append(f"sampling {event.label} at {most} Hz, the most that {_MAX_RATE} allows")
        return {"sample_freq": min(frequency or DEFAULT_FREQUENCY, most)}


def _sampleable(spec: str, warnings: list[str]) -> list[Event]:
    """The events of a spec, one for each PMU. If cycles is unsupported, cpu-clock is used, as in perf."""
    if not (found := re.fullmatch(r"(?i)(?:cpu-)?cycles(/[^/]*/|:|$)(\w*)", spec)):
        return resolve(spec)
    events = resolve(spec)
    try:
        os.close(opening.open_counter(events[0], 0, -1, disabled=1, sample_freq=1)[0])
    except opening.Refusal as refusal:
        if refusal.status == kinds.UNSUPPORTED:
            warnings.append(f"sampling cpu-clock, as cycles cannot be sampled here: {refusal.cause}")
            modes = "".join(letter for letter in found[2] if letter in "ukh")
            return resolve(f"cpu-clock{found[1]}{modes}".removesuffix(":"))
    return events


def _check(event: Event) -> list[str]:
    """Raise Error for an event that cannot be sampled. Returns warnings about what has no effect."""
    if re.match(_AUX_PMUS, event.pmu):
        raise Error(f"cannot record {event.label!r}: {event.pmu} needs an AUX buffer, which is not supported")
    if event.tool or event.uncore:
        what = "is not a kernel event" if event.tool else "does not belong to a task or an instruction"
        raise Error(f"cannot sample {event.label!r}: it {what}; count it with 'pmutrace stat'")
    call_graph = event.options.get("call-graph")
    honoured = {"fp": ("call-graph",), "dwarf": ("call-graph", "stack-size")}.get(str(call_graph), ())
    ignored = [f"the term {key!r}" for key in event.options if key not in honoured]
    ignored += [f"the modifier {letter!r}" for letter in "WbR" if letter in event.modifiers]
    return event.warnings + [f"{what} of {event.label} has no effect on a recording" for what in ignored]
