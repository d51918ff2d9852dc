"""Samples are summed per symbol."""

import pytest
from analysis.synthetic import CPU_FAULTS, Machine, sums

from pmutrace.analysis.summary import summarize
from pmutrace.symbols import stored as symbols

USER_MODE = 2**64 - 512
NAMES = {(10, 0x10): "main", (10, 0x20): "walk", (10, 0x21): "walk", (10, 0x30): "leaf", (20, 0x30): "other"}


@pytest.fixture
def trace(tmp_path):
    kernel = Machine()
    for pid, period, faults, stack in [
        (10, 100, 3, [0x30, 0x21, 0x20, 0x10]),
        (10, 50, 40, [0x20, 0x10, USER_MODE, USER_MODE]),
        (20, 7, 500, [0x30, USER_MODE, 0x99, USER_MODE]),
    ]:
        kernel.work(0, faults)
        kernel.emit(
            0, "cycles:u", ip=stack[0], pid=pid, tid=pid, period=period, callchain=[USER_MODE, *stack]
        )
    symbols.store(str(kernel.save(tmp_path / "samples")), symbols.of_names(NAMES))
    return str(tmp_path)


def test_a_symbol_has_its_periods_and_those_of_its_callees(trace):
    summary = summarize(trace, tree=True)
    assert sums(summary, "cycles:u") == {
        "main": (0, 150, 0),
        "walk": (1, 150, 50),
        "leaf": (1, 100, 100),
        "other": (1, 7, 7),
        "[unknown]": (0, 7, 0),
    }
    stacks = {";".join(path): node.own["cycles:u"] for path, node in summary.tree.walk() if node.own}
    assert stacks == {"main;walk": 50, "main;walk;walk;leaf": 100, "[unknown];other": 7}


def test_a_sample_has_what_its_group_counted_since_the_last(trace):
    assert sums(summarize(trace), CPU_FAULTS)["walk"][2] == 40
    assert sums(summarize(trace, "process"), CPU_FAULTS)["unnamed (20)"] == (1, 500, 500)


def test_a_threads_counts_come_from_switches_if_the_trace_has_both_switches_and_samples(trace, tmp_path):
    kernel = Machine()
    kernel.switch(0, 0, 20)
    kernel.work(0, 480)
    kernel.switch(0, 20, 0)
    kernel.save(tmp_path / "switches")
    [thread] = [row.as_json() for row in summarize(trace).threads if row.tid == 20]
    assert (thread["name"], thread["total"]) == ("t20 (20)", {CPU_FAULTS: 480, "cycles:u": 7})
