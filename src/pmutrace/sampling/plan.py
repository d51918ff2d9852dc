"""How one sampled event is opened, and how its samples are laid out in the trace."""

from __future__ import annotations

import re
import time

from pmutrace.control.settings import Channel, Context, Rule
from pmutrace.errors import Error
from pmutrace.events.event import BREAKPOINT, SOFTWARE, Event
from pmutrace.events.resolver import resolve
from pmutrace.system import sysfs
from pmutrace.trace import model
from pmutrace.trace.model import Field
from pmutrace.tuples import NamedTuple

MAX_COUNTERS = 32
DEFAULT_FREQUENCY = 4000
CLOCK = {"use_clockid": 1, "clockid": time.CLOCK_MONOTONIC}

# PERF_SAMPLE_*
IP, TID, TIME, READ, CALLCHAIN, PERIOD, IDENTIFIER = 1, 2, 4, 16, 32, 256, 65536
_AUX_PMUS = r"intel_pt|intel_bts|cs_etm|arm_spe|hisi_ptt"
_CLOCKS = (0, 1)  # PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK
_SHORTEST_TIMER = (
    10_000  # The kernel lengthens a clock's period to this, and still reports the one asked for.
)
_MAX_RATE = "/proc/sys/kernel/perf_event_max_sample_rate"


class Piece(NamedTuple):
    """Some fields, and the step of native/samples that writes them."""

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


def can_carry(context: Context) -> bool:
    return context.kind == "counter" or context.source in _TASK_CONTEXTS


def highest_frequency() -> int:
    return int(sysfs.read(_MAX_RATE) or DEFAULT_FREQUENCY)


def piece_of(context: Context) -> Piece:
    if context.kind == "counter":
        return Piece("c", (Field(context.field, model.U64),))
    if context.source not in _TASK_CONTEXTS:
        known = ", ".join(_TASK_CONTEXTS)
        raise Error(f"a sample cannot carry the context {context.text!r}; it can have counters and {known}")
    return _TASK_CONTEXTS[context.source]


def fields_of(pieces: list[Piece]) -> tuple[Field, ...]:
    return tuple(field for piece in pieces for field in piece.fields)


class Plan:
    def __init__(self, event_id: int, rule: Rule, channel: Channel) -> None:
        if rule.filter:
            raise Error(f"a filter cannot apply to the samples of {rule.name!r}: put --filter before that -e")
        self.events = resolve(rule.name)  # One for each PMU that has it.
        self.warnings = [warning for event in self.events for warning in _check(event)]
        contexts = channel.contexts + rule.contexts
        self.counters = [context for context in contexts if context.kind == "counter"]
        if len(self.counters) > MAX_COUNTERS:
            raise Error(f"a sample can carry up to {MAX_COUNTERS} counters")
        first = self.events[0]
        asks_for_stack = first.options.get("call-graph") == "fp"
        self.has_stack = asks_for_stack or any(c.source.startswith("callstack-") for c in contexts)
        payload = [*_PAYLOAD, *[_stack("s", "callchain")] * self.has_stack]
        self.steps = "".join(piece.step for piece in [*map(piece_of, contexts), *payload]).encode()
        own = fields_of([piece_of(context) for context in rule.contexts])
        self.event_class = model.EventClass(event_id, first.label, fields_of(payload), own)
        self.rate = self._rate(first, channel)
        # Asked for the period, software events sample every time. At 1, that spares them from throttling.
        period = self.rate.get("sample_period", 0)
        self.fixed_period = period if period > 1 else 0

    def settings(self) -> dict[str, int]:
        optional = PERIOD * (not self.fixed_period) | READ * bool(self.counters) | CALLCHAIN * self.has_stack
        return {**self.rate, **CLOCK, "sample_type": IDENTIFIER | IP | TID | TIME | optional}

    def _rate(self, event: Event, channel: Channel) -> dict[str, int]:
        period = event.sample_period or (not event.sample_freq and channel.sample_period)
        frequency = event.sample_freq or channel.sample_freq
        if not (period or frequency):
            period = 1 if event.type == BREAKPOINT else event.default_period
        if 0 < period < _SHORTEST_TIMER and event.type == SOFTWARE and event.config in _CLOCKS:
            period = _SHORTEST_TIMER
            self.warnings.append(f"sampling {event.label} every {period} ns, as the kernel does no less")
        if period:
            return {"sample_period": period}
        most = highest_frequency()
        if frequency > most:
            self.warnings.append(f"sampling {event.label} at {most} Hz, the most that {_MAX_RATE} allows")
        return {"sample_freq": min(frequency or DEFAULT_FREQUENCY, most)}


def _check(event: Event) -> list[str]:
    """Refuse what cannot be sampled. Returns warnings."""
    if re.match(_AUX_PMUS, event.pmu):
        raise Error(f"cannot record {event.label!r}: {event.pmu} needs an AUX buffer, which is not supported")
    if event.tool or event.uncore:
        what = "is not a kernel event" if event.tool else "belongs to no task or instruction"
        raise Error(f"cannot sample {event.label!r}: it {what}; count it with 'pmutrace stat'")
    ignored = [f"the term {key!r}" for key, v in event.options.items() if (key, v) != ("call-graph", "fp")]
    ignored += [f"the modifier {letter!r}" for letter in "WbR" if letter in event.modifiers]
    return event.warnings + [f"{what} of {event.label} has no effect on a recording" for what in ignored]
