"""Reports on LTTng's own trace, against sums made from what babeltrace2 prints."""

import re
from pathlib import Path

import pytest
from analysis.synthetic import report

from support import babeltrace

TRACE = Path(__file__).parents[1] / "reader/samples/lttng-ust-counters"
COUNTERS = ["perf_thread_page_fault", "perf_thread_task_clock"]


@pytest.mark.needs("babeltrace2")
@pytest.mark.parametrize(("by", "name"), [("thread", "demo ({vtid})"), ("handler", "{handler}")])
def test_totals_are_the_sums_of_each_threads_deltas(by, name):
    last, expected = {}, {}
    for line in babeltrace(TRACE):
        event = dict(re.findall(r'(\w+) = "?(\w+)', line))
        totals = expected.setdefault(name.format(**event), dict.fromkeys(COUNTERS, 0))
        for counter in COUNTERS:
            totals[counter] += int(event[counter]) - int(last.get(event["vtid"], event)[counter])
        last[event["vtid"]] = event
    rows = report(TRACE, "--by", by)["rows"]
    assert {row["name"]: {counter: row["total"][counter] for counter in COUNTERS} for row in rows} == expected
