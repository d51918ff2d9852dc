"""Fields that are set late, single spans as a table and in a list, and a stretch of a trace."""

import json
import pickle
import textwrap
import time

import pyarrow.parquet
import pytest

import pmutrace as product
from pmutrace.analysis.slices import Wanted
from pmutrace.analysis.summary import summarize

from support import babeltrace, pmutrace, python, run, view

FAULTS = "perf_thread_page_faults"
PRELUDE = """
import asyncio, mmap, threading, time
import pmutrace
from pmutrace import span

def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1
"""
SHOP = """
for number in range(12_000):
    with span("request", **{"http.route": f"/{number % 3}"}, number=number, name="x") as request:
        with span("query"):
            if number == 9000:
                touch(2000)
            if number == 500:
                time.sleep(0.5)
        request.set(status=500 if number == 9000 else 200)
"""


def record(folder, source, *options):
    program = python(PRELUDE + textwrap.dedent(source))
    return pmutrace("record", "-o", folder, "-t", "perf:thread:page-faults", *options, "--", *program)


def report(*arguments):
    return json.loads(pmutrace("report", "--json", *arguments).stdout)


def by_name(*arguments):
    return {row["name"]: row for row in report(*arguments)["rows"]}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PMUTRACE_HOME", str(folder / "home"))
        record(folder / "trace", SHOP)
    return folder / "trace"


def test_the_table_has_each_span_with_the_counts_of_its_own_two_events(shop):
    trace = product.open_trace(shop)
    begins = {event["span_id"]: event for event in trace.events("span:begin")}
    ends = {event["span_id"]: event for event in trace.events("span:end")}
    table = trace.spans()
    assert table.column_names[:13] == [
        *("name", "begin", "end", "id", "parent", "tid", "http.route", "number", "fields.name", "status"),
        *(FAULTS, "caused", "waits"),
    ]
    rows = table.to_pylist()
    assert [row["id"] for row in rows] == list(begins)
    for before, row in zip([None, *rows], rows, strict=False):
        begin, end = begins[row["id"]], ends[row["id"]]
        assert (row["name"], row["begin"], row["end"]) == (begin["span_name"], begin.timestamp, end.timestamp)
        assert row[FAULTS] == row["caused"][FAULTS] == end[FAULTS] - begin[FAULTS]
        assert (row["http.route"], row["status"]) == (begin.get("http.route"), end.get("status"))
        assert row["parent"] == (before["id"] if row["name"] == "query" else None)
    assert sum(row[FAULTS] for row in rows[::2]) == by_name(shop)["request"]["total"][FAULTS]


def test_a_name_chooses_rows_and_leaves_out_the_fields_of_others(shop):
    trace = product.open_trace(shop)
    queries = trace.spans("qu*")
    assert (len(queries), queries["parent"].null_count) == (12_000, 0)
    assert "status" not in queries.column_names
    assert len(trace.spans("q.ery")) == 0
    assert len(trace.spans("request").to_pandas()) == 12_000


def test_rows_can_be_grouped_by_a_field_that_was_set_at_the_end(shop):
    rows = by_name(shop, "--by", "status")
    assert {name: row["calls"] for name, row in rows.items()} == {"200": 11_999, "500": 1}
    assert 2000 <= rows["500"]["total"][FAULTS] < 2060
    assert by_name(shop, "--by", "http.route") == by_name(shop, "--by", "http_route")


def test_the_slowest_are_those_of_the_whole_table(shop):
    every = product.open_trace(shop).spans().sort_by([("elapsed", "descending"), ("begin", "ascending")])
    rows = report(shop, "--slowest", 7)["rows"]
    assert [row["id"] for row in rows] == every["id"].to_pylist()[:7]
    [costly] = report(shop, "--slowest", 1, "--sort", "page-faults")["rows"]
    assert costly["fields"] == {"http.route": "/0", "number": 9000, "name": "x", "status": 500}
    assert costly["self"][FAULTS] < 60 < 2000 <= costly["caused"][FAULTS]
    assert "number=9000" in pmutrace("report", shop, "--slowest", 1, "--sort", "page-faults").stdout
    assert "leave one" in pmutrace("report", shop, "--slowest", 1, "--by", "status", check=False).stderr


def test_few_slices_are_kept_when_few_are_wanted_and_they_survive_pickling(shop):
    [kept] = summarize(str(shop), slices=Wanted(most=10)).slices
    assert 10 <= len(kept) <= 22
    assert len(kept) + kept.dropped == 24_000
    assert pickle.loads(pickle.dumps(kept)).as_json(3) == kept.as_json(3)


def test_a_window_narrows_reports_and_exports_alike(shop, tmp_path):
    trace = product.open_trace(shop)
    requests = trace.spans("request")
    begin, end = requests["begin"][9000].as_py(), requests["end"][9009].as_py()
    window = ["--begin", begin, "--end", end]
    whole = report(shop, *window)
    row = next(row for row in whole["rows"] if row["name"] == "request")
    assert (whole["events"], row["calls"], row["inexact"]) == (40, 10, {})
    assert row["total"][FAULTS] == sum(requests[FAULTS].to_pylist()[9000:9010])
    assert trace.spans("request", begin=begin, end=end)["number"].to_pylist() == list(range(9000, 9010))
    pmutrace("export", shop, "--format", "parquet", "-o", tmp_path / "events", *window)
    assert pyarrow.parquet.read_metadata(tmp_path / "events").num_rows == 40
    folded = pmutrace("export", shop, "--format", "folded", "-o", "-", *window).stdout
    assert sum(int(line.split()[-1]) for line in folded.splitlines()) == row["total"][FAULTS]
    pmutrace("export", shop, "--format", "perfetto", "-o", tmp_path / "timeline", *window)
    assert (tmp_path / "timeline").stat().st_size < 20_000


