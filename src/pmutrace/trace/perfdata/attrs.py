"""The perf_event_attr of a recorded event."""

from __future__ import annotations

from typing import NamedTuple

from pmutrace.trace.perfdata.binary import Bytes

# PERF_SAMPLE_*
IP, TID, TIME, ADDR, READ, CALLCHAIN = (1 << bit for bit in range(6))
PERIOD, RAW, BRANCH_STACK, STACK_USER = 1 << 8, 1 << 10, 1 << 11, 1 << 13
KNOWN_SAMPLE_FIELDS = (1 << 25) - 1
KNOWN_READ_FIELDS = (1 << 5) - 1
HARDWARE, SOFTWARE, TRACEPOINT = range(3)

_FORM = "IIQQQQ8s24xQQ8xQ"
_SIZE = 104
_BRANCH_CALL_STACK = 1 << 11
_FLAGS = {"inherit": 1, "exclude_user": 4, "exclude_kernel": 5, "freq": 10, "sample_id_all": 18}
# The events' names by `config`, for a file that was cut short before its own list of names.
_NAMES = {
    HARDWARE: "cycles instructions cache-references cache-misses branches branch-misses bus-cycles "
    "stalled-cycles-frontend stalled-cycles-backend ref-cycles",
    SOFTWARE: "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults major-faults "
    "alignment-faults emulation-faults dummy bpf-output cgroup-switches",
}


class Attr(NamedTuple):
    type: int
    config: int
    period: int  # or the frequency
    sample_type: int
    read_format: int
    flags: frozenset[str]
    branch_type: int
    user_registers: int
    interrupt_registers: int
    ids: bytes

    @property
    def calls_are_branches(self) -> bool:
        return bool(self.sample_type & BRANCH_STACK and self.branch_type & _BRANCH_CALL_STACK)

    @property
    def has_stack(self) -> bool:
        return bool(self.sample_type & (CALLCHAIN | STACK_USER)) or self.calls_are_branches

    @property
    def plain_name(self) -> str:
        names = _NAMES.get(self.type, "").split()
        name = names[self.config] if self.config < len(names) else f"{self.type}/config={self.config:#x}/"
        if "exclude_kernel" in self.flags:
            return f"{name}:u"
        return f"{name}:k" if "exclude_user" in self.flags else name


def parse(data: bytes, ids: bytes, order: str) -> Attr:
    """An older perf's attr is shorter, and a newer one's is longer."""
    fields = Bytes(data.ljust(_SIZE, b"\0"), order).unpack(_FORM)
    type_, _, config, period, sample_type, read_format, bits, *masks = fields
    # A big-endian compiler fills each byte of a bit field from its highest bit.
    flags = {name for name, n in _FLAGS.items() if bits[n // 8] >> (7 - n % 8 if order == ">" else n % 8) & 1}
    branch_type, user, interrupt = masks
    return Attr(
        type_, config, period, sample_type, read_format, frozenset(flags), branch_type, user, interrupt, ids
    )
