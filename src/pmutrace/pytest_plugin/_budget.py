"""One test's budget: measure what it hands over, and decide whether it may pass."""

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


class Budget:
    def __init__(self, item: pytest.Item, settings: Settings, markers: list[pytest.Mark]) -> None:
        __tracebackhide__ = True
        self._item, self._settings = item, settings
        self._test = _naming.identify(item)[1]
        self._is_async = inspect.iscoroutinefunction(getattr(item, "obj", None))
        self._started = self._finished = 0
        self._is_measuring = self._is_recorded = False
        self.rows: list[Row] = []
        try:
            self._limits = _events.limits(markers)
        except Error as error:
            _fail(str(error))
        self._asked = tuple(self._limits) or settings.events

    def measure_whole_test(self) -> None:
        """Have the test's own body be what is repeated and counted."""
        item = self._item
        if not isinstance(item, pytest.Function):
            return
        body = item.obj

        def plain(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return self.measure(body, *args, **kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return await self.measure(body, *args, **kwargs)

        item.obj = functools.wraps(body)(awaiting if self._is_async else plain)
        item.addfinalizer(lambda: setattr(item, "obj", body))
        if self._is_async and item.instance is not None:  # IsolatedAsyncioTestCase looks its method up.
            setattr(item.instance, item.originalname, item.obj)
            item.addfinalizer(functools.partial(vars(item.instance).pop, item.originalname, None))

    @with_spare_frames
    def measure(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not callable(function):
            kind = type(function).__name__
            _fail(f"counters needs a function, not a {kind}: write counters(f, x), not counters(f(x))")
        if self._is_measuring:
            _fail("counters is already measuring: its calls cannot nest or overlap, and each needs its await")
        call = Call(function, args, kwargs)
        meter = Meter(self._asked or (_events.ALWAYS, _events.WITH_A_PMU))
        self._item.addfinalizer(meter.close)
        self._is_measuring = True
        self._started += 1
        try:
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
            self._conclude(meter, meter.repeat(call, self._is_acceptable))
        finally:
            self._stop(meter)
        return result

    async def _repeat_awaiting(self, meter: Meter, call: Call, first: Awaitable[Any]) -> Any:
        __tracebackhide__ = True
        try:
            result = await first
            self._conclude(meter, await meter.repeat_awaiting(call, self._is_acceptable))
        finally:
            self._stop(meter)
        return result

    def _stop(self, meter: Meter) -> None:
        meter.close()
        self._is_measuring = False

    def _is_acceptable(self, results: list[Result]) -> bool:
        return not any(row.verdict in _verdict.FAILING for row in self._judge(results))

    def _conclude(self, meter: Meter, results: list[Result]) -> None:
        self._finished += 1
        self._is_recorded = meter.is_recorded
        if meter.is_recorded:
            return
        rows = self._judge(results)
        self.rows += rows
        for row in rows:
            name = _naming.of_call(f"counters.{row.event}", self._started)
            figures = {"": row.value, ".noise": row.noise, ".baseline": row.old, ".budget": row.limit}
            if row.value is not None:
                self._item.user_properties += [(name + k, v) for k, v in figures.items() if v is not None]

    def _judge(self, results: list[Result]) -> list[Row]:
        settings, test = self._settings, _naming.of_call(self._test, self._started)
        before = dict(settings.baseline.tests.get(test, {})) if settings.baseline else {}
        rows = []
        for spec, event, figure, note in results:
            old = before.pop(event, None)
            row = Row(test, event, _verdict.ALONE, limit=self._limits.get(spec), note=note)
            row = row._replace(old=old.value if old else None)
            if figure is None:
                is_compared = old is not None and not settings.mismatch
                required = bool(self._asked) or spec != _events.WITH_A_PMU or is_compared
                rows.append(row._replace(verdict=_verdict.NOT_COUNTED, required=required))
                continue
            row = row._replace(**figure._asdict())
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
        events = dict.fromkeys(row.event for row in failing)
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
