"""Call a function many times, and compute a value and its noise for each event."""

from __future__ import annotations

import contextlib
import gc
import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from pmutrace._native import heap, tracer
from pmutrace.counting import gauges
from pmutrace.counting.block import count
from pmutrace.counting.kinds import DENIED, ESTIMATED, UNSUPPORTED
from pmutrace.errors import Error
from pmutrace.events.gauges import BYTECODES, PEAK_BYTES
from pmutrace.pytest_plugin import _events
from pmutrace.pytest_plugin._verdict import Figure

if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator

    from pmutrace.counting.readings import Reading

# CPython 3.11 specializes code after eight calls. With the first call and the settling calls, we make ten.
WARM_UP_CALLS = 7
WARM_UP_SECONDS = 2.0  # A function this slow has warmed up within a call.
SETTLING_CALLS = 2
COUNTED_CALLS = 7
AGREEING_CALLS = 3  # A gauge slows the code, so its measurement ends early if this many calls are equal.
MAX_ROUNDS = 3
_REAL, _EMPTY = "the function", "an empty function"
_PEAK_NOISE = 128  # A path or a time that is a digit longer in another run takes a few bytes more.
_THREAD_NOISE = {BYTECODES: 200, PEAK_BYTES: 4096}
_BUSY_SHARE = 0.1


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    setup: Callable[[], object] | None = None


class Result(NamedTuple):
    spec: str  # As it was asked for. One spec can stand for several events.
    event: str
    figure: Figure | None
    note: str  # A warning about the figure, or the reason that there is none.


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


async def _await_nothing(*args: Any, **kwargs: Any) -> None:
    pass


