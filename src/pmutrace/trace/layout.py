"""The layout of a trace that is being read. Both versions of CTF build one for the C decoder."""

from __future__ import annotations

from pmutrace.errors import Error
from pmutrace.trace.fields import Field
from pmutrace.tuples import NamedTuple

NS_PER_S = 10**9

MAX_DEPTH = 64
MAX_FIELDS = 500_000  # with every use of a type and every label counted
MAX_REGISTERS = 16_384
MAX_ALIGN = 2**20  # in bits

# A field with a role controls decoding. These fields have the first registers, in the same order as in
# native/decode/layout.h.
HEADER_ROLES = ("magic", "stream_id", "stream_instance_id")
CONTEXT_ROLES = (
    "timestamp_begin",
    "timestamp_end",
    "content_size",
    "packet_size",
    "events_discarded",
    "packet_seq_num",
)
ROLES = (*HEADER_ROLES, *CONTEXT_ROLES, "id")


class MetadataError(Error):
    """Metadata that cannot be used."""

    def __init__(self, cause: str, offset: int = 0) -> None:
        super().__init__(cause)
        self.offset = offset


class Clock(NamedTuple):
    frequency: int
    offset: int  # from the origin, in ns
    origin: str = ""  # It is empty for the epoch. Only times with the same origin can be compared.


class EventLayout(NamedTuple):
    id: int
    name: str
    context: Field | None
    payload: Field | None
    fields: tuple[Field, ...]  # all that a user sees, from the packet's context to the payload
    payload_start: int


class StreamLayout(NamedTuple):
    id: int
    packet_context: Field | None
    event_header: Field | None
    event_context: Field | None
    clock: Clock | None
    events: tuple[EventLayout, ...]  # by id


class Layout(NamedTuple):
    uuid: str
    packet_header: Field | None
    streams: tuple[StreamLayout, ...]
    registers: int
    is_cut_short: bool


def make_clock(frequency: int, seconds: int, cycles: int, origin: str = "") -> Clock:
    """A clock whose zero lies some seconds and cycles after its origin."""
    more, cycles = divmod(cycles, frequency)
    # In floating point, as the decoder and babeltrace2 convert cycles.
    offset = (seconds + more) * NS_PER_S + (
        cycles if frequency == NS_PER_S else int(1e9 * cycles / frequency)
    )
    if not -(2**63) <= offset < 2**63:
        raise MetadataError("a clock's offset is more than 292 years from 1970")
    return Clock(frequency, offset, origin)
