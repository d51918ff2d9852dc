"""Measure the calls of one test, and decide whether the test passes."""

from __future__ import annotations

import functools
import inspect
import shlex
import sys
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from pmutrace import isolation
from pmutrace._native.isolation import with_spare_frames
from pmutrace.errors import Error
from pmutrace.pytest_plugin import _events, _naming, _verdict
from pmutrace.pytest_plugin._meter import Call, Meter
from pmutrace.pytest_plugin._verdict import Row

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from pmutrace.pytest_plugin._meter import Result
    from pmutrace.pytest_plugin._settings import Settings
    from pmutrace.pytest_plugin._verdict import Figure


class Counters:
    """The value of the `counters` fixture."""

    def __init__(self, budget: Budget, setup: Callable[[], object] | None = None) -> None:
        self._budget, self._setup = budget, setup

    @with_spare_frames
    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._budget.measure(Call(function, args, kwargs, self._setup))

    @with_spare_frames
    def with_setup(self, setup: Callable[[], object]) -> Counters:
        """The same fixture, which runs `setup()` before each call, and does not count it."""
        __tracebackhide__ = True
        if not callable(setup):
            _fail(f"with_setup needs a function, not a {type(setup).__name__}: write with_setup(f)")
        return Counters(self._budget, functools.partial(_set_up, setup))


def _set_up(setup: Callable[[], object]) -> None:
    __tracebackhide__ = True
    result = setup()
    if inspect.iscoroutine(result):
        result.close()
        _fail("with_setup needs a plain function: an async one would never be awaited")


def _fixtures_are_new() -> None:
    """The set-up of a test that is run again. It is empty, because pytest has already made new fixtures."""


def is_repeated_in_place(item: pytest.Item, settings: Settings) -> bool:
    """Whether all calls must share their fixtures, because a version 1 baseline was measured that way."""
    old = settings.baseline
    return bool(old and old.version == 1 and not settings.save and _naming.identify(item)[1] in old.tests)