def test_a_time_can_be_written_in_several_ways(shop):
    start = next(iter(product.open_trace(shop))).timestamp
    moment = product.open_trace(shop).spans("query")["begin"][9000].as_py()
    seconds, fraction = divmod(moment, 10**9)
    clock = f"{time.strftime('%H:%M:%S', time.localtime(seconds))}.{fraction:09}"
    date = time.strftime("%Y-%m-%d", time.localtime(seconds))
    for text in (f"{moment - start}ns", f" {(moment - start) / 1e9:.9f} ", f"[{clock}]", f"{date} {clock}"):
        rows = by_name(shop, "--begin", text)
        assert (rows["query"]["calls"], rows["query"]["inexact"]) == (3000, {})
        assert (rows["request"]["calls"], rows["request"]["inexact"][FAULTS]) == (3000, ["unfinished"])
    assert "time of day" in pmutrace("report", shop, "--begin", "25:00", check=False).stderr
    assert "swap" in pmutrace("report", shop, "--begin", "2s", "--end", "1s", check=False).stderr


def test_a_window_that_begins_inside_a_task_still_tells_tasks_apart(tmp_path):
    source = """
    async def idle():
        with span("mark"):
            pass
        with span("idle"):
            await asyncio.sleep(0)

    async def busy():
        touch(1000)

    async def main():
        await asyncio.gather(idle(), busy())

    asyncio.run(main())
    """
    record(tmp_path, source)
    begin = product.open_trace(tmp_path).spans("idle")["begin"][0].as_py()
    rows = by_name(tmp_path, "--begin", begin)
    assert rows.keys() == {"idle"}
    assert rows["idle"]["total"][FAULTS] < 100


def test_each_thread_and_task_sets_the_fields_of_its_own_block(tmp_path):
    source = """
    shared, barrier = span("shared"), threading.Barrier(2)

    def work(number):
        with shared:
            barrier.wait()
            shared.set(value=number, other=b"a")
            barrier.wait()
            shared.set(thread=threading.get_native_id(), other=b"\\0b")

    async def task(value):
        async with span("task", value=0) as opened:
            await asyncio.sleep(0)
            opened.set(value=value)

    threads = [threading.Thread(target=work, args=(n,)) for n in (1, 2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    asyncio.run(task(2.5))
    shared.set(late=1)
    """
    assert "set while it was not open" in record(tmp_path, source).stderr
    rows = product.open_trace(tmp_path).spans().to_pylist()
    assert sorted(row["value"] for row in rows) == [1, 2, 2.5]
    assert [(row["thread"], row["other"]) for row in rows[:2]] == [(row["tid"], b"\0b") for row in rows[:2]]


@pytest.mark.needs("babeltrace2")
def test_dotted_names_come_back_and_other_readers_and_filters_take_underscores(tmp_path):
    source = """
    for route in ("/a", "/b"):
        with span("request", **{"http.route": route, "http.body": b"x"}) as request:
            request.set(**{"http.status.code": 200})
    """
    record(tmp_path, source, "--filter", 'http_route == "/b"')
    begin, end = view(tmp_path)
    assert (begin["fields"]["http.route"], end["fields"]["http.status.code"]) == ("/b", 200)
    assert 'http_route = "/b"' in babeltrace(tmp_path)[0]


@pytest.mark.parametrize("names", [["a.b", "a_b"], ["_a.b", "a_b"], ["span.id"], ["a..b"], [".a"], ["a."]])
def test_names_that_a_trace_cannot_keep_apart_are_refused(names):
    with pytest.raises(product.Error, match="cannot have the field"):
        product.span("a", **dict.fromkeys(names, 1))
    with product.span("a") as span, pytest.raises(product.Error, match="cannot have the field"):
        span.set(**dict.fromkeys(names, 1))


def test_a_span_that_two_channels_recorded_has_one_row_with_both_counters(tmp_path):
    pmutrace("create", "both", f"--output={tmp_path}")
    try:
        for channel, counter in (("a", "page-faults"), ("b", "task-clock")):
            pmutrace("enable-channel", "-u", channel)
            pmutrace("enable-event", "-u", "-c", channel, "work")
            pmutrace("add-context", "-u", "-c", channel, "-t", f"perf:thread:{counter}")
        pmutrace("start")
        run(*python(PRELUDE + "with span('work'): pass"))
    finally:
        pmutrace("destroy")
    [row] = product.open_trace(tmp_path).spans().to_pylist()
    assert None not in (row[FAULTS], row["perf_thread_task_clock"])
    [row] = report(tmp_path, "--slowest", 5)["rows"]
    assert len(row["total"]) == 2
