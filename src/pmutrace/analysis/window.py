"""The part of a trace that --begin and --end choose."""

from __future__ import annotations

import time

from pmutrace.errors import Error
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.trace.reader import Reader

SINCE_EPOCH, SINCE_START, SINCE_MIDNIGHT = range(3)
_SECOND = 10**9
_HALF_DAY = 12 * 3600 * _SECOND
_LATEST = 2**63 - 1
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

    def within(self, trace: Reader) -> Window:
        return self

    def touches(self, begin: int | None, end: int | None) -> bool:
        is_before = end is not None and self.begin is not None and end < self.begin
        is_after = begin is not None and self.end is not None and begin > self.end
        return not (is_before or is_after)

    def lost_in(self, trace: Reader) -> tuple[int, int]:
        """The events and the packets that may have been lost inside it."""
        losses = [loss for loss in trace.losses if self.touches(loss.begin, loss.end)]
        return sum(loss.events for loss in losses), sum(loss.packets for loss in losses)


class Moment(NamedTuple):
    """A time as the user gave it."""

    origin: int
    ns: int

    def since_epoch(self, start: int) -> int:
        """`start` is the time of the trace's first event."""
        if self.origin != SINCE_MIDNIGHT:
            return min(self.ns + (start if self.origin == SINCE_START else 0), _LATEST)
        year, month, day, *_ = time.localtime(start // _SECOND)
        seconds, fraction = divmod(self.ns, _SECOND)
        # mktime accepts a day or a number of seconds that is out of range.
        today, tomorrow = (
            int(time.mktime((year, month, day + more, 0, 0, seconds, 0, 0, -1))) * _SECOND + fraction
            for more in (0, 1)
        )
        # A trace may go on past midnight.
        return tomorrow if today < start - _HALF_DAY else today


class Choice(NamedTuple):
    """A window whose ends may depend on when a trace starts."""

    begin: Moment | None = None
    end: Moment | None = None

    def within(self, trace: Reader) -> Window:
        if self == (None, None) or (first := next(trace.cursor(), None)) is None:
            return Window()
        if (start := first.timestamp) is None:
            raise Error(f"the events in {trace.path} have no time: leave out --begin and --end")
        begin, end = (None if moment is None else moment.since_epoch(start) for moment in self)
        if begin is not None and end is not None and begin > end:
            raise Error("--begin is after --end: swap them")
        return Window(begin, end)
