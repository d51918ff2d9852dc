"""The page shows each count that the report has, and no 0 for one that it lacks."""

from array import array

import pytest
from analysis.switches import record_every_switch
from analysis.synthetic import FAULTS, Process, report, with_caused_work

from pmutrace.analysis.rows import REASONS
from pmutrace.analysis.timeline import CALLS, STACKS, Piece, Timeline

from support import pmutrace, python

CHART = "#rates .u-over"
FIRST_LANE = ".lane:first-child canvas"
SUMS_ROW = 35  # pixels from the top of a lane that has states


@pytest.fixture(scope="module")
def waited(tmp_path_factory):
    source = """
        import time, pmutrace
        def nap():
            time.sleep(1)
        with pmutrace.span("request"):
            nap()"""
    folder = tmp_path_factory.mktemp("waited")
    record_every_switch(folder / "t", "--off-cpu", "--", *python(source))
    pmutrace("report", folder / "t", "--html", folder / "page.html")
    return folder


@pytest.mark.needs("bpf")
def test_a_wait_is_on_the_chart_under_the_function_that_waited(browser, waited):
    browser.open(waited / "page.html", "row=request")
    browser.click("#slowest button")
    browser.click("#slice button")
    browser.click("#counters button", "off-cpu")
    assert browser.point(CHART)[1] == "100.0%"
    assert browser.texts(".lane .figure")[0].endswith("s")
    assert browser.point(FIRST_LANE, down=SUMS_ROW)[1].startswith("nap: ")
    assert browser.texts("#table-tabs [aria-pressed=true]") == ["Samples"]


@pytest.mark.needs("bpf")
def test_a_selection_is_sorted_though_the_table_lacks_the_counter(browser, waited):
    browser.open(waited / "page.html", "counter=time&table=Samples&from=1")
    assert browser.texts("#table [aria-sort]") == ["self"]


@pytest.mark.parametrize(("sampled", "expected"), [([1], 5), ([], 3)])
def test_samples_of_one_stack_in_two_channels_add_up_and_calls_do_not(sampled, expected):
    def piece(calls):
        tables = [b"", b"", array("Q", [1, 1, 10, 20, 0, 0, calls]).tobytes()]
        return Piece(0, 100, {}, {1: ("thread", 7)}, [(0, "f")], sampled, tables, [], {})

    assert sum(Timeline("t", "", [piece(2), piece(3)], {}).column(STACKS, CALLS)) == expected


def test_a_thread_keeps_its_name_though_the_channel_with_most_events_lacks_it(tmp_path):
    for channel, spans, names in (("named", 1, {}), ("busy", 3, {"procname": ""})):
        app = Process()
        app.env |= names
        for _ in range(spans):
            app.span("load", 10)
        app.save(tmp_path / channel)
    assert [row["name"] for row in report(tmp_path, "--by", "thread")["rows"]] == ["app (100)"]


def two_bursts(counters=("page-faults",)):
    app = Process(counters=counters)
    app.span("large", 1000)
    app.now, app.tid = 91_000, 101
    app.span("small", 900)
    return app


def test_time_in_which_nothing_read_the_counter_has_no_rate(browser, show, tmp_path):
    show(two_bursts().save(tmp_path / "t"))
    assert browser.point(CHART, across=0.05)[1] == "100,000,000 per second"
    assert browser.point(CHART)[1] == "no count here"
    assert browser.point(FIRST_LANE, across=0.95, down=5)[1] == f"{FAULTS}: no count here"


@pytest.mark.parametrize("count", [0, 100])
def test_a_counter_that_was_read_and_did_not_move_has_the_rate_zero(browser, show, tmp_path, count):
    app = Process()
    for amount in (0, count, 0):
        span = app.begin("step")
        app.work(amount)
        app.now += 1000
        app.end(span)
    show(app.save(tmp_path / "t"))
    browser.click("#counters button", FAULTS)
    for across in (0.05, 0.95):
        assert browser.point(CHART, across=across)[1] == "0 per second"
        assert browser.point(FIRST_LANE, across=across, down=5)[1] == f"{FAULTS}: 0 per second"


@pytest.mark.parametrize(("reason", "caused"), [("still-running", "~80"), ("unlinked", "~50")])
def test_a_single_span_says_why_its_caused_is_inexact(browser, show, tmp_path, reason, caused):
    show(with_caused_work(reason).save(tmp_path / "t"))
    browser.click("#table button", "request")
    assert [row[-1] for row in browser.rows("#slowest")] == [caused, "10"]
    browser.click("#slowest button")
    lines = browser.texts("#slice span")
    assert f"{FAULTS}: total 50, self 50, caused {caused}" in lines
    assert lines[-1] == f"~ {REASONS[reason]}"


def test_a_trace_that_lacks_a_counter_has_no_zeros_for_it(browser, show, tmp_path):
    show(two_bursts().save(tmp_path / "a"), two_bursts(("minor-faults",)).save(tmp_path / "b"))
    browser.open(tmp_path / "page.html", f"trace=2&counter={FAULTS}")
    assert browser.figures()["large"][FAULTS, "total"] == "\N{EN DASH}"
    assert browser.texts("#rates-title") == [f"{FAULTS}: no count here"]


def test_a_selection_says_that_its_rows_may_be_cut(browser, show, tmp_path):
    show(two_bursts().save(tmp_path / "t"), "--top", "1")
    browser.drag(CHART, 0.8, 0.99)
    [caption] = browser.texts("#table-caption")
    assert caption.startswith("No row matches. --top left out 1 row")


def test_the_chart_says_that_it_lacks_a_thread(browser, show, tmp_path):
    app = two_bursts()
    app.tid, app.is_unread = 102, True
    app.span("unread", 10)
    show(app.save(tmp_path / "t"))
    assert "without 1 thread for which it was not read" in browser.texts("#rates-title")[0]
