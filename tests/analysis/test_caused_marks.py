"""A single span has the same marks for its `caused` and its waits as the row that sums it."""

import warnings

import pytest
from analysis.synthetic import FAULTS, Machine, Process, report, with_caused_work

from pmutrace import open_trace

from support import pmutrace, python, run

SLEEP = 4  # as the `wait` of a switch


@pytest.mark.parametrize("reason", ["still-running", "unlinked", "unread"])
def test_only_the_span_whose_caused_is_inexact_is_marked(tmp_path, reason):
    trace = with_caused_work(reason).save(tmp_path / "t")
    [row] = report(trace)["rows"]
    assert row["inexact"] == {"caused": [reason]}

    spans = report(trace, "--slowest", 2)["rows"]
    assert [span["inexact"] for span in spans] == [row["inexact"], {}]
    lines = pmutrace("report", trace, "--slowest", 2).stdout.splitlines()
    assert [[word[0] == "~" for word in line.split()].count(True) for line in lines[2:4]] == [1, 0]
    assert any(line.startswith(f"~ inexact ({reason})") for line in lines)
    assert open_trace(trace).spans()["inexact"].to_pylist() == [True, False]


@pytest.mark.parametrize("reasons", [{}, {"waits": ["lost"]}])
def test_the_waits_of_a_span_are_marked_if_the_kernel_lost_events(tmp_path, reasons):
    kernel, app = Machine(), Process()
    kernel.describe(app.tid, app.tid)
    for before, after in ((app.tid, 0), (0, app.tid)):
        kernel.now += 200
        switch = {"prev_comm": "", "prev_tid": before, "prev_state": 1, "next_comm": "", "next_tid": after}
        kernel.emit(0, "sched_switch", **switch, wait=SLEEP)
    if reasons:
        kernel.lose()
    app.span("request", 100)
    kernel.save(tmp_path / "kernel")
    app.save(tmp_path / "ust")
    [row], [span] = report(tmp_path)["rows"], report(tmp_path, "--slowest", 1)["rows"]
    assert span["waits"]["sleep"] == row["waits"]["sleep"] == 201
    assert span["inexact"] == row["inexact"] == reasons
    assert ("~201 ns" in pmutrace("report", tmp_path, "--slowest", 1).stdout) == bool(reasons)
    with warnings.catch_warnings(action="ignore"):
        assert open_trace(tmp_path).spans()["inexact"].to_pylist() == [bool(reasons)]


def test_a_span_has_the_marks_of_a_counter_that_only_another_channel_recorded(tmp_path):
    for channel, counter in (("a", "minor-faults"), ("b", "page-faults")):
        app = Process(counters=[counter])
        span = app.begin("request")
        app.work(5)
        app.is_unread = channel == "b"
        app.end(span)
        app.save(tmp_path / channel)
    [span] = report(tmp_path, "--slowest", 1)["rows"]
    assert span["inexact"] == {FAULTS: ["unread"]}
    assert open_trace(tmp_path).spans()["inexact"].to_pylist() == [True]


def test_the_table_of_spans_does_not_import_the_slow_part_of_pyarrow(tmp_path):
    for pid in (100, 200):
        app = Process(pid)
        app.span("request", 1, route="/", size=pid)
        app.save(tmp_path / str(pid))
    source = f"""
        import sys, pmutrace
        print(len(pmutrace.open_trace({str(tmp_path)!r}).spans("req*")), "pyarrow.compute" in sys.modules)"""
    assert run(*python(source)).stdout == "2 False\n"
