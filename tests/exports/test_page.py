"""The HTML report, as headless Chromium shows it."""

import pytest
from analysis.synthetic import FAULTS, Machine, Process
from exports.browser import Browser

from pmutrace.analysis.rows import Cell, Row
from pmutrace.analysis.summary import Summary
from pmutrace.reporting import page
from pmutrace.trace.model import Counter

from support import lacking, missing, pmutrace, python

NAMES = "#table tbody td:first-child"
HOSTILE = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "<!--<script>",
    "{{ 7*7 }} &amp; %{y} $x$",
    "__proto__",
]


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if reason := lacking("chromium"):
        missing(reason)
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.problems == []


def show(browser, tmp_path, *arguments, **options):
    pmutrace("report", *arguments, "--html", tmp_path / "page.html", **options)
    browser.open(tmp_path / "page.html")


def share(browser, name):
    return pytest.approx(
        browser.box(".frame", name)["width"] / browser.box(".frame", "all")["width"], abs=0.005
    )


def test_the_flame_graph_and_the_table_follow_the_reader(browser, tmp_path):
    app = Process()
    serve = app.begin("serve")
    app.span("load", 300)
    wait = app.begin("wait")
    app.work(100)
    app.now += 8000
    app.end(wait)
    app.end(serve)
    show(browser, tmp_path, app.save(tmp_path / "t"))
    assert share(browser, "load") == 0.75 and share(browser, "wait") == 0.25
    browser.point(".frame", "load")
    assert browser.texts("#tip div") == ["load", FAULTS, "total 300 (75.0%)", "self 300 (75.0%)"]
    browser.click("#counters button", "time")
    assert share(browser, "load") == 0.25 and share(browser, "wait") == 0.75
    browser.type("#flame-search", " LOAD")
    assert browser.texts("#flame-hint")[0].startswith("25.0% of time")
    browser.click(".frame", "load")
    assert share(browser, "load") == 1 and len(browser.texts(".frame")) == 3

    assert browser.texts("#table tbody tr:first-child td")[:4] == ["load", "1", "300", "300"]
    browser.click("#table th button", "total")
    assert browser.texts(NAMES) == ["serve", "load", "wait"]
    browser.click("#table th button", "total")
    assert browser.texts(NAMES) == ["wait", "load", "serve"]
    browser.type("#table-search", "ser")
    assert browser.texts(NAMES) == ["serve"]


def test_the_timeline_has_each_threads_rate_and_scheduling(browser, tmp_path):
    kernel = Machine(scope="machine")
    kernel.switch(0, 0, 10)
    kernel.work(0, 10**6)
    kernel.switch(0, 10, 20)
    kernel.now += 10**7
    kernel.switch(0, 20, 0, state=1)
    show(browser, tmp_path, kernel.save(tmp_path / "t"))
    assert browser.texts("#timeline .y3tick text") == ["CPU 0", "t10 (10)", "t20 (20)"]
    assert "no stacks" in browser.texts("#flame")[0]

    def tip(panel, across):
        browser.point(f"#timeline .{panel} .nsewdrag", across=across)
        browser.evaluate("new Promise((done) => setTimeout(done, 200))")  # Plotly throttles hovering.
        return browser.texts("#tip div")[:-1]

    assert tip("xy", 0.25) == ["all threads", "100,000,000 per second"]
    assert tip("xy", 0.75) == ["all threads", "0 per second"]
    assert tip("xy3", 0.25) == ["t10 (10)", "running 100.0%", "waiting for a CPU 0.0%"]
    assert tip("xy3", 0.75) == ["t10 (10)", "running 0.0%", "waiting for a CPU 100.0%"]


def test_names_from_the_trace_stay_text(browser, tmp_path):
    app = Process(hostname="<b>host</b>")
    app.context = {"thread_name": "<a href=x>&lt;</a>"}
    for name in HOSTILE:
        app.span(name, 10)
    other = Process(hostname="other")
    other.span(HOSTILE[0], 10)
    show(browser, tmp_path, app.save(tmp_path / "<i>t"), other.save(tmp_path / "u"), "<u>absent", check=4)
    assert sorted(browser.texts(NAMES)) == sorted(HOSTILE)
    assert sorted(text.split("  ")[0] for text in browser.texts(".frame")) == sorted(["all", *HOSTILE])
    assert browser.texts("#timeline .y2tick text") == ["<a href=x>&lt;</a> (100)"]
    assert browser.texts("option") == ["1: <b>host</b>", "2: other"]
    assert "<i>t" in browser.texts("h1")[0] and "<u>absent" in browser.texts("#notes")[0]
    assert browser.texts("img, a, b, i, u") == [] and browser.evaluate("window.ran") is None


def test_doubt_and_absence_are_shown(browser, tmp_path):
    app = Process()
    span = app.begin("gapped")
    app.lose(4)
    app.work(9)
    app.end(span)
    app.is_unread = True
    app.span("unread", 1)
    show(browser, tmp_path, app.save(tmp_path / "t"))
    assert browser.texts("#table tbody td:nth-child(3)") == ["~9", "\N{EN DASH}"]
    assert browser.texts(".frame.inexact") == ["gapped  ~9"]
    assert "4 lost" in browser.texts("#facts")[0] and "4 events were lost" in browser.texts("#notes")[0]


def test_a_trace_with_no_events_says_so(browser, tmp_path):
    show(browser, tmp_path, Process().save(tmp_path / "t"))
    assert len(browser.texts(".empty")) == 3


def test_the_page_does_not_grow_with_the_events(tmp_path):
    sizes = []
    for count in (1000, 300_000):
        source = f"""
            import pmutrace
            for number in range({count}):
                with pmutrace.span("step"):
                    pass"""
        pmutrace("record", "-o", tmp_path / str(count), "-t", "perf:thread:task-clock", "--", *python(source))
        pmutrace("report", tmp_path / str(count), "--html", tmp_path / "page.html")
        sizes.append((tmp_path / "page.html").stat().st_size)
    assert sizes[1] < sizes[0] + 20_000


def test_the_largest_summary_keeps_the_document_small(browser, tmp_path):
    summary, rows = Summary(), []
    summary.sources[FAULTS] = Counter(FAULTS, "page-faults", "thread", "perf_event")
    for number in range(50_000):
        summary.tree.child(f"f{number % 50}").child(f"g{number}").own[FAULTS] = number
        rows.append(Row("function", f"g{number}", 1, {FAULTS: Cell(number, number)}))
    page.write(summary, str(tmp_path / "page.html"), rows)
    browser.open(tmp_path / "page.html")
    assert browser.evaluate("document.querySelectorAll('*').length") < 3000
    browser.click("#table th button", "self")
    assert browser.texts(NAMES)[0] == "g49999"