class Budget:
    def __init__(self, item: pytest.Item, settings: Settings, markers: list[pytest.Mark]) -> None:
        __tracebackhide__ = True
        self._item, self._settings = item, settings
        self._test = _naming.identify(item)[1]
        self._is_async = inspect.iscoroutinefunction(getattr(item, "obj", None))
        self._started = self._finished = 0
        self._is_measuring = self._is_recorded = False
        self._meter: Meter | None = None
        self.wants_rerun = False
        self.rows: list[Row] = []
        try:
            self._limits = _events.limits(markers)
        except Error as error:
            _fail(str(error))
        self._asked = tuple(self._limits) or settings.events

    def measure_whole_test(self, is_rerun: bool) -> None:
        """Measure the test's own body. With `is_rerun`, pytest runs the test again for each call."""
        item = self._item
        if not isinstance(item, pytest.Function):
            return
        body = item.obj
        self.wants_rerun = False
        setup = _fixtures_are_new if is_rerun else None

        def plain(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return (self._step if is_rerun else self.measure)(Call(body, args, kwargs, setup))

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return await (self._step_awaiting if is_rerun else self.measure)(Call(body, args, kwargs, setup))

        item.obj = functools.wraps(body)(awaiting if self._is_async else plain)
        item.addfinalizer(lambda: setattr(item, "obj", body))
        if self._is_async and item.instance is not None:  # IsolatedAsyncioTestCase looks its method up.
            setattr(item.instance, item.originalname, item.obj)
            item.addfinalizer(functools.partial(vars(item.instance).pop, item.originalname, None))

    @with_spare_frames
    def measure(self, call: Call) -> Any:
        __tracebackhide__ = True
        function, args, kwargs, setup = call
        if not callable(function):
            kind = type(function).__name__
            _fail(f"counters needs a function, not a {kind}: write counters(f, x), not counters(f(x))")
        if self._is_measuring:
            _fail("counters is already measuring: its calls cannot nest or overlap, and each needs its await")
        meter = self._start()
        try:
            if setup:
                setup()
            result = function(*args, **kwargs)
        except BaseException:
            self._stop(meter)
            raise
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            self._stop(meter)
            _fail(
                "the function returns a generator, so a call does none of its work: pass one that drains it"
            )
        in_a_loop = self._is_async or _is_loop_running()
        if in_a_loop and inspect.isawaitable(result):
            return self._repeat_awaiting(meter, call, result)
        if inspect.iscoroutine(result):
            asyncio = isolation.program_import("asyncio")
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                return runner.run(self._repeat_awaiting(meter, call, result))
        try:
            while not meter.is_done:
                meter.step(call)
            self._conclude(meter)
        finally:
            self._stop(meter)
        return result

    async def _repeat_awaiting(self, meter: Meter, call: Call, first: Awaitable[Any]) -> Any:
        __tracebackhide__ = True
        try:
            result = await first
            while not meter.is_done:
                await meter.step_awaiting(call)
            self._conclude(meter)
        finally:
            self._stop(meter)
        return result

    @with_spare_frames
    def _step(self, call: Call) -> Any:
        __tracebackhide__ = True
        result = None
        if self._meter:
            self._meter.step(call)
        else:
            self._start()
            result = call.function(*call.args, **call.kwargs)
        self._end_step()
        return result

    async def _step_awaiting(self, call: Call) -> Any:
        __tracebackhide__ = True
        result = None
        if self._meter:
            await self._meter.step_awaiting(call)
        else:
            self._start()
            result = await call.function(*call.args, **call.kwargs)
        self._end_step()
        return result

    def _end_step(self) -> None:
        if not self._meter:  # The body used request.getfixturevalue("counters"), and that failed.
            return
        self.wants_rerun = not self._meter.is_done
        if self._meter.is_done:
            self._conclude(self._meter)
            self.close()

    def _start(self) -> Meter:
        self._is_measuring = True
        self._started += 1
        meter = self._meter = Meter(self._asked or (_events.ALWAYS,), self._is_acceptable)
        if not self._asked:
            has_pmu, before = meter.add(_events.WITH_A_PMU), self._before()
            for gauge in _events.GAUGES:
                if not has_pmu or gauge in before:
                    meter.add(gauge)
        return meter

    def close(self) -> None:
        if self._meter:
            self._stop(self._meter)

    def _stop(self, meter: Meter) -> None:
        meter.close()
        self._meter, self._is_measuring = None, False

    def _before(self) -> dict[str, Figure]:
        """The baseline's figures for the latest measurement."""
        baseline = self._settings.baseline
        return dict(baseline.tests.get(_naming.of_call(self._test, self._started), {})) if baseline else {}

    def _is_acceptable(self, results: list[Result]) -> bool:
        return not any(row.verdict in _verdict.FAILING for row in self._judge(results))

    def _conclude(self, meter: Meter) -> None:
        self._finished += 1
        self._is_recorded = meter.is_recorded
        if meter.is_recorded:
            return
        rows = self._judge(meter.results)
        self.rows += rows
        for row in rows:
            name = _naming.of_call(f"counters.{row.event}", self._started)
            figures = {"": row.value, ".noise": row.noise, ".baseline": row.old, ".budget": row.limit}
            if row.value is not None:
                self._item.user_properties += [(name + k, v) for k, v in figures.items() if v is not None]

    def _judge(self, results: list[Result]) -> list[Row]:
        settings, test = self._settings, _naming.of_call(self._test, self._started)
        before = self._before()
        is_any_counted = any(result.figure for result in results)
        labels = {result.event for result in results}
        rows = []
        for spec, event, figure, note in results:
            identity = _events.identity_of(spec, event) if figure else ""
            old = before.pop(_verdict.label_in(before, event, identity, labels), None)
            row = Row(test, event, _verdict.ALONE, limit=self._limits.get(spec), note=note)
            row = row._replace(old=old.value if old else None)
            if figure is None:
                is_compared = old is not None and not settings.mismatch
                required = bool(self._asked) or is_compared or (spec == _events.ALWAYS and not is_any_counted)
                rows.append(row._replace(verdict=_verdict.NOT_COUNTED, required=required))
                continue
            row = row._replace(**figure._replace(identity=identity)._asdict())
            if settings.mismatch:
                row = row._replace(verdict=_verdict.NOT_COMPARED)
            elif settings.baseline:
                row = _verdict.compared(row, old, settings.tolerance)
            rows.append(_verdict.limited(row))
        note = "the baseline has it, but neither a marker nor --counters-events asks for it now"
        for event, old in before.items():
            rows.append(Row(test, event, _verdict.NOT_COMPARED, old=old.value, note=note))
        return rows

    def enforce(self) -> None:
        """Fail or skip a test that has otherwise passed."""
        __tracebackhide__ = True
        if self._is_measuring:
            _fail("nothing was measured: for an async function, write 'await counters(function)'")
        if self._is_recorded:
            pytest.skip("its calls were recorded, and the counts would include the recording's own work")
        if failing := [row for row in self.rows if row.verdict in _verdict.FAILING]:
            _fail(self._explain(failing))
        if self._started > self._finished or (self._limits and not self._finished):
            cause = "the function raised an exception" if self._started else "the test never called counters"
            _fail(f"the budget was not checked: {cause}")
        strict = self._settings.strict
        lacking = [row for row in self.rows if row.verdict == _verdict.NOT_COUNTED and row.required]
        if reason := "; ".join(dict.fromkeys(f"cannot count {row.event}: {row.note}" for row in lacking)):
            if strict:
                _fail(f"{reason} (--counters-strict)")
            raise pytest.skip.Exception(reason, _use_item_location=True)
        for row in self.rows:
            if strict and row.verdict == _verdict.NOT_COMPARED:
                cause = f"it is from {self._settings.mismatch}" if self._settings.mismatch else row.note
                _fail(f"{row.event} cannot be compared with the baseline: {cause} (--counters-strict)")

    def _explain(self, failing: list[Row]) -> str:
        """What went wrong, and the commands that find the function behind it."""
        test = _naming.relative_to(self._item.config.invocation_params.dir, self._item)
        # A trace cannot record a gauge, so suggest the most similar counter.
        events = dict.fromkeys(_events.NEAREST_COUNTER.get(row.event.lower(), row.event) for row in failing)
        contexts = [word for event in events for word in ("-t", f"perf:thread:{event}")]
        calls = ["--calls", "--exclude", "_pytest.*", "--exclude", "pluggy.*"]
        record = ["pmutrace", "record", "-o", "trace-new", *calls, "-t", "vtid", *contexts]
        rerun = [sys.executable, "-m", "pytest", test]
        if hasattr(self._item.config, "workerinput"):
            rerun.append("-n0")
        return "\n".join(
            [
                *(row.complaint + row.test.removeprefix(self._test) for row in failing),
                "",
                "To find the function, record this test here, and with '-o trace-old' where it passed:",
                f"  {shlex.join([*record, '--', *rerun])}",
                "  pmutrace diff trace-old trace-new --compare self",
            ]
        )


def _is_loop_running() -> bool:
    asyncio = isolation.program_modules.get("asyncio")
    return asyncio is not None and asyncio._get_running_loop() is not None


def _fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(message, pytrace=False) from None
