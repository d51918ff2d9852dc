"""The page for tasks, scheduler events, samples, comparisons and empty traces."""

import json

import pytest
from analysis.synthetic import FAULTS, Machine, Process, report
from selenium.webdriver import Keys

from support import pmutrace, python

NAMES = "#table tbody td:first-child"
FIRST_LANE = ".lane:first-child canvas"
HOSTILE = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "<!--<script>",
    "{{ 7*7 }} &amp; %{y} $x$",
    "__proto__",
    "注文\u3000処理",
]


def test_tasks_that_overlap_have_rows_of_their_own(browser, show, tmp_path):
    app, spans = Process(), {}
    for task in (1, 2):
        app.task(task)
        spans[task] = app.begin(f"job {task}")
        app.work(100 * task)
    for task in (1, 2):
        app.task(task)
        app.work(50)
        app.end(spans[task])
    show(app.save(tmp_path / "t"))
    first, second = (browser.point(FIRST_LANE, across=0.5, down=down) for down in (29, 47))
    assert first[:2] == ["job 1", "span in app (100), task 1"] and f"{FAULTS}: total 150, self 150" in first
    assert second[0] == "job 2" and f"{FAULTS}: total 250, self 250" in second


def test_a_lane_has_its_threads_state(browser, show, tmp_path):
    kernel = Machine(scope="machine")
    kernel.switch(0, 0, 10)
    kernel.work(0, 10**6)
    kernel.switch(0, 10, 20)
    kernel.now += 10**7
    kernel.switch(0, 20, 0, state=1)
    show(kernel.save(tmp_path / "t"))
    assert browser.texts(".lane .name") == ["t10 (10)", "t20 (20)", "CPU 0"]
    assert browser.point(FIRST_LANE, across=0.25)[2] == "running 100.0%"
    assert browser.point(FIRST_LANE, across=0.75)[2] == "waiting for a CPU 100.0%"
    assert "--calls or -g" in browser.texts("#flame")[0]


def test_many_rows_and_threads_are_in_the_counters_order(browser, show, tmp_path):
    """The later a thread, the more faults it has, and the less time it takes."""
    app = Process()
    for number in range(1, 601):
        app.tid = 1000 + number
        span = app.begin(f"f{number}")
        app.work(number)
        app.now += 100 * (600 - number)
        app.end(span)
    show(app.save(tmp_path / "t"))
    assert browser.texts(".lane .name")[:2] == ["app (1600)", "app (1599)"]
    assert browser.texts(NAMES)[:2] == ["f600", "f599"]
    browser.click("#counters button", "time")
    assert browser.texts(".lane .name")[:2] == ["app (1001)", "app (1002)"]
    assert browser.texts(NAMES)[:2] == ["f1", "f2"]
    browser.click("#table th button", "self")
    assert browser.texts(NAMES)[0] == "f600"
    browser.click("#table-more")
    browser.box("#table td", "f500")
    assert browser.run("""
        const heading = document.querySelector("#table thead tr:last-child th");
        const {x, y, height} = heading.getBoundingClientRect();
        return document.getElementById("table-view").scrollTop > 0
            && heading.contains(document.elementFromPoint(x + 2, y + height / 2));""")
    browser.type("#table-search", "F59 ")
    assert browser.texts(NAMES) == [f"f{number}" for number in (*range(599, 589, -1), 59)]


def test_names_stay_text_and_traces_are_told_apart(browser, show, tmp_path):
    app = Process(hostname="<b>host</b>")
    app.context = {"thread_name": "<a href=x>&lt;</a>"}
    for name in HOSTILE:
        app.span(name, 10, note=name)
    other = Process(hostname="other")
    other.span(HOSTILE[0], 7)
    show(app.save(tmp_path / "<i>a/t"), other.save(tmp_path / "b/t"), "<u>absent", check=4)
    assert sorted(browser.texts(NAMES)) == sorted(HOSTILE)
    assert sorted(text.split("  ")[0] for text in browser.texts(".frame")) == sorted(["all", *HOSTILE])
    assert browser.texts(".lane .name") == ["<a href=x>&lt;</a> (100)"]
    assert "<u>absent" in browser.texts("#notes")[0]
    browser.click(FIRST_LANE, across=0.25, down=29)
    assert f"note = {HOSTILE[1]}" in browser.texts("#slice span")
    assert browser.run("return [document.querySelector('img, a, b, i, u'), window.ran]") == [None, None]
    options = browser.run("return [...document.querySelectorAll('option')].map((each) => each.text)")
    assert options[1:] == ["<i>a/t on <b>host</b>", "b/t on other"]
    browser.run("document.querySelector('select').focus()")
    browser.press(Keys.END)
    assert [row[:3] for row in browser.rows()] == [[HOSTILE[0], "1", "7"]]


def test_the_terminals_warnings_are_on_the_page(browser, show, tmp_path):
    app = Process()
    span = app.begin("gapped")
    app.lose(4)
    app.work(9)
    app.end(span)
    app.is_unread = True
    app.span("unread", 1)
    app.span("cut", 0)
    arguments = (app.save(tmp_path / "t"), "--top", "2", "--sort", "time")
    show(*arguments)
    assert [row[2] for row in browser.rows()] == ["~9", "\N{EN DASH}"]
    assert (
        browser.texts(".frame.inexact") == ["all  ~9", "gapped  ~9"]
        and "4 lost" in browser.texts("#facts")[0]
    )
    printed = pmutrace("report", *arguments).stdout.partition("(see --top)\n")[2].splitlines()
    assert len(printed) >= 3
    assert browser.texts("#notes li") == [
        *(line.removeprefix("note: ") for line in printed),
        "--top left 1 more rows out of the table; the graphs have them all",
    ]
    assert f"{FAULTS}: total ~9, self ~9" in browser.point(FIRST_LANE, across=0.4, down=29)
    browser.click(".lane button")
    assert [row[2] for row in browser.rows()] == ["~9", "\N{EN DASH}"]


