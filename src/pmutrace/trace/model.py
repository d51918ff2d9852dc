"""The layout of the traces that pmutrace writes.

The metadata and the writers of both domains are all made from this one model. Every field is little-endian,
and there is no padding.
"""

from __future__ import annotations

from pmutrace.tuples import NamedTuple

FORMAT_VERSION = 2
# This file has the same content in all the folders that rotation has split one trace into.
LINEAGE = ".lineage"
MAGIC = 0xC1FC1FC1
UNREAD = 2**64 - 1  # the value of a counter that could not be read


class Integer(NamedTuple):
    size: int  # in bytes
    signed: bool = False
    base: int = 10
    is_clock: bool = False


class Enum(NamedTuple):
    integer: Integer
    labels: tuple[tuple[str, int], ...]


class Double(NamedTuple):
    size: int = 8


class String(NamedTuple):
    """UTF-8 that ends at a NUL."""


class Text(NamedTuple):
    """UTF-8 in a fixed number of bytes, cut at the first NUL."""

    size: int


class Array(NamedTuple):
    element: Integer
    length: int


class Sequence(NamedTuple):
    """An array whose length is in an earlier field of the same structure."""

    element: Integer
    length_field: str


FieldType = Integer | Enum | Double | String | Text | Array | Sequence

U8, U16, U32, U64 = Integer(1), Integer(2), Integer(4), Integer(8)
S8, S16, S32, S64 = (Integer(size, signed=True) for size in (1, 2, 4, 8))
ADDRESS = Integer(8, base=16)
TIMESTAMP = Integer(8, is_clock=True)  # CLOCK_MONOTONIC, in ns


class Field(NamedTuple):
    name: str
    type: FieldType


class Counter(NamedTuple):
    """Where the values of one counter field come from."""

    field: str
    spec: str
    scope: str  # "cpu" or "thread"
    source: str  # such as "perf_event" or "getrusage"
    user_only: bool = False  # Kernel-mode counts were asked for, and denied.
    identity: str = ""  # Its encoding and modes as asked for. Older traces have none.


class Metric(NamedTuple):
    """A metric that a trace was recorded for. Its formula names counters by their identities."""

    name: str
    formula: str  # It includes the scale.
    unit: str
    scale: str
    groups: str


def metrics_env(metrics: tuple[Metric, ...]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (f"metric_{index}_{key}", value)
        for index, metric in enumerate(metrics)
        for key, value in zip(Metric._fields, metric, strict=True)
    )


def metrics_in(env: dict[str, str | int]) -> list[Metric]:
    metrics: list[Metric] = []
    while f"{(prefix := f'metric_{len(metrics)}_')}name" in env:
        metrics.append(Metric(*(str(env.get(prefix + key, "")) for key in Metric._fields)))
    return metrics


class EventClass(NamedTuple):
    """An event's bytes are EVENT_HEADER, the stream's context, `context`, then `fields`."""

    id: int
    name: str
    fields: tuple[Field, ...]
    context: tuple[Field, ...] = ()


class Layout(NamedTuple):
    """One trace folder: a channel's events, in one stream class."""

    domain: str  # "kernel" or "user"
    packet_context: tuple[Field, ...]
    context: tuple[Field, ...]
    events: tuple[EventClass, ...]
    counters: tuple[Counter, ...] = ()
    env: tuple[tuple[str, str | int], ...] = ()


# native/core/packet.h has these as C structures.
PACKET_HEADER = (
    Field("magic", Integer(4, base=16)),
    Field("stream_id", U32),
    Field("stream_instance_id", U64),
)
PACKET_CONTEXT = (
    Field("timestamp_begin", TIMESTAMP),
    Field("timestamp_end", TIMESTAMP),
    Field("content_size", U64),
    Field("packet_size", U64),
    Field("events_discarded", U64),
)
CPU_PACKET_CONTEXT = (*PACKET_CONTEXT, Field("packet_seq_num", U64), Field("cpu_id", U32))
EVENT_HEADER = (Field("id", U16), Field("timestamp", TIMESTAMP))


def size_of(type_: FieldType) -> int | None:
    """A type's size in bytes, or None where it depends on the value."""
    if isinstance(type_, Enum):
        return type_.integer.size
    if isinstance(type_, Array):
        return type_.element.size * type_.length
    return None if isinstance(type_, String | Sequence) else type_.size
