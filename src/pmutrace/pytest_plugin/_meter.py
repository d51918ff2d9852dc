"""Turn many calls of one function into a figure for each event."""

from __future__ import annotations

import contextlib
import gc
import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from pmutrace._native import heap, tracer
from pmutrace.counting.block import count
from pmutrace.counting.kinds import ESTIMATED
from pmutrace.errors import Error
from pmutrace.pytest_plugin._verdict import Figure

if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator

    from pmutrace.counting.readings import Reading

# With the first call and the settling ones, that is past the eight after which CPython 3.11 specializes code.
WARM_UP_CALLS = 7
WARM_UP_SECONDS = 2.0  # A function this slow has warmed up within a call.
SETTLING_CALLS = 2
COUNTED_CALLS = 7
MAX_ROUNDS = 3
_BUSY_SHARE = 0.1


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Result(NamedTuple):
    spec: str  # As it was asked for. One spec can stand for several events.
    event: str
    figure: Figure | None
    note: str  # Without a figure, why.


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


async def _await_nothing(*args: Any, **kwargs: Any) -> None:
    pass


class Meter:
    """Counters that are open from before the first call, so as to follow a pool of threads that it starts."""

    def __init__(self, specs: tuple[str, ...]) -> None:
        self._counts: dict[str, count] = {}
        self._refused: list[Result] = []
        self._results: list[Result] = []
        self._calls = 1
        self._earlier_threads = [t for t in threading.enumerate() if t is not threading.current_thread()]
        self.is_recorded = tracer.records_calls()
        for spec in dict.fromkeys(specs):
            try:
                with count(spec, inherit=True) as counts:
                    self._counts[spec] = counts
            except Error as error:
                self._refused.append(Result(spec, spec, None, str(error)))

    def close(self) -> None:
        while self._counts:
            self._counts.popitem()[1].close()

    def repeat(self, call: Call, is_acceptable: Callable[[list[Result]], bool]) -> list[Result]:
        __tracebackhide__ = True
        with self._repeating(call.function, _nothing, is_acceptable) as functions:
            for function in functions:
                self._enter()
                function(*call.args, **call.kwargs)
                self._leave()
        return self._results

    async def repeat_awaiting(
        self, call: Call, is_acceptable: Callable[[list[Result]], bool]
    ) -> list[Result]:
        __tracebackhide__ = True
        with self._repeating(call.function, _await_nothing, is_acceptable) as functions:
            for function in functions:
                self._enter()
                await function(*call.args, **call.kwargs)
                self._leave()
        return self._results

    def _enter(self) -> None:
        for counts in self._counts.values():
            counts.__enter__()

    def _leave(self) -> None:
        for counts in self._counts.values():
            counts.__exit__(None, None, None)

    @contextlib.contextmanager
    def _repeating(
        self, function: Any, nothing: Any, is_acceptable: Callable[[list[Result]], bool]
    ) -> Iterator[Iterator[Any]]:
        with contextlib.closing(self._plan(function, nothing, is_acceptable)) as functions:
            try:
                yield functions
            except BaseException as error:
                error.add_note(
                    f"This was call {self._calls}: counted code is run many times, and must allow that."
                )
                raise

    def _plan(
        self, function: Any, nothing: Any, is_acceptable: Callable[[list[Result]], bool]
    ) -> Generator[Any, None, None]:
        """What to call next. Two recordings get the same number of calls, so that they can be compared."""
        deadline = time.monotonic() + WARM_UP_SECONDS
        for _ in range(0 if self.is_recorded else WARM_UP_CALLS):
            if time.monotonic() < deadline:
                self._calls += 1
                yield function
        for _ in range(MAX_ROUNDS):
            with _level_memory():
                yield from self._sample(function, SETTLING_CALLS)
                clocks = self._cpu_times()
                samples = yield from self._sample(function, COUNTED_CALLS)
                caveat = self._uncounted_work(clocks)
                calls = self._calls
                overheads = yield from self._sample(nothing, COUNTED_CALLS)
                self._calls = calls
            latest = [_result(*key, samples[key], overheads[key], caveat) for key in samples] + self._refused
            # A disturbance only ever adds, and passes; a regression is there in every round.
            self._results = list(map(_lower, self._results or latest, latest))
            if self.is_recorded or is_acceptable(self._results):
                break

    def _sample(
        self, function: Any, calls: int
    ) -> Generator[Any, None, dict[tuple[str, str], list[Reading]]]:
        readings: dict[tuple[str, str], list[Reading]] = {}
        for _ in range(calls):
            self._calls += 1
            yield function
            # Before the readings are made, lest they land beside the call's garbage and pin its arenas.
            gc.collect()
            for spec, counts in self._counts.items():
                for event, reading in counts.items():
                    readings.setdefault((spec, event), []).append(reading)
        return readings

    def _cpu_times(self) -> dict[threading.Thread, int]:
        times = {}
        for thread in (threading.current_thread(), *self._earlier_threads):
            # The kernel's name for a thread's CPU clock. pthread_getcpuclockid can crash on one that ended.
            try:
                times[thread] = time.clock_gettime_ns(~thread.native_id << 3 | 6)  # type: ignore[operator]
            except (OSError, TypeError):
                pass
        return times

    def _uncounted_work(self, before: dict[threading.Thread, int]) -> str:
        spent = {thread: now - before.get(thread, now) for thread, now in self._cpu_times().items()}
        own = spent.pop(threading.current_thread(), 0)
        busy = ", ".join(repr(thread.name) for thread, used in spent.items() if used > own * _BUSY_SHARE)
        return busy and f"the work of thread {busy} is not counted, since the counted code did not start it"


@contextlib.contextmanager
def _level_memory() -> Iterator[None]:
    """Keep what pytest and earlier tests left on the heap out of the allocators' and the collector's work."""
    gc.freeze()
    gc.collect()
    heap.level()
    try:
        yield
    finally:
        heap.release()
        gc.unfreeze()


def _result(spec: str, event: str, samples: list[Reading], overheads: list[Reading], caveat: str) -> Result:
    for reading in samples:
        if reading.value is None:
            return Result(spec, event, None, reading.note or reading.status)
    value, noise = _middle_and_spread(samples)
    overhead, overhead_noise = _middle_and_spread(overheads)
    if any(reading.status == ESTIMATED for reading in samples):
        caveat = "the counts are estimates, since the PMU was shared; count fewer events"
    figure = Figure(max(0, value - overhead), noise + overhead_noise, samples[0].user_only)
    return Result(spec, event, figure, caveat)


def _middle_and_spread(readings: list[Reading]) -> tuple[int, int]:
    """The median, and the range without the lowest and the highest: 0 only where all are the same."""
    values = sorted(reading.value for reading in readings if reading.value is not None) or [0]
    inner = values[1:-1] or values
    return values[len(values) // 2], max(inner[-1] - inner[0], int(values[-1] > values[0]))


def _lower(earlier: Result, later: Result) -> Result:
    if earlier.figure is None or (later.figure is not None and later.figure.value < earlier.figure.value):
        return later
    return earlier
