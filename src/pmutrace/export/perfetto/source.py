"""One of the CTF traces in a folder, ready to be folded."""

from __future__ import annotations

from collections.abc import Callable

from pmutrace._native.decode import Cursor
from pmutrace._native.fold import fold
from pmutrace.analysis.part import loss_windows
from pmutrace.analysis.plan import BY_FIELD, ENTER, NO_WEIGHT, SWITCH, Plan
from pmutrace.errors import Error
from pmutrace.export.perfetto.tracks import is_id
from pmutrace.trace.catalog import EventClass
from pmutrace.trace.reader import Reader

_TIMES = 2  # The fold's first two measures are times. The counters follow.


class Source:
    """The fold pairs the trace's events into slices, in the same way as for a report."""

    def __init__(self, trace: Reader, classes: list[EventClass], streams: list[int]) -> None:
        self.trace, self.classes, self.streams = trace, classes, streams
        self.part = trace.parts[classes[0].part]
        self.plan = Plan(self.part, classes, "name")
        # Only slices are drawn, so the fold does not have to sum samples or stacks.
        self.steps = tuple(
            step._replace(counters=step.counters[: len(self.plan.counters)], measure=0, weight=NO_WEIGHT)
            for step in self.plan.steps
        )
        self.begin = self._first_time(streams) or 0
        # A stream with no clock sorts as if at time 0.
        self.clockless = [s for s in streams if self._first_time([s]) is None] if self.begin <= 0 else []

    def _first_time(self, streams: list[int]) -> int | None:
        first = next(self.trace.cursor(streams=streams), None)
        return 0 if first is None else first.timestamp

    def first_tids(self) -> dict[int, int]:
        """The first thread to run in each stream, for probes whose events do not name their thread.

        The CPU's first switch says which thread ran before it.
        """
        actions = {each.index_: step.action for each, step in zip(self.classes, self.steps, strict=True)}
        switches = [index for index, action in actions.items() if action == SWITCH]
        found = {}
        for stream in self.streams if switches and ENTER in actions.values() else ():
            event = next(self.trace.cursor(switches, streams=[stream]), None)
            if event is not None and not event._gaps and is_id(tid := event.get("prev_tid")):
                found[event._stream_index] = tid
        return found

    def fold(self, cursor: Cursor, begin: int, progress: Callable[[int], object], listener: object) -> None:
        plan = self.plan
        try:
            fold(
                cursor,
                self.steps,
                first_class=self.classes[0].index_,
                measures=_TIMES + len(plan.counters),
                grouping=BY_FIELD,  # No step has a field to group by, so the fold sums no rows.
                is_per_cpu=plan.is_per_cpu,
                has_switches=plan.has_switches,
                follows_tasks=plan.follows_tasks,
                is_foreign=plan.is_foreign,
                windows=loss_windows(self.trace, self.part, plan, self.streams),
                tree=False,
                buckets=0,
                symbol=None,
                progress=progress,
                begin=begin,
                listener=listener,
            )
        except MemoryError:
            raise Error(
                f"{self.part.folder} has more threads, tasks or open spans than fit in memory; "
                "export it as Parquet"
            ) from None
