"""The stretch of a trace that --begin and --end choose."""

from __future__ import annotations

from pmutrace.tuples import NamedTuple

_CUT = (
    "only part of the trace is counted: a call that crosses its edge is marked as unfinished, "
    "and has what its thread counted between events inside"
)


class Window(NamedTuple):
    """In ns since the epoch, with both ends included."""

    begin: int | None = None
    end: int | None = None

    @property
    def notes(self) -> list[str]:
        return [] if self == (None, None) else [_CUT]

    def touches(self, begin: int | None, end: int | None) -> bool:
        is_before = end is not None and self.begin is not None and end < self.begin
        is_after = begin is not None and self.end is not None and begin > self.end
        return not (is_before or is_after)