class Meter:
    """Measures one function.

    The counters open before the first call, so that they also count a pool of threads that this call starts.
    The caller makes the first call itself, and then calls `step` or `step_awaiting` until `is_done`.
    """

    def __init__(self, specs: tuple[str, ...], is_acceptable: Callable[[list[Result]], bool]) -> None:
        self._is_acceptable = is_acceptable
        # Each gauge has calls of its own, after those of the kernel's counters.
        self._passes: dict[str | None, dict[tuple[str, str], count]] = {
            gauge: {} for gauge in (None, *_events.GAUGES)
        }
        self._active: list[count] = []
        self._refused: list[Result] = []
        self._calls = 1
        self._earlier_threads = [t for t in threading.enumerate() if t is not threading.current_thread()]
        self.results: list[Result] = []
        self.is_recorded = tracer.records_calls()
        self.is_done = False
        self._turns = self._plan()
        self._is_warming = True
        for spec in dict.fromkeys(specs):
            self.add(spec)

    def add(self, spec: str) -> bool:
        """Count this spec too. Returns whether the machine can count it."""
        try:
            opened = [(part, gauge, count(part, inherit=True)) for part, gauge in _events.split_gauges(spec)]
            for _, _, counts in opened:
                with counts:
                    pass
        except Error as error:
            self._refused.append(Result(spec, spec, None, str(error)))
            return False
        for part, gauge, counts in opened:
            self._passes[gauge][spec, part] = counts
        lacking = (UNSUPPORTED, DENIED)
        return not any(reading.status in lacking for *_, counts in opened for reading in counts.values())

    def close(self) -> None:
        self._turns.close()
        for counters in self._passes.values():
            while counters:
                counters.popitem()[1].close()

    def step(self, call: Call) -> None:
        """Make the next call of the function, and the calls of an empty one that follow it."""
        __tracebackhide__ = True
        with self._noting_the_call():
            for function in self._functions(call, _nothing):
                self._enter()
                try:
                    function(*call.args, **call.kwargs)
                finally:
                    self._leave()

    async def step_awaiting(self, call: Call) -> None:
        __tracebackhide__ = True
        with self._noting_the_call():
            for function in self._functions(call, _await_nothing):
                self._enter()
                try:
                    await function(*call.args, **call.kwargs)
                finally:
                    self._leave()

    def _functions(self, call: Call, nothing: Any) -> Iterator[Any]:
        if self._calls == 1:
            next(self._turns)
        self._calls += 1
        if call.setup:
            call.setup()
            if not self._is_warming:  # Or the set-up's garbage could start a collection during the call.
                gc.collect()
        yield call.function
        while (turn := next(self._turns, None)) == _EMPTY:
            yield nothing
        self.is_done = turn is None

    def _enter(self) -> None:
        for counts in self._active:
            counts.__enter__()

    def _leave(self) -> None:
        for counts in self._active:
            counts.__exit__(None, None, None)

    @contextlib.contextmanager
    def _noting_the_call(self) -> Iterator[None]:
        number = self._calls + 1
        try:
            yield
        except BaseException as error:
            error.add_note(f"This was call {number}: counted code is run many times, and must allow that.")
            raise

    def _plan(self) -> Generator[str, None, None]:
        """Yield what to call next. Under a recording the number of calls is fixed, so that traces compare."""
        self._active = list(self._passes[None].values())
        deadline = time.monotonic() + WARM_UP_SECONDS
        for _ in range(0 if self.is_recorded else WARM_UP_CALLS):
            if time.monotonic() < deadline:
                yield _REAL
        self._is_warming = False
        yield from self._rounds(None)
        self.results += self._refused
        for gauge in _events.GAUGES:
            if self._passes[gauge] and not self.is_recorded:
                yield from self._rounds(gauge)
        if any(result.note == gauges.WITH_THREADS for result in self.results):
            self.results = list(map(self._allowing_for_threads, self.results))

    def _rounds(self, gauge: str | None) -> Generator[str, None, None]:
        counters = self._passes[gauge]
        self._active = list(counters.values())
        results: list[Result] = []
        for _ in range(MAX_ROUNDS):
            with _level_memory(for_faults=gauge is None):
                yield from self._sample(counters, _REAL, 1 if gauge else SETTLING_CALLS)
                clocks = self._cpu_times()
                samples = yield from self._sample(counters, _REAL, COUNTED_CALLS if counters else 0, gauge)
                caveat = self._uncounted_work(clocks)
                overheads = yield from self._sample(counters, _EMPTY, COUNTED_CALLS, gauge)
            latest = [_result(*key, samples[key], overheads[key], caveat) for key in samples]
            # A disturbance only adds to a count, and is temporary. A regression shows in every round.
            results = list(map(_lower, results or latest, latest))
            if self.is_recorded or self._is_acceptable(results):
                break
        self.results += results

    def _sample(
        self, counters: dict[tuple[str, str], count], turn: str, calls: int, gauge: str | None = None
    ) -> Generator[str, None, dict[tuple[str, str], list[Reading]]]:
        readings: dict[tuple[str, str], list[Reading]] = {}
        for made in range(1, calls + 1):
            yield turn
            # Collect first. Or the readings could be allocated among the call's garbage, and keep its arenas
            # alive.
            gc.collect()
            for (spec, _), counts in counters.items():
                for event, reading in counts.items():
                    readings.setdefault((spec, event), []).append(reading)
            if gauge and made == AGREEING_CALLS and all(map(_agree, readings.values())):
                break
        return readings

    def _allowing_for_threads(self, result: Result) -> Result:
        """Raise the noise of a gauge for code with threads.

        How threads take turns depends on the machine's load. It may be the same in all calls of one run, so
        the measured noise is too low.
        """
        for gauge, noise in _THREAD_NOISE.items():
            if result.figure and any(result.event in counts for counts in self._passes[gauge].values()):
                return result._replace(figure=result.figure._replace(noise=max(result.figure.noise, noise)))
        return result

    def _cpu_times(self) -> dict[threading.Thread, int]:
        times = {}
        for thread in (threading.current_thread(), *self._earlier_threads):
            # This is the kernel's id of a thread's CPU clock. pthread_getcpuclockid can crash on a thread
            # that has ended.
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
def _level_memory(for_faults: bool) -> Iterator[None]:
    """Put the heap into a known state, so that what pytest and earlier tests left does not change a count."""
    gc.freeze()
    gc.collect()
    if for_faults:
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
    if samples[0].source == gauges.SOURCE:
        caveat = samples[0].note or caveat
        noise = max(noise, _PEAK_NOISE) if samples[0].unit == "bytes" else noise
    figure = Figure(max(0, value - overhead), noise + overhead_noise, samples[0].user_only)
    return Result(spec, event, figure, caveat)


def _agree(readings: list[Reading]) -> bool:
    return len({reading.value for reading in readings}) == 1


def _middle_and_spread(readings: list[Reading]) -> tuple[int, int]:
    """The median, and the range without the lowest and the highest value.

    The range is 0 only if all values are equal.
    """
    values = sorted(reading.value for reading in readings if reading.value is not None) or [0]
    inner = values[1:-1] or values
    return values[len(values) // 2], max(inner[-1] - inner[0], int(values[-1] > values[0]))


def _lower(earlier: Result, later: Result) -> Result:
    if earlier.figure is None or (later.figure is not None and later.figure.value < earlier.figure.value):
        return later
    return earlier
