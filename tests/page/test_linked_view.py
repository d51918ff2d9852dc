"""From a spike to its cause: the timeline, the flame graph and the table follow each other."""

import pytest
from analysis.synthetic import FAULTS, Process, report
from selenium.webdriver import Keys

from support import pmutrace

NAMES = "#table tbody td:first-child"
FIRST_LANE = ".lane:first-child canvas"
FIRST_ROW, SECOND_ROW = 29, 47  # pixels from a lane's top to the middle of its rows of slices


def serve(app, route, load, render):
    request = app.begin("request", route=route)
    app.span("load", load)
    page = app.begin("render")
    app.span("load", 10)
    app.work(render)
    app.end(page)
    app.end(request)


def service(calm=True, spike=True, second_thread=True):
    """100 µs: calm until 20, the spike from 40 to 70, and the second thread from 80."""
    app = Process(counters=("page-faults", "minor-faults"))
    for _ in range(5 if calm else 0):
        serve(app, "/calm", 90, 200)
        app.now += 1000
    app.now = 41_000
    if spike:
        serve(app, "/spike", 2900, 90)
    app.now, app.tid = 81_000, 101
    if second_thread:
        serve(app, "/other", 40, 950)
        app.now = 100_990
        app.span("tick", 1)
    return app


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linked")
    pmutrace("report", service().save(folder / "all"), "--html", folder / "page.html")
    return folder


@pytest.fixture
def page(browser, folder):
    browser.open(folder / "page.html")
    return browser


def expected(trace, statistics=("total", "self")):
    return {
        row["name"]: {
            ("", "calls"): f"{row['calls']:,}",
            **{(counter, s): f"{n:,}" for s in statistics for counter, n in row[s].items()},
            **{("time", s): f"{row['time'][s]:,}" for s in statistics},
        }
        for row in report(trace)["rows"]
    }


def share(page, name):
    return pytest.approx(page.box(".frame", name)["width"] / page.box(".frame", "all")["width"], abs=0.005)


def test_the_table_has_the_reports_figures(page, folder):
    assert page.figures() == expected(folder / "all", ("total", "self", "median", "p99"))
    assert page.texts(".frame")[:2] == ["all  5,501", "request  5,500"]
    assert page.texts(".lane .label") == ["app (100)4,500", "app (101)1,001"]


def test_a_dragged_range_narrows_every_view_and_back_undoes_it(page, folder, tmp_path):
    before = page.figures()
    page.drag("#rates .u-over", 0.35, 0.75)
    spike = expected(service(calm=False, second_thread=False).save(tmp_path / "t"))
    assert page.figures() == spike
    assert page.texts(".frame")[0] == "all  3,000" and share(page, "load") == 2900 / 3000
    link = page.driver.current_url.partition("#")[2]
    page.back()
    page.wait(lambda: page.figures() == before)
    page.open(folder / "page.html", link)
    assert page.figures() == spike
    page.click("#selection button")
    assert page.figures() == before


def test_the_wheel_zooms_around_the_pointer(page):
    page.pinch("#rates .u-over", 0.55)
    page.wait(lambda: "tick" not in page.texts(NAMES))
    assert page.texts(".frame")[0].endswith("3,000")


def test_a_selected_thread_narrows_every_view(page, tmp_path):
    page.click(".lane button", "app (101)")
    assert page.figures() == expected(service(calm=False, spike=False).save(tmp_path / "t"))
    page.click("#table-tabs button", "Threads")
    assert page.rows() == [["app (101)", "1,001", "2,002"]]


def test_a_count_that_the_range_cuts_is_marked(browser, folder):
    browser.open(folder / "page.html", "from=40000&to=54500")
    assert browser.figures()["load"][FAULTS, "self"] == "~1,450"
    assert "Estimated at the edges of the range." in browser.point(".frame", "load")


def test_pointing_at_a_span_tells_of_it_and_a_double_click_zooms_to_it(page):
    assert page.point(FIRST_LANE, across=0.5, down=FIRST_ROW) == [
        "request",
        "span in app (100)",
        "route = /spike",
        "elapsed 30 µs, from 40 µs",
        f"{FAULTS}: total 3,000, self 0",
        "perf_thread_minor_faults: total 6,000, self 0",
        "time: total 30 µs, self 0 ns",
    ]
    assert page.point("#rates .u-over", across=0.5)[:2] == ["all threads", "100,000,000 per second"]
    assert page.point("#rates .u-over", across=0.3)[:2] == ["all threads", "0 per second"]
    page.double_click(FIRST_LANE, across=0.5, down=SECOND_ROW)
    assert page.texts("#selection button") == ["40.0 µs to 69.0 µs (29 µs)", "load"]
    assert page.figures()["load"][FAULTS, "self"] == "2,900"


