"""`diff` pairs two functions only on evidence, and its headings and notes fit its rows."""

import json

import pytest
from analysis.synthetic import FAULTS, Machine, Process
from names import test_diff
from names.test_answers import MAIN, PACK, save
from names.test_diff import compared, python

from pmutrace.symbols.frame import Frame

from support import pmutrace

traces = test_diff.profiles


def app(lambdas, **named):
    """The lambdas have 1, 2, ... samples. A named function has 9."""
    frames = {python("<lambda>", "/app.py", line): count for count, line in enumerate(lambdas, 1)}
    return frames | {python(name, "/app.py", line): 9 for name, line in named.items()}


@pytest.mark.parametrize(
    ("old", "new", "pairs"),
    [
        (app([5, 7]), app([6, 7]), {(1, None), (None, 1), (2, 2)}),
        (app([5, 7], spin=3), app([6, 7], spin=3), {(1, None), (None, 1), (2, 2)}),
        (app([5, 6], spin=3), app([6, 7], spin=3), {(1, None), (2, None), (None, 1), (None, 2)}),
        (app([5, 7], spin=3), app([9, 20], spin=4), {(1, None), (2, None), (None, 1), (None, 2)}),
        (
            app([5, 6], spin=3),
            app([6, 7, 8], spin=4),
            {(1, None), (2, None), *((None, n) for n in (1, 2, 3))},
        ),
    ],
)
def test_lambdas_are_not_paired_unless_the_functions_around_them_agree(traces, old, new, pairs):
    found, notes = compared(traces(old, new))
    assert (found - {(9, 9)}, notes) == (pairs, [])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (app([5, 7], spin=3), app([7, 9], spin=5)),
        (app([5, 7], spin=3, main=20), app([5, 9], spin=3, main=22)),
    ],
)
def test_lambdas_that_moved_with_the_functions_around_them_are_paired(traces, old, new):
    pairs, (note,) = compared(traces(old, new))
    assert pairs == {(1, 1), (2, 2), (9, 9)}
    assert "<lambda> (/app.py:7) is now <lambda> (/app.py:9)" in note


@pytest.mark.parametrize(
    ("name", "file", "is_paired"),
    [("<listcomp>", "/a.py", False), ("index", "/a.py", True), ("size", "/a.h", False)],
)
def test_a_name_is_evidence_only_if_a_file_cannot_have_it_twice(traces, name, file, is_paired):
    def frame(file, line):
        if file.endswith(".py"):
            return python(name, file, line)
        return Frame(name, module="/app", file=file, line=line, start=line, first_line=line)

    other = {frame(f"/other{file[2:]}", 1): 9}
    pairs, _ = compared(traces(other | {frame(file, 342): 1}, other | {frame(file, 345): 2}))
    assert pairs - {(9, 9)} == ({(1, 2)} if is_paired else {(1, None), (None, 2)})


@pytest.mark.parametrize(("are_both_used", "pairs"), [(True, {(1, None), (None, 2)}), (False, {(1, 2)})])
def test_one_name_in_two_files_is_two_functions_unless_the_file_was_renamed(traces, are_both_used, pairs):
    both = {python("f", "/a/util.py", 1): 9, python("g", "/b/util.py", 1): 9} if are_both_used else {}
    old, new = both | {python("check", "/a/util.py", 5): 1}, both | {python("check", "/b/util.py", 8): 2}
    assert compared(traces(old, new))[0] - {(9, 9)} == pairs


@pytest.fixture
def mixed(traces):
    """Traces with samples and with spans. Most of the spans' counter is outside them."""
    work = python("work", "/app.py", 1)
    folders = traces({work: 2}, {work: 5})
    for folder, calls in zip(folders, (3, 4), strict=True):
        process = Process()
        for _ in range(calls):
            process.span("request", 10)
            process.work(100)
        process.save(folder / "ust")
    return folders


def test_samples_are_never_headed_calls(mixed):
    heading, *lines = pmutrace("diff", *mixed).stdout.splitlines()
    calls, samples = (heading.index(word) + len(word) for word in ("calls", "self samples"))
    cells = {line.split()[0]: line[:samples] for line in lines[: lines.index("")]}
    assert cells["request"][:calls].endswith(" 3 -> 4") and cells["request"].endswith(" -")
    assert cells["work"][:calls].endswith(" -") and cells["work"].endswith(" 2 -> 5")


@pytest.mark.parametrize(("by", "count"), [("name", 2), ("file", 0)])
def test_only_a_counter_that_is_compared_has_a_note_on_what_is_outside_spans(mixed, by, count):
    notes = json.loads(pmutrace("diff", *mixed, "--by", by, "--json").stdout)["notes"]
    assert sum(f"of {FAULTS} is outside any span" in note for note in notes) == count


def test_samples_have_no_mean_for_each_call(tmp_path):
    for name, period in ("old", 10), ("new", 30):
        kernel = Machine()
        kernel.emit(0, "cycles", ip=PACK, pid=10, tid=10, period=period, callchain=[PACK, MAIN])
        save(kernel, tmp_path / name)
    compared = pmutrace("diff", tmp_path / "old", tmp_path / "new", "--compare", "mean", "--json")
    answer = json.loads(compared.stdout)
    assert {(row["old"], row["new"], row["verdict"]) for row in answer["rows"]} == {(None, None, "unknown")}
    assert any("no mean" in note for note in answer["notes"])
