"""If the switch to a thread is missing, nobody knows how long it waited."""

import pytest
from analysis.synthetic import Machine, Process, report

import pmutrace as library

SLEEP = 4  # the value of the field `wait`


@pytest.fixture
def trace(tmp_path):
    """Three spans that each sleep and then work. The second one's return to the CPU is not in the trace."""
    kernel, app = Machine(), Process()

    def switch(before, after, state=0, wait=0):
        kernel.now, kernel.context = app.now, {"wait": wait}
        kernel.switch(0, before, after, state)

    kernel.describe(app.tid, app.tid)
    app.now += 10
    switch(0, app.tid)
    for name in ("before", "hidden", "after"):
        app.now += 10
        span = app.begin(name)
        switch(app.tid, 0, state=1, wait=SLEEP)
        app.now += 500
        if name != "hidden":
            switch(0, app.tid)
        app.work(200)
        app.end(span)
        switch(app.tid, 0)
        app.now += 10
        switch(0, app.tid)
    kernel.save(tmp_path / "kernel")
    app.save(tmp_path / "ust")
    return tmp_path


def test_only_the_waits_of_the_span_around_it_are_marked(trace):
    rows = {row["name"]: row for row in report(trace)["rows"]}
    assert [rows[name]["waits"]["sleep"] for name in ("before", "after")] == [500, 500]
    marks = {"before": {}, "hidden": {"waits": ["unseen-switch"]}, "after": {}}
    assert {name: row["inexact"] for name, row in rows.items()} == marks
    assert {row["name"]: row["inexact"] for row in report(trace, "--slowest", "3")["rows"]} == marks
    assert library.open_trace(trace).spans()["inexact"].to_pylist() == [False, True, False]