def test_an_empty_page_says_what_to_record(browser, show, tmp_path):
    show(Process().save(tmp_path / "nothing"))
    assert "no events. Put pmutrace.span()" in browser.texts(".empty")[0]
    app = Process(counters=())
    app.emit("app:hello", n=1)
    show(app.save(tmp_path / "bare"))
    assert "no counters" in browser.texts("#notes")[0] and "-t perf:thread:" in browser.texts("#notes")[0]
    assert "no spans" in browser.texts("#flame")[0] and browser.texts(NAMES) == ["app:hello"]


def test_a_comparison_shows_what_grew_and_what_shrank(browser, show, tmp_path):
    traces = []
    for side, costs in {"a": {"up": 100, "down": 400, "gone": 300}, "b": {"up": 500, "down": 200}}.items():
        app = Process()
        for name, cost in costs.items():
            app.span(name, cost)
        traces.append(app.save(tmp_path / side))
    show(*traces, command="diff")
    changes = json.loads(pmutrace("diff", *traces, "--json").stdout)["rows"]
    text = {None: "\N{EN DASH}"}
    assert [[row[0], *row[3:5], row[-1]] for row in browser.rows()] == [
        [row["name"], *(text.get(row[side], str(row[side])) for side in ("old", "new")), row["verdict"]]
        for row in changes
        if row["counter"] == FAULTS
    ]
    assert browser.texts(".frame") == ["all  -100", "up  +400", "down  -200"]
    up, down = (
        json.loads(f"[{browser.style('.frame', n, 'backgroundColor')[4:-1]}]") for n in ("up", "down")
    )
    assert up[0] > up[2] + 50 and down[2] > down[0] + 50
    browser.click("#flame-width button", "Old")
    assert browser.point(".frame", "gone")[2:] == ["old 300", "new 0", "change -300"]


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sampled")
    source = """
        import time
        def spin():
            until = time.thread_time() + 0.3
            while time.thread_time() < until:
                sum(range(20_000))
        def outer():
            spin()
        outer()"""
    pmutrace("record", "-o", folder / "t", "-g", "-e", "cpu-clock", "-F", "499", "--", *python(source))
    pmutrace("report", folder / "t", "--html", folder / "page.html")
    return folder


@pytest.mark.needs("bpf")
def test_a_sampled_function_leads_to_its_lines(browser, sampled):
    browser.open(sampled / "page.html", "filter=spin")
    assert {"Python", "native"} <= set(browser.texts("#flame-legend *"))
    [row] = [row for row in report(sampled / "t")["rows"] if row["name"] == "spin"]
    assert browser.figures()["spin"]["cpu-clock", "total"] == f"{row['total']['cpu-clock']:,}"
    browser.click("#flame-brief")
    assert browser.box(".frame", "spin")["y"] - browser.box(".frame", "outer")["y"] == 22
    assert not [name for name in browser.texts(".frame") if name.startswith("_PyEval")]
    browser.click("#table button", "spin")
    assert [row[0] for row in browser.rows("#callers")] == ["outer"]
    assert browser.rows("#lines")[0][0] == "<string>:6"
    browser.click("#lines button")
    assert len(browser.texts("#selection button")) == 2 and "<string>:6" in browser.texts("#lines button")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    source = """
        import asyncio, mmap, pmutrace
        def touch():
            with mmap.mmap(-1, 500 * mmap.PAGESIZE) as pages:
                pages.madvise(mmap.MADV_NOHUGEPAGE)
                pages.write(bytes(len(pages)))
        async def main():
            with pmutrace.span("request"):
                await asyncio.sleep(0.05)
                await asyncio.to_thread(touch)
        asyncio.run(main())"""
    pmutrace(
        "record", "-o", folder / "t", "--off-cpu", "-t", "perf:thread:page-faults", "--", *python(source)
    )
    pmutrace("report", folder / "t", "--html", folder / "page.html")
    return folder


@pytest.mark.needs("bpf")
def test_what_a_request_caused_and_waited_for_is_shown_in_a_selection_too(browser, served):
    [row] = [row for row in report(served / "t")["rows"] if row["name"] == "request"]
    caused, slept = row["caused"][FAULTS], row["waits"]["sleep"]
    assert caused >= row["total"][FAULTS] + 500 and slept > 0
    for view in ("row=request", "row=request&from=1"):
        browser.open(served / "page.html", view)
        shown = browser.figures()["request"]
        figures = [shown[key].lstrip("~") for key in ((FAULTS, "caused"), ("waits", "sleep"))]
        assert figures == [f"{caused:,}", f"{slept:,}"]
    browser.click("#slowest button")
    lines = browser.texts("#slice span")
    assert any(line.startswith(FAULTS) and line.endswith(f"{caused:,}") for line in lines)
    assert any(line.startswith("waits: ") and "sleep" in line for line in lines)
