"""Read and check the plugin's options before any test runs."""

from __future__ import annotations

import math
import os
from typing import NamedTuple

import pytest

from pmutrace.errors import Error
from pmutrace.events.resolver import resolve
from pmutrace.pytest_plugin import _baseline
from pmutrace.pytest_plugin._baseline import Baseline

DEFAULT_TOLERANCE = 1.0


class Settings(NamedTuple):
    events: tuple[str, ...]  # The specs of --counters-events. If there are none, the defaults apply.
    tolerance: float  # In percent.
    strict: bool
    save: str | None
    compare: str | None
    baseline: Baseline | None
    mismatch: str  # Why the baseline cannot be compared, if it cannot.


def read(config: pytest.Config) -> Settings:
    try:
        return _read(config)
    except Error as error:
        raise pytest.UsageError(str(error)) from None


def _read(config: pytest.Config) -> Settings:
    events = tuple(config.getoption("counters_events") or ())
    for spec in events:
        try:
            resolve(spec)
        except Error as error:
            raise Error(f"--counters-events: {error}") from None
    save, compare = _path(config, "save"), _path(config, "compare")
    if save:
        _baseline.check_writable(save)
    baseline = _baseline.load(compare) if compare else None
    mismatch = _baseline.mismatch(baseline) if baseline else ""
    tolerance = _percent(config.getoption("counters_tolerance"))
    return Settings(events, tolerance, config.getoption("counters_strict"), save, compare, baseline, mismatch)


def _path(config: pytest.Config, option: str) -> str | None:
    text = config.getoption(f"counters_{option}")
    if text is None:
        return None
    if not text.strip():
        raise Error(f"--counters-{option} needs a file's name")
    # Tests change the working directory.
    return os.path.join(config.invocation_params.dir, os.path.expanduser(text))


def _percent(text: str | None) -> float:
    if text is None:
        return DEFAULT_TOLERANCE
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise Error(f"--counters-tolerance: {text!r} is not a percentage of 0 or more, such as 2 or 0.5")
    return percent
