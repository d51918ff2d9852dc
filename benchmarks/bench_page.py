"""The page of `report --html` for ten million events, in headless Chromium, beside its limits."""

from __future__ import annotations

import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from bench_report import record

from harness import PMUTRACE, Row, Unavailable, wall_time

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from page.browser import NEEDS, Browser

EVENTS = 10_000_000
LOADS = 3
# From the click until the frame that shows its result has been painted.
ZOOM = """
    const [key, done] = arguments;
    const start = performance.now();
    document.querySelector(`#timeline-tools [value="${key}"]`).click();
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
"""


def measure(page: Path) -> tuple[float, list[float]]:
    """The seconds until a page is drawn and takes input, and the milliseconds of each zoom."""
    browser, loads, zooms = Browser("chromium"), [], []
    try:
        for _ in range(LOADS):
            browser.open(page)
            loads.append(browser.run("return performance.getEntriesByName('usable')[0].startTime") / 1000)
            zooms.append([browser.driver.execute_async_script(ZOOM, key) for key in "+" * 12 + "-" * 12])
        assert browser.problems == []
    finally:
        browser.close()
    return statistics.median(loads), [statistics.median(step) for step in zip(*zooms, strict=True)]


def rows(scratch: Path) -> Iterator[Row]:
    if not all(map(shutil.which, NEEDS["chromium"])):
        raise Unavailable("needs chromium and chromedriver")
    trace, page = scratch / "trace", scratch / "page.html"
    record(trace, EVENTS)
    wall_time([PMUTRACE, "report", trace, "--html", page])
    shutil.rmtree(trace)
    load, zooms = measure(page)
    work = f"`report --html`, {EVENTS // 10**6} million events"
    yield Row(f"{work}: size", "the limit", page.stat().st_size / 1e6, 20, "MB", 1)
    yield Row(f"{work}: until the page is usable", "the limit", load, 2, "s", 1)
    yield Row(f"{work}: the slowest of 24 zooms", "the limit", max(zooms), 100, "ms", 1)
