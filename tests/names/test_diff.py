"""`diff` sets each sampled function beside itself, and shows the largest changes first."""

import json

import pytest
from analysis.synthetic import Machine
from names.test_answers import save

from pmutrace.symbols.frame import PYTHON, Frame

from support import pmutrace


def python(name, file, line):
    return Frame(name, PYTHON, None, file, line, first_line=line)


@pytest.fixture
def profiles(tmp_path):
    """Two traces, each from the number of samples that every frame has."""

    def make(*sides, period=1):
        for side, samples in zip(("old", "new"), sides, strict=True):
            kernel, frames = Machine(), {}
            for number, (frame, count) in enumerate(samples.items(), 16):
                place = (0, 1 << 63 | number) if frame.kind == PYTHON else (10, number << 12)
                frames[place] = frame
                for _ in range(count):
                    kernel.emit(0, "cycles", ip=place[1], pid=10, tid=10, period=period, callchain=[place[1]])
            save(kernel, tmp_path / side, frames)
        return tmp_path / "old", tmp_path / "new"

    return make


def compared(traces):
    answer = json.loads(pmutrace("diff", *traces, "--json").stdout)
    rows = [row for row in answer["rows"] if row["counter"] == "cycles"]
    return {(row["old"], row["new"]) for row in rows}, answer["notes"]


def test_files_of_one_name_are_not_paired_by_their_order(profiles):
    a, b, c, d = (python("work", f"/srv/{folder}/views.py", 2) for folder in "abcd")
    pairs, _ = compared(profiles({a: 1, b: 5, c: 25}, {b: 5, c: 25, d: 2}))
    assert pairs == {(1, None), (5, 5), (25, 25), (None, 2)}


def test_a_checkout_in_another_folder_is_the_same_code(profiles):
    library = python("<module>", "/lib/numpy/__init__.py", 1)
    old, new = (
        {library: 9} | {python("<module>", f"/{root}/{p}/__init__.py", 1): n for p, n in counts.items()}
        for root, counts in (("v1", {"blog": 1, "shop": 2}), ("x/v2", {"shop": 3, "users": 4}))
    )
    assert compared(profiles(old, new))[0] == {(9, 9), (1, None), (2, 3), (None, 4)}


def test_a_function_is_the_same_whether_or_not_a_namesake_was_sampled(profiles):
    libc = Frame("malloc", module="/lib/libc.so.6", file="malloc.c", line=9, start=1, first_line=5)
    loader = Frame("malloc", module="/lib/ld.so", file="dl-minimal.c", line=4, start=2, first_line=3)
    assert compared(profiles({libc: 10}, {libc: 15, loader: 1}))[0] == {(10, 15), (None, 1)}


def test_in_a_file_that_did_not_change_lines_decide(profiles):
    first, second, third = (python("<lambda>", "/app.py", line) for line in (10, 20, 30))
    main = python("main", "/app.py", 40)
    pairs, notes = compared(profiles({first: 1, second: 5, main: 9}, {second: 5, third: 2, main: 9}))
    assert (pairs, notes) == ({(1, None), (5, 5), (None, 2), (9, 9)}, [])


def test_functions_that_moved_are_paired_by_their_order_and_a_note_says_so(profiles):
    old, new = (
        {python("<lambda>", "/app.py", at): 1, python("<lambda>", "/app.py", at + 1): 5} for at in (1, 2)
    )
    pairs, (note,) = compared(profiles(old, new))
    assert pairs == {(1, 1), (5, 5)}
    assert "<lambda> (/app.py:1) is now <lambda> (/app.py:2)" in note


def table(traces, *options):
    lines = pmutrace("diff", *traces, *options).stdout.splitlines()
    return [(line.split()[0], line.split()[-1]) for line in lines[1 : lines.index("")] if " cycles " in line]


def test_new_rows_are_ranked_with_those_that_grew(profiles):
    grew, new, shrank, gone = (python(name, "/app.py", 1) for name in ("grew", "new", "shrank", "gone"))
    traces = profiles({grew: 1, shrank: 9, gone: 7}, {grew: 2, new: 30, shrank: 4})
    assert table(traces) == [("new", "new"), ("grew", "worse"), ("gone", "gone"), ("shrank", "better")]
    assert table(traces, "--top", 2) == [("new", "new"), ("gone", "gone")]


def test_a_verdict_from_few_samples_is_marked(profiles):
    few, many = python("few", "/app.py", 1), python("many", "/app.py", 2)
    traces = profiles({few: 2, many: 100}, {few: 3, many: 150}, period=1000)
    assert table(traces) == [("many", "worse"), ("few", "worse?")]
