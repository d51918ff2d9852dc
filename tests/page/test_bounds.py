"""What a page keeps of a trace that is too large to show in full."""

from collections import Counter

import pytest
from analysis.synthetic import FAULTS, Process, intervals, report
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pmutrace.analysis.summary import summarize
from pmutrace.analysis.timeline import RATES, STACKS
from pmutrace.reporting import page
from pmutrace.reporting.page import content, reading, traces

from support import pmutrace


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 500), st.integers(0, 10**6)), min_size=1))
def test_joined_intervals_keep_every_count_within_their_times(tmp_path_factory, spans):
    app, truth = Process(), []
    for name, count, pause in spans * 4:
        truth.append((name, app.now, app.now + 10 * count, count))
        app.span(name, count)
        app.now += pause
    [timeline] = summarize(str(app.save(tmp_path_factory.mktemp("t") / "t")), tree=True, buckets=12).timelines
    kept = [(timeline.stacks[tag][1], *rest) for _, tag, *rest in intervals(timeline, STACKS, FAULTS)]
    assert len(kept) <= 12 and len(intervals(timeline, RATES, FAULTS)) <= 12
    sums = Counter()
    for name, begin, end, count in truth:
        sums[name] += count
        assert any(n == name and first <= begin and end <= last for n, first, last, _ in kept)
    assert sums == {name: sum(count for n, *_, count in kept if n == name) for name in sums}


def test_channels_that_saw_the_same_work_count_it_once(tmp_path):
    for channel in ("a", "b"):
        app = Process()
        app.span("work", 70)
        app.save(tmp_path / channel)
    [timeline] = summarize(str(tmp_path), tree=True, buckets=100).timelines
    assert [sum(each[-1] for each in intervals(timeline, table, FAULTS)) for table in (RATES, STACKS)] == [
        70,
        70,
    ]


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Among 3,000 plain spans, one is long, one is costly but the shortest, and one is alone of its name."""
    app = Process()
    for number in range(3000):
        span = app.begin("step", number=number)
        app.counts[app.tid] = app.counts.get(app.tid, 0) + (5000 if number == 1700 else 1)
        app.now += {900: 50_000, 1700: 1}.get(number, 100 + number % 50)
        app.end(span)
        if number == 2500:
            app.span("rare", 1)
    return app.save(tmp_path_factory.mktemp("crowded") / "t")


def test_the_longest_and_the_costliest_are_kept_and_the_rest_summed(browser, crowded, tmp_path, monkeypatch):
    for module in (reading, traces):
        monkeypatch.setattr(module, "MOST_SLICES", 200)
        monkeypatch.setattr(module, "MOST_INTERVALS", 200)
    page.write(page.read(str(crowded)), str(tmp_path / "page.html"))
    browser.open(tmp_path / "page.html", "row=step")
    assert "of 3,001 spans and calls" in browser.texts("#timeline-limit")[0]
    assert browser.rows("#slowest")[0][0].endswith("number = 900")
    assert browser.rows("#costliest")[0][0].endswith("number = 1700")
    assert browser.point(".lane canvas", across=0.1, down=29)[0] == f"Sums of {FAULTS}, self"
    browser.click(".lane button")
    assert {name: row[FAULTS, "self"] for name, row in browser.figures().items()} == {
        row["name"]: f"{row['self'][FAULTS]:,}" for row in report(crowded)["rows"]
    }
    browser.click("#table button", "rare")
    assert len(browser.rows("#slowest")) == 1


def test_detail_is_left_out_until_the_page_is_within_its_size_limit(crowded, monkeypatch):
    def size():
        summary = page.read(str(crowded))
        return len(content.of(summary, summary.rows, []).data)

    limit = size() // 3
    monkeypatch.setattr(content, "_MOST_BYTES", limit)
    assert size() <= limit


def test_the_terminal_and_folded_stacks_keep_the_spaces_of_other_scripts(tmp_path):
    app = Process()
    app.span("注文\u3000処理\u202e", 1)
    assert "注文\u3000処理\\u202e" in pmutrace("report", app.save(tmp_path / "t")).stdout
    pmutrace("export", tmp_path / "t", "--format", "folded", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_text() == "注文\u3000処理\\u202e 1\n"
