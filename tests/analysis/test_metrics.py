"""Metrics in reports, and counters that share a label or an identity across traces."""

import json

import pytest

from support import pmutrace, python

PAGES = {"few": 300, "many": 1200}
PROGRAM = python(f"""
    import mmap, pmutrace
    for name, pages in {PAGES}.items():
        memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        with pmutrace.span(name, size=pages):
            for page in range(pages):
                memory[page * mmap.PAGESIZE] = 1
""")
HUNDREDS = "(page-faults + major-faults) / 100"


def record(folder, *options):
    pmutrace("record", "-o", folder, *options, "--", *PROGRAM)
    return folder


def report(*arguments):
    found = json.loads(pmutrace("report", "--json", *arguments).stdout)
    return {row["name"]: row for row in found["rows"]}, found["notes"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return record(tmp_path_factory.mktemp("metrics") / "t", "-M", f"{HUNDREDS},cpus_utilized")


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    parent = tmp_path_factory.mktemp("labels")
    specs = ("page-faults/name=x/", "task-clock/name=x/")
    return [record(parent / str(number), "-t", f"perf:thread:{spec}") for number, spec in enumerate(specs)]


def test_a_recorded_metric_is_given_for_each_span(recorded):
    rows, _ = report(recorded)
    for name, pages in PAGES.items():
        row = rows[name]
        assert row["metrics"][HUNDREDS] == pytest.approx(pages / 100, abs=0.1)
        busy = row["total"]["perf_thread_task_clock"] / row["elapsed"]["total"]
        assert row["metrics"]["cpus_utilized"] == pytest.approx(busy)


@pytest.mark.parametrize("by", ["name", "thread", "process", "host", "size"])
def test_a_formula_works_for_every_grouping(recorded, by):
    rows, _ = report(recorded, "--by", by, "-M", "max(faults, 1) * 2")
    doubled = [2 * row["total"]["perf_thread_page_faults"] for row in rows.values()]
    assert doubled and [row["metrics"] for row in rows.values()] == [
        {"max(faults, 1) * 2": n} for n in doubled
    ]


def test_a_metric_sorts_the_table_and_a_ratio_is_a_metric(recorded):
    rows, _ = report(recorded, "-M", "1 / faults", "--sort", "1 / faults", "--ratio", "page-faults/time")
    assert list(rows) == ["few", "many"]
    assert rows["few"]["metrics"]["page-faults/time"] == rows["few"]["ratios"]["page-faults/time"] > 0
    assert HUNDREDS in pmutrace("report", recorded).stdout


def test_a_metric_with_no_value_is_null_with_the_reason(recorded):
    rows, notes = report(recorded, "-M", "1 / (faults - faults)")
    assert rows["few"]["metrics"] == {"1 / (faults - faults)": None}
    assert any("divides by zero" in note for note in notes)
    refused = pmutrace("report", recorded, "-M", "minor-faults / faults", check=False)
    assert refused.returncode == 1 and "needs minor-faults" in refused.stderr


def test_different_counters_with_one_label_are_never_added_or_compared(labelled):
    for traces in (labelled, [labelled[0].parent]):
        totals = report(*traces)[0]["many"]["total"]
        assert totals.keys() == {"perf_thread_x", "perf_thread_x (task-clock)"}
        assert totals["perf_thread_x"] == pytest.approx(PAGES["many"], abs=10)
    difference = json.loads(pmutrace("diff", "--json", *labelled).stdout)
    assert {row["counter"] for row in difference["rows"]} == {"time"}
    assert any("not compared" in note for note in difference["notes"])


def test_one_counter_with_two_labels_is_added_and_compared(labelled, recorded):
    totals = report(labelled[0], recorded)[0]["many"]["total"]
    assert totals["perf_thread_x"] == pytest.approx(2 * PAGES["many"], abs=20)
    rows = json.loads(pmutrace("diff", "--json", labelled[0], recorded).stdout)["rows"]
    assert {row["name"] for row in rows if row["counter"] == "perf_thread_x"} == PAGES.keys()


def test_a_formula_can_divide_by_the_calls(recorded):
    rows, _ = report(recorded, "--by", "host", "-M", "faults / Calls")
    [row] = rows.values()
    assert row["calls"] > 1
    assert row["metrics"] == {"faults / Calls": row["total"]["perf_thread_page_faults"] / row["calls"]}


def test_a_misspelt_sort_key_is_offered_the_metrics(recorded):
    assert "'cpus_utilized'" in pmutrace("report", recorded, "--sort", "cpus_utilised", check=1).stderr
