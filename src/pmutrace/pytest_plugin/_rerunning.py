"""Run a marked test once for each measured call, with new fixtures every time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable


def has_own_fixtures(item: pytest.Function) -> bool:
    """Whether the test should be run again for each call, because it may have function-scoped fixtures.

    A test that takes `counters` is run only once.
    """
    names = item.fixturenames
    if "counters" in names or hasattr(item.cls, "skipTest"):  # unittest runs its tests in its own way.
        return False
    known = item._fixtureinfo.name2fixturedefs
    # pytest makes a fixture for each parameter of `parametrize`. Those do not count.
    definitions = [known[name][-1] for name in names if known.get(name)]
    return "request" in item._fixtureinfo.argnames or any(
        each.scope == "function" and each.func.__name__ != "get_direct_param_fixture_func"
        for each in definitions
    )


def run(item: pytest.Function, nextitem: pytest.Item | None, wants_more: Callable[[], bool]) -> None:
    """Repeat pytest's set-up, call and tear-down. Only the last run, or one that fails, is reported."""
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    properties = list(item.user_properties)
    while _run_once(item, nextitem, wants_more):
        item.user_properties[:] = properties
        item._report_sections.clear()
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _run_once(item: pytest.Function, nextitem: pytest.Item | None, wants_more: Callable[[], bool]) -> bool:
    """Returns whether to run it again."""
    hooks = item.ihook

    def phase(when: Literal["setup", "call", "teardown"], **arguments: object) -> pytest.CallInfo[None]:
        hook = getattr(hooks, f"pytest_runtest_{when}")
        stops = (pytest.exit.Exception, *([] if item.config.getoption("usepdb") else [KeyboardInterrupt]))
        return pytest.CallInfo.from_call(lambda: hook(item=item, **arguments), when, stops)

    def report(call: pytest.CallInfo[None]) -> pytest.TestReport:
        made: pytest.TestReport = hooks.pytest_runtest_makereport(item=item, call=call)
        if call.excinfo and made.failed:
            hooks.pytest_exception_interact(node=item, call=call, report=made)
        return made

    if not item._request:
        item._initrequest()
    try:
        reports = [report(phase("setup"))]
        call = phase("call") if reports[0].passed and not item.config.getoption("setuponly", False) else None
        again = call is not None and call.excinfo is None and wants_more()
        if not again:
            reports += [report(call)] if call else []
            for each in reports:
                hooks.pytest_runtest_logreport(report=each)
        if item.session.shouldfail or item.session.shouldstop:
            nextitem = None
        # pytest keeps the fixtures that `nextitem` shares. Passing the parent keeps all but the test's own.
        teardown = phase("teardown", nextitem=item.parent if again else nextitem)
        if again and teardown.excinfo:
            again = False
            hooks.pytest_runtest_logreport(report=reports[0])
            item.session._setupstate.teardown_exact(nextitem)
        if not again:
            hooks.pytest_runtest_logreport(report=report(teardown))
        return again
    finally:
        item._request, item.funcargs = False, None  # type: ignore[assignment]
