"""The report and diff commands, on traces with known sums."""

import contextlib
import json
import os
import pty
import re
import subprocess
import termios
from pathlib import Path

import pytest
from analysis.synthetic import FAULTS, Process, report
from rich.cells import cell_len

from pmutrace.analysis.rows import REASONS

from support import PMUTRACE, pmutrace


def save(folder, spans, **options):
    app = Process(**options)
    for name, count in spans:
        app.span(name, count)
    return app.save(folder)


@pytest.fixture
def trace(tmp_path):
    app = Process(counters=["cycles", "instructions"])
    outer = app.begin("outer")
    app.work(5)
    for count in (1000, 1000, 1000):
        app.span("often", count)
    app.span("big", 2000)
    app.end(outer)
    return app.save(tmp_path / "trace")


def test_the_table_has_a_line_for_each_name(trace):
    lines = pmutrace("report", trace).stdout.splitlines()
    assert "perf_thread_cycles" in lines[0]
    assert lines[1].split()[:6] == ["span", "calls", "total", "self", "median", "p99"]
    assert lines[2].split()[:6] == ["often", "3", "3,000", "3,000", "1,000", "1,000"]
    assert lines[4].split()[:4] == ["outer", "1", "5,005", "5"]
    assert lines[-1] == "10 events, 0 lost"


@pytest.mark.parametrize(
    ("key", "order"),
    [
        ("name", "big often outer"),
        ("calls", "often big outer"),
        ("cycles", "outer often big"),
        (" Self:perf:thread:Cycles ", "often big outer"),
        ("median:perf_thread_instructions", "outer big often"),
        ("p99", "outer big often"),
        ("time", "outer often big"),
        ("IPC", "big often outer"),
    ],
)
def test_rows_are_sorted_and_cut(trace, key, order):
    assert [row["name"] for row in report(trace, "--sort", key, "--top", 2)["rows"]] == order.split()[:2]


def test_ratios_are_of_totals(trace):
    row = report(trace, "--ratio", "cycles/time")["rows"][0]
    assert row["ratios"] == {"instructions per cycle": 2.0, "cycles/time": 0.1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "span_nmae"], "did you mean 'span_name'"),
        (["--sort", "page-faults"], "choose from perf_thread_cycles"),
        (["--ratio", "cycles"], "a ratio is two counters"),
        (["--top", "-1"], "--top takes"),
        (["--scheduler", " "], "address is empty"),
        (["--json", "--html", "page.html"], "not allowed with"),
    ],
)
def test_a_bad_option_is_one_clear_error(trace, arguments, message):
    done = pmutrace("report", trace, *arguments, check=1)
    assert message in done.stderr
    assert done.stdout == ""


def test_inexact_numbers_are_marked_and_explained(tmp_path):
    app = Process()
    span = app.begin("gap")
    app.work(12)
    app.lose(3)
    app.end(span)
    text = pmutrace("report", app.save(tmp_path / "trace")).stdout
    assert "~12" in text
    assert "~ inexact (lost)" in text
    assert "2 events, 3 lost" in text


def test_names_cannot_control_the_terminal(tmp_path):
    trace = save(tmp_path / "trace", [("a\x1b[2J\nb", 2), ("日本", 1)])
    lines = pmutrace("report", trace).stdout.splitlines()
    assert lines[2].startswith(r"a\x1b[2J\nb")
    assert len(lines[3]) == len(lines[2]) - 2
    assert report(trace)["rows"][0]["name"] == "a\x1b[2J\nb"


