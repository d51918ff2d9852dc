"""The hooks of the counter-budget plugin, which import the rest only for a run that uses it.

The code that runs during a test is loaded through `isolation`, so that the test's mocks cannot affect it.
"""

from __future__ import annotations

import contextlib
import inspect
import threading
import typing
from typing import TYPE_CHECKING, Any

import pytest

import pmutrace

if TYPE_CHECKING:
    from collections.abc import Generator

    from pmutrace.pytest_plugin._budget import Budget, Counters
    from pmutrace.pytest_plugin._settings import Settings

__all__: list[str] = []

_MARKER = "counter_budget"
_OPTIONS = {
    "events": (
        "SPEC",
        "count these events in tests with no marker (default: page-faults and instructions:u; "
        "with no PMU, page-faults, python/bytecodes/ and python/peak-bytes/)",
    ),
    "save": ("FILE", "write the counts as a baseline"),
    "compare": ("FILE", "fail tests that count more than this baseline"),
    "tolerance": ("PERCENT", "how far above the baseline a count may be (default: 1)"),
}
_SETTINGS: pytest.StashKey[Settings] = pytest.StashKey()
_BUDGET: pytest.StashKey[Budget] = pytest.StashKey()
_IS_RERUN: pytest.StashKey[bool] = pytest.StashKey()
# Private code shares these modules with the test. A private copy would not know the test's threads, functions
# and exceptions.
_SHARED = {each.__name__: dict(vars(each)) for each in (contextlib, inspect, pytest, threading, typing)}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("counters", "counter budgets (pmutrace)")
    for name, (metavar, text) in _OPTIONS.items():
        group.addoption(
            f"--counters-{name}", metavar=metavar, help=text, action="append" if name == "events" else "store"
        )
    text = "fail if a counter is not available, or if the baseline is from another CPU or Python"
    group.addoption("--counters-strict", action="store_true", help=text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f'{_MARKER}(limits): fail above these counts per call, as in {{"page-faults": 200}}'
    )
    if any(config.getoption(f"counters_{name}") is not None for name in _OPTIONS):
        settings = _settings_of(config)
        if settings.save and not hasattr(config, "workerinput"):
            from pmutrace.pytest_plugin._saving import Saver

            config.pluginmanager.register(Saver(config, settings.save))


@pytest.fixture
def counters(request: pytest.FixtureRequest) -> Counters:
    """`counters(func, *args, **kwargs)` counts what a call costs, over many calls, and returns its result.

    In an async test, `await` it for a function that needs awaiting.
    `counters.with_setup(prepare)(func, ...)` runs `prepare()`, uncounted, before each call.
    """
    fixture: Counters = _load("_budget").Counters(_budget_of(request.node))
    return fixture


def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if not (isinstance(item, pytest.Function) and item.get_closest_marker(_MARKER)):
        return None
    from pmutrace.pytest_plugin import _rerunning

    if not _rerunning.has_own_fixtures(item) or _load("_budget").is_repeated_in_place(
        item, _settings_of(item.config)
    ):
        return None
    item.stash[_IS_RERUN] = True
    try:
        _rerunning.run(item, nextitem, lambda: _BUDGET in item.stash and item.stash[_BUDGET].wants_rerun)
    finally:
        del item.stash[_IS_RERUN]
        if _BUDGET in item.stash:
            item.stash[_BUDGET].close()
    return True


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker(_MARKER) and (_BUDGET not in item.stash or item.stash[_BUDGET].wants_rerun):
        _budget_of(item).measure_whole_test(_IS_RERUN in item.stash)


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    # Because of trylast, this runs only if the test has passed so far.
    if _BUDGET in item.stash and not item.stash[_BUDGET].wants_rerun:
        __tracebackhide__ = True
        item.stash[_BUDGET].enforce()


# This is the old style of wrapper, so that installing pmutrace does not break a project on pytest 7.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    outcome = yield
    # pytest-xdist carries a report's attributes to the controller, if they are plain data.
    if call.when == "teardown" and _BUDGET in item.stash:
        outcome.get_result().counter_rows = [row._asdict() for row in item.stash[_BUDGET].rows]
        item.stash[_BUDGET].close()
        del item.stash[_BUDGET]
    if call.when == "teardown" and item.config.getoption("counters_save"):
        identify = _load("_naming").identify
        outcome.get_result().counter_test = list(identify(item))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    reports = terminalreporter.stats.get("", ())
    rows = [row for report in reports for row in getattr(report, "counter_rows", ())]
    has_baseline = config.getoption("counters_save") or config.getoption("counters_compare")
    if (rows or has_baseline) and not hasattr(config, "workerinput"):
        from pmutrace.pytest_plugin._summary import show

        show(terminalreporter, _settings_of(config), rows)


def _load(name: str) -> Any:
    isolation = pmutrace._isolation()  # type: ignore[attr-defined]
    isolation.share(_SHARED)
    return isolation.load(f"{__name__}.{name}")


def _settings_of(config: pytest.Config) -> Settings:
    if _SETTINGS not in config.stash:
        config.stash[_SETTINGS] = _load("_settings").read(config)
    return config.stash[_SETTINGS]


def _budget_of(item: pytest.Item) -> Budget:
    if _BUDGET not in item.stash:
        budget = _load("_budget").Budget
        item.stash[_BUDGET] = budget(item, _settings_of(item.config), list(item.iter_markers(_MARKER)))
    return item.stash[_BUDGET]
