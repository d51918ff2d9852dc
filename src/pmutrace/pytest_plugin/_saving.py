"""Gather a run's figures into the baseline, in the process that sees every report."""

from __future__ import annotations

import os

import pytest

from pmutrace.errors import Error
from pmutrace.pytest_plugin import _baseline, _naming
from pmutrace.pytest_plugin._verdict import Figure, Row

_FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
_SELECTING_OPTIONS = ("keyword", "markexpr", "deselect", "lf", "stepwise")


class Saver:
    def __init__(self, config: pytest.Config, path: str) -> None:
        self._config, self._path = config, path
        self._roots: set[str] = set()
        self._ran: set[str] = set()
        self._measured: dict[str, dict[str, Figure]] = {}
        self._failing: set[str] = set()
        self._left_out = 0
        self._messages: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":  # A test may be run again.
            self._failing.discard(report.nodeid)
        if report.failed or (report.skipped and hasattr(report, "wasxfail")):
            self._failing.add(report.nodeid)
        if hasattr(report, "counter_test"):
            root, test = report.counter_test
            self._roots.add(root)
            self._ran.add(test)
        rows = [Row(**row) for row in getattr(report, "counter_rows", ())]
        if report.nodeid in self._failing:
            self._left_out += bool(rows)
            return
        for row in rows:
            if row.value is not None:
                figure = Figure(row.value, row.noise, row.user_only, row.identity)
                self._measured.setdefault(row.test, {})[row.event] = figure

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._left_out:
            self._messages.append(f"the counts of {self._left_out} failed test(s) were not saved")
        if exitstatus not in _FINISHED or not self._measured:
            cause = "the run was interrupted" if self._measured else "no passing test counted anything"
            self._messages.append(f"{self._path} is left as it was: {cause}")
            return
        kept = self._kept(whole=not (session.shouldfail or session.shouldstop or self._is_selective()))
        try:
            _baseline.save(_baseline.of_this_machine(kept | self._measured), self._path)
        except Error as error:
            self._messages.append(f"ERROR: {error}")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            return
        also = f", and kept {len(kept)} from before" if kept else ""
        self._messages.append(f"saved {len(self._measured)} measurement(s) to {self._path}{also}")

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for message in self._messages:
            terminalreporter.line(message)

    def _is_selective(self) -> bool:
        by_option = any(self._config.getoption(name, None) for name in _SELECTING_OPTIONS)
        return by_option or any("::" in argument for argument in self._config.args)

    def _kept(self, whole: bool) -> dict[str, dict[str, Figure]]:
        """The old file's figures for tests that still exist, but were not measured this time."""
        if not os.path.exists(self._path):
            return {}
        try:
            old = _baseline.load(self._path)
        except Error:
            self._messages.append(f"{self._path} was not a readable baseline, so nothing of it is kept")
            return {}
        if mismatch := _baseline.mismatch(old):
            self._messages.append(f"{self._path} was from {mismatch}, so nothing of it is kept")
            return {}
        if old.hash_seed not in (None, _baseline.HASH_SEED):
            self._messages.append(f"what is kept of {self._path} was measured with another PYTHONHASHSEED")
        measured = set(map(_naming.owner, self._measured))
        whole_files = {test.partition("::")[0] for test in self._ran if whole}

        def is_current(test: str) -> bool:
            file = test.partition("::")[0]
            if test in self._ran:
                return test not in measured
            return file not in whole_files and any(os.path.exists(f"{root}/{file}") for root in self._roots)

        return {name: figures for name, figures in old.tests.items() if is_current(_naming.owner(name))}