def test_a_row_leads_to_its_callers_and_its_slowest_spans(page):
    page.click("#table button", "load")
    assert page.rows("#callers") == [["request", "3,390", "98.0%"], ["render", "70", "2.0%"]]
    assert page.rows("#slowest")[:2] == [["at 40.00 µs", "29 µs", "2,900"], ["at 0 ns", "900 ns", "90"]]
    page.click("#slowest button")
    assert page.texts("#slice span")[:3] == ["load", "span in app (100)", "elapsed 29 µs, from 40 µs"]
    assert page.point(FIRST_LANE, across=0.5, down=SECOND_ROW)[0] == "load"
    page.back()
    page.click("#callers button", "render")
    assert f"{FAULTS}: total 10, self 10" in page.texts("#slice span")


def test_the_flame_graph_zooms_and_inverts(page):
    page.click(".frame", "render")
    assert page.texts(".frame") == ["all  5,501", "request  5,500", "render  2,110", "load"]
    page.click("#flame-invert")
    assert share(page, "load") == 3460 / 5501 and share(page, "render") == 2040 / 5501
    page.click(".frame", "load")
    assert page.texts(".frame")[:3] == ["all  5,501", "load  3,460", "request  3,390"]
    assert page.point(".frame[aria-label=render]")[2] == "self, by way of this frame: 70 (1.3%)"


def luminance(colour):
    red, green, blue = (int(part) / 255 for part in colour.strip("rgb()").split(","))
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in (red, green, blue)]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(*colours):
    """As WCAG 2 defines it."""
    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


def test_a_highlight_stands_out_and_is_easy_to_clear(page):
    page.type("#flame-search", " LOAD")
    assert page.texts("#flame-hint")[0].startswith("62.9% of")
    match, other = (
        [page.style(".frame", n, p) for p in ("color", "backgroundColor")] for n in ("load", "req")
    )
    assert min(contrast(*match), contrast(*other)) > 4.5 and contrast(match[1], other[1]) > 3
    page.press(Keys.ESCAPE)
    assert page.texts(".frame.match") == []
    page.press("ren")
    assert page.texts(".frame.match") == ["render  2,110"]
    page.click("#flame-clear")
    assert page.texts(".frame.match") == []


def test_the_keyboard_alone_reaches_every_part(page):
    def tab_to(selector):
        for _ in range(40):
            page.press(Keys.TAB)
            if page.run("return document.activeElement.matches(arguments[0])", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to(FIRST_LANE)
    page.press(*[Keys.ARROW_RIGHT] * 6)
    assert "route = /spike" in page.texts("#slice span")
    page.press(Keys.ARROW_DOWN, Keys.ENTER)
    assert page.texts("#selection button") == ["40.0 µs to 69.0 µs (29 µs)", "load"]
    page.press("+", "]")
    assert page.texts("#selection button")[0].endswith("(14.5 µs)")
    page.press(Keys.ESCAPE, Keys.ESCAPE)
    assert page.texts("#selection button") == []
    tab_to(".frame")
    page.press(Keys.ARROW_DOWN, Keys.ARROW_DOWN, Keys.ARROW_RIGHT)
    assert page.texts("#tip div")[0] == "render"
    page.press(Keys.ENTER)
    assert share(page, "render") == 1
    tab_to("#table tbody button")
    page.press(Keys.ARROW_UP, Keys.ENTER)
    assert page.texts("#details-name") == ["load"]
    tab_to("#slowest button")
    page.press(Keys.ENTER)
    assert page.texts("#slice span")[0] == "load"


def test_a_narrow_window_holds_all_of_the_page(browser, folder):
    browser.open(folder / "page.html", "row=request&span=1&from=0&to=50000&find=load", size=(500, 900))
    width = browser.run("return document.documentElement.clientWidth")
    assert width <= 500 and browser.run("return document.documentElement.scrollWidth") <= width
    assert browser.box(FIRST_LANE)["width"] > 0.7 * width


def test_an_address_that_makes_no_sense_shows_the_whole_trace(browser, folder):
    view = "from=x&to=-5&threads=7+y&span=9999&frame=5.z&counter=no&table=no&sort=no&trace=4"
    browser.open(folder / "page.html", view)
    assert browser.texts(".frame")[0] == "all  5,501" and len(browser.texts(NAMES)) == 4