def on_terminal(*arguments):
    """What a command prints to a terminal of 80 columns."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [*PMUTRACE, *map(str, arguments)]
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"NO_COLOR": "1"}) as process:
        os.close(theirs)
        printed = b""
        with contextlib.suppress(OSError):  # Reading fails once the command has closed its side.
            while more := os.read(ours, 1 << 16):
                printed += more
    os.close(ours)
    assert process.returncode == 0
    return printed.decode()


def template(argument):
    string = "std::basic_string<char, std::char_traits<char>, std::allocator<char> >"
    return f"shop::Cache<std::map<{string}, {string}, {string}, {argument}> >::find(int)"


def test_long_names_are_shortened_so_that_the_columns_stay_in_line(tmp_path):
    names = [template("int"), template("long"), "x" * 300 + ".py:7", "名" * 150, "short"]
    trace = save(tmp_path / "t", [(name, 9 - at) for at, name in enumerate(names)])
    piped, shown = pmutrace("report", trace).stdout, on_terminal("report", trace)
    for text in (piped, shown):
        assert len({cell_len(line) for line in text.splitlines()[1:7]}) == 1
        assert "--json has them in full" in text
    lines = shown.splitlines()
    assert max(map(cell_len, lines)) <= 80
    find = "shop::Cache<std::map<...> >::find(int)"
    starts = [f"{find} #1", f"{find} #2", "xxx", "名名名", "short"]
    assert [line[: len(start)] for line, start in zip(lines[2:7], starts, strict=True)] == starts
    assert "x...x" in lines[4] and "x.py:7 " in lines[4]
    assert [row["name"] for row in report(trace)["rows"]] == names


def test_single_spans_and_differences_shorten_long_names_too(tmp_path):
    old, new = (save(tmp_path / str(n), [(template("int"), n), ("short", n)]) for n in (5, 9))
    for arguments in (("report", old, "--slowest", 2), ("diff", old, new)):
        text = on_terminal(*arguments)
        assert "shop::Cache<" in text and "::find(int) " in text and "char_traits" not in text


def test_the_manual_explains_each_reason_in_the_words_of_the_report():
    manual = (Path(__file__).parents[2] / "docs" / "analysis.md").read_text()
    explained = dict(re.findall(r"^\| `([-a-z]+)` \| (.+) \|$", manual, re.MULTILINE))
    assert {reason: explained[reason].replace("`", "") for reason in REASONS} == {
        reason: meaning[0].upper() + meaning[1:] for reason, meaning in REASONS.items()
    }


def test_a_terminal_gets_tables_that_fit_it(trace):
    text = on_terminal("report", trace)
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("often") > 1
    assert "\x1b" not in text


def test_a_truncated_trace_gives_what_is_intact(tmp_path):
    trace = save(tmp_path / "trace", [("whole", 4), ("cut", 5)])
    os.truncate(trace / "stream_0", (trace / "stream_0").stat().st_size - 10)
    done = pmutrace("report", trace, "--json", check=4)
    rows = {row["name"]: row for row in json.loads(done.stdout)["rows"]}
    assert (rows["whole"]["total"], rows["whole"]["inexact"]) == ({FAULTS: 4}, {})
    assert "unfinished" in rows["cut"]["inexact"][FAULTS]
    assert "stream_0: damaged at offset" in done.stderr


def test_many_traces_add_up_and_a_bad_one_is_named(tmp_path):
    traces = [
        save(tmp_path / host, [("work", count)], hostname=host) for host, count in [("a", 1), ("b", 20)]
    ]
    (tmp_path / "empty").mkdir()
    assert report(*traces, f"{traces[0]}/")["rows"][0]["total"] == {FAULTS: 21}
    done = pmutrace(
        "report", *traces, tmp_path / "empty", tmp_path / "absent", "--json", "--by=host", check=4
    )
    assert {row["name"]: row["total"][FAULTS] for row in json.loads(done.stdout)["rows"]} == {"a": 1, "b": 20}
    assert [line.split()[3] for line in done.stderr.splitlines()] == [
        f"{tmp_path}/empty:",
        f"{tmp_path}/absent:",
    ]
    assert "none of the 2" in pmutrace("report", tmp_path / "empty", tmp_path / "absent", check=1).stderr


@pytest.fixture
def pair(tmp_path):
    old = save(
        tmp_path / "old", [("slower", 100), ("faster", 80), ("steady", 1000), ("gone", 1), ("more", 9)]
    )
    spans = [("slower", 150), ("faster", 20), ("steady", 1001), ("new", 3), ("more", 9), ("more", 9)]
    return old, save(tmp_path / "new", spans, pid=200, counters=["page-faults", "cycles"])


def changes(*arguments):
    rows = json.loads(pmutrace("diff", *arguments, "--json").stdout)["rows"]
    return {row["name"]: (row["verdict"], row["change"]) for row in rows if row["counter"] == FAULTS}


def test_diff_says_what_got_better_or_worse(pair):
    assert changes(*pair) == {
        "slower": ("worse", 50),
        "more": ("worse", 9),
        "faster": ("better", -60),
        "new": ("new", None),
        "gone": ("gone", None),
        "steady": ("same", 1),
    }
    text = pmutrace("diff", *pair).stdout
    assert text.splitlines()[1].split() == ["slower", FAULTS, "1", "100", "150", "+50", "+50.0%", "worse"]
    assert "steady" not in text
    assert "perf_thread_cycles is only in the new trace" in text


def test_diff_takes_a_figure_a_threshold_and_a_grouping(pair):
    assert changes(*pair, "--compare", "Mean")["more"] == ("same", 0)
    assert changes(*pair, "--threshold", "0%")["steady"] == ("worse", 1)
    assert changes(*pair, "--by", "process") == {"app": ("same", 2)}
    assert "percentage" in pmutrace("diff", *pair, "--threshold", "nan", check=1).stderr


def test_diff_marks_a_verdict_across_a_loss(pair, tmp_path):
    app = Process()
    span = app.begin("slower")
    app.work(1)
    app.lose()
    app.end(span)
    assert "better?" in pmutrace("diff", pair[0], app.save(tmp_path / "lossy")).stdout


@pytest.mark.parametrize(("routes", "is_advised"), [(["(unmatched)"], True), (["(unmatched)", "/"], False)])
def test_a_report_with_no_known_route_says_how_to_get_routes(tmp_path, routes, is_advised):
    app = Process()
    for route in routes:
        app.span("request", 5, route=route)
    assert ("route=" in pmutrace("report", app.save(tmp_path / "t"), "--by", "route").stdout) == is_advised


def test_rows_of_plain_events_say_that_they_have_the_work_before_them(tmp_path):
    app = Process()
    for query in ("slow", "quick"):
        app.emit("db:begin", sql=query)
        app.span(query, 5)
    trace = app.save(tmp_path / "t")
    assert (
        "since the last one with sql: the work before it" in pmutrace("report", trace, "--by", "sql").stdout
    )
    for by in ("name", "span_name", "thread"):
        assert "the work before it" not in pmutrace("report", trace, "--by", by).stdout
