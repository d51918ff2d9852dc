"""Several functions can have code on one line, and several inlined ones can have one name."""

import json

import pytest
from analysis.synthetic import Machine
from names.programs import rows
from names.test_answers import FAULT, FRAMES, MAIN, MEMSET, save, sums

from pmutrace.reporting.page import reading
from pmutrace.symbols.frame import Frame

from support import pmutrace, python

INT, LONG, CALL_4, CALL_5 = range(0x5000, 0x5400, 0x100)


def in_cpp(name, line, start):
    return Frame(name, module="/v/app", file="t.cc", line=line, start=start, first_line=start)


def recorded(folder, frames, *stacks):
    kernel = Machine()
    for period, stack in stacks:
        kernel.emit(0, "cycles", ip=stack[0], pid=10, tid=10, period=period, callchain=stack)
    return save(kernel, folder / "t", FRAMES | {(10, at): frame for at, frame in frames.items()})


@pytest.fixture
def trace(tmp_path):
    frames = {INT: in_cpp("spin<int>", 2, 1), LONG: in_cpp("spin<long>", 2, 2)}
    frames |= {CALL_4: in_cpp("run", 4, 3), CALL_5: in_cpp("run", 5, 3)}
    return recorded(tmp_path, frames, (1, [INT, CALL_4]), (20, [LONG, CALL_5]), (300, [FAULT, LONG, CALL_5]))


def test_a_line_is_one_row_and_each_of_its_functions_has_its_own_callers(trace):
    assert sums(trace, "--by", "line")["t.cc:2"] == (321, 321)
    assert sums(trace, "--callers", "spin<int>", "--by", "line") == {"t.cc:4": (1, 1)}
    assert sums(trace, "--callers", "spin<long>", "--by", "line") == {"t.cc:5": (320, 20)}
    assert sums(trace, "--callers", "spin<long>") == {"run": (320, 20)}


def test_the_page_has_the_line_under_each_of_its_functions(trace):
    [timeline] = reading.read(str(trace)).timelines
    assert {("t.cc:2", "spin<int>"), ("t.cc:2", "spin<long>")} <= set(timeline.functions.values())


def test_a_caller_without_lines_is_not_replaced_by_the_c_librarys_line(tmp_path):
    frames = {INT: Frame("bare", module="/v/app", start=1)}
    trace = recorded(tmp_path, frames, (7, [FAULT, INT, MEMSET]))
    assert sums(trace, "--callers", "do_fault", "--by", "line") == {"bare (no line)": (7, 7)}


@pytest.mark.parametrize(
    "name",
    ["shop::table<pair<a, b> >::grow<int>", "shop::table<...>::grow #03b285fa", "shop::table::grow.isra.0"],
)
@pytest.mark.parametrize("typed", ["grow", "table::grow"])
def test_callers_takes_a_name_without_its_arguments_and_suffixes(tmp_path, name, typed):
    frames = {INT: in_cpp(name, 2, 1), LONG: in_cpp("shop::table::regrow<int>", 3, 2)}
    trace = recorded(tmp_path, frames, (7, [INT, MAIN]), (90, [LONG, MAIN]))
    assert sums(trace, "--callers", typed) == {"main": (7, 7)}


@pytest.mark.parametrize(("file", "is_noted"), [("t.cc", True), ("t.c", False)])
def test_a_report_says_when_inlined_functions_may_share_a_row(tmp_path, file, is_noted):
    outer = Frame("outer", module="/v/app", file=file, line=9, start=1)
    inlined = Frame("run", module="/v/app", file="t.h", line=2, inlined_in=outer)
    trace = recorded(tmp_path, {INT: inlined}, (7, [INT]))
    notes = json.loads(pmutrace("report", trace, "--json").stdout)["notes"]
    assert any("share a row" in note for note in notes) == is_noted


def test_callers_have_no_tracers_time_rather_than_0(tmp_path):
    source = "def leaf(): pass\ndef outer():\n    for _ in range(5000): leaf()\nouter()"
    pmutrace("record", "-o", tmp_path, "--calls", "--", *python(source))
    assert "tracer's time" in pmutrace("report", tmp_path).stdout.splitlines()[0]
    assert "tracer's time" not in pmutrace("report", tmp_path, "--callers", "leaf").stdout.splitlines()[0]
    assert [row["calls"] for row in rows(tmp_path, "--callers", "leaf").values()] == [5000]
