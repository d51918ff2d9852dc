"""Per-CPU counters go to the thread that had the CPU."""

from collections import Counter

import pytest
from analysis.synthetic import CPU_FAULTS, Machine, Process, by_name, intervals, sums

from pmutrace.analysis.summary import summarize
from pmutrace.analysis.timeline import STATES

SLEEPS, BLOCKS, PREEMPTED = 1, 2, 256


@pytest.fixture
def kernel():
    return Machine(scope="machine")


@pytest.fixture
def fold(kernel, tmp_path):
    def fold(*by, **options):
        if not (tmp_path / "trace").exists():
            kernel.save(tmp_path / "trace")
        return summarize(str(tmp_path / "trace"), *by, **options)

    return fold


def totals(summary):
    return {name: total for name, (_, total, _) in sums(summary, CPU_FAULTS).items()}


def test_a_thread_gets_its_slices_on_every_cpu(kernel, fold):
    for tid, pid in [(10, 10), (11, 10), (20, 20)]:
        kernel.describe(tid, pid)
    kernel.switch(0, 0, 10)
    kernel.switch(1, 0, 20)
    kernel.work(0, 100)
    kernel.work(1, 7)
    kernel.switch(0, 10, 11)
    kernel.switch(1, 20, 10)
    kernel.work(0, 30)
    kernel.work(1, 2000)
    kernel.switch(0, 11, 0)
    kernel.switch(1, 10, 0)
    assert totals(fold("thread")) == {"t10 (10)": 2100, "t11 (11)": 30, "t20 (20)": 7, "idle (0)": 0}
    assert totals(fold("process")) == {"t10 (10)": 2130, "t20 (20)": 7, "idle (0)": 0}
    assert totals(fold("cpu")) == {"0": 130, "1": 2007}
    assert list(totals(fold("host")).values()) == [2137]
    assert totals(fold("prev_comm"))["t10"] == 2100
    assert not any(row["inexact"] for row in by_name(fold("thread")).values())


def test_time_off_the_cpu_is_split_by_its_cause(kernel, fold):
    kernel.switch(0, 0, 10)
    for state, asleep, queued in [(SLEEPS, 5000, 30), (BLOCKS, 700, 40), (PREEMPTED, 0, 200)]:
        kernel.now += 99
        kernel.switch(0, 10, 0, state)
        if asleep:
            kernel.now += asleep - 1
            kernel.emit(0, "sched_waking", tid=10)
        kernel.now += queued - 1
        kernel.switch(0, 0, 10)
    expected = {"switches": 3, "running": 300, "waiting": 270, "sleeping": 5000, "blocked": 700}
    assert by_name(fold("thread"))["t10 (10)"]["scheduling"] == expected
    times = Counter()
    for lane, state, _, _, time in intervals(fold(buckets=8).timelines[0], STATES, "(time)"):
        times[lane, state] += time
    assert [times["t10 (10)", state] for state in range(4)] == [300, 270, 5000, 700]
    assert times["CPU 0", 0] == 300


def test_a_followed_command_takes_in_no_other_work(kernel, fold):
    kernel.env["scope"] = "tasks"
    kernel.describe(10, 10)
    kernel.emit(0, "sched_waking", tid=10)
    kernel.work(0, 4000)
    for stranger in (77, 88):
        kernel.switch(0, stranger, 10)
        kernel.work(0, 5)
        kernel.switch(0, 10, 77)
        kernel.work(0, 9000)
    kernel.switch(0, 77, 10)
    assert totals(fold("thread")) == {"t10 (10)": 10}
    assert totals(fold("cpu")) == {"0": 10}
    assert by_name(fold("thread"))["t10 (10)"]["inexact"] == {}


def test_a_command_is_counted_from_its_first_event_on(kernel, fold):
    kernel.env["scope"] = "tasks"
    kernel.describe(10, 10)
    kernel.work(0, 400)
    kernel.emit(0, "sched_waking", tid=10)
    kernel.work(0, 20)
    kernel.switch(0, 10, 77)
    assert totals(fold("thread")) == {"t10 (10)": 420}
    assert totals(fold("cpu")) == {"0": 420}


def test_system_calls_after_a_missing_switch_are_still_the_commands(kernel, fold):
    kernel.env["scope"] = "tasks"
    kernel.describe(10, 10)
    kernel.switch(0, 10, 77)
    kernel.work(0, 900)
    kernel.emit(0, "syscall_entry_read")
    kernel.work(0, 5)
    kernel.emit(0, "syscall_exit_read")
    kernel.switch(0, 10, 77)
    assert totals(fold("thread")) == {"t10 (10)": 5}
    assert by_name(fold("thread"))["t10 (10)"]["inexact"][CPU_FAULTS] == ["unseen-switch"]


def test_a_system_call_is_charged_only_while_its_thread_is_on_a_cpu(kernel, fold):
    kernel.emit(0, "syscall_entry_read", fd=3)
    kernel.work(0, 4)
    kernel.switch(0, 10, 20, SLEEPS)
    kernel.work(0, 500)
    kernel.emit(0, "syscall_entry_write", fd=1)
    kernel.work(0, 9)
    kernel.emit(0, "syscall_exit_write", ret=0)
    kernel.switch(1, 0, 10)
    kernel.work(1, 2)
    kernel.emit(1, "syscall_exit_read", ret=0)
    assert sums(fold(), CPU_FAULTS) == {"read": (1, 6, 6), "write": (1, 9, 9)}
    assert by_name(fold())["read"]["time"]["total"] == 5155
    assert by_name(fold())["read"]["inexact"] == {}
    assert totals(fold("fd")) == {"3": 6, "1": 9}


def test_without_switches_per_cpu_counts_are_inexact(kernel, fold):
    kernel.context = {"tid": 10}
    kernel.emit(0, "syscall_entry_read")
    kernel.work(0, 4)
    kernel.emit(0, "syscall_exit_read")
    row = by_name(fold())["read"]
    assert (row["total"], row["inexact"]) == ({CPU_FAULTS: 4}, {CPU_FAULTS: ["shared-cpu"]})


def test_system_calls_of_unknown_threads_are_only_counted(kernel, fold):
    kernel.emit(0, "syscall_entry_read")
    kernel.work(0, 4)
    kernel.emit(0, "syscall_exit_read")
    assert sums(fold(), CPU_FAULTS) == {"read": (1, None, None)}
    assert "sched:sched_switch" in fold().notes[0]


@pytest.mark.parametrize("reason", ["lost", "unseen-switch"])
def test_a_slice_with_a_missing_switch_goes_to_no_thread(kernel, fold, reason):
    kernel.switch(0, 0, 10)
    kernel.work(0, 50)
    if reason == "lost":
        kernel.lose()
    kernel.switch(0, 20, 30)
    kernel.work(0, 6)
    kernel.switch(0, 30, 10)
    kernel.work(0, 1)
    kernel.switch(0, 10, 0)
    rows = by_name(fold("thread"))
    assert totals(fold("thread")) == {"idle (0)": None, "t10 (10)": 1, "t20 (20)": None, "t30 (30)": 6}
    assert rows["t10 (10)"]["inexact"][CPU_FAULTS] == rows["t20 (20)"]["inexact"][CPU_FAULTS] == [reason]
    assert rows["t30 (30)"]["inexact"] == {}


def test_a_tree_of_spans_and_system_calls_warns_of_their_overlap(kernel, fold, tmp_path):
    kernel.switch(0, 0, 10)
    kernel.emit(0, "syscall_entry_read")
    kernel.emit(0, "syscall_exit_read")
    assert fold(tree=True).notes == []
    app = Process()
    app.span("load", 1)
    app.save(tmp_path / "trace" / "ust")
    assert "spans and syscalls each have time" in fold(tree=True).notes[0]


def test_an_id_that_is_used_again_is_another_thread(kernel, fold):
    for pid, count in [(5, 10), (6, 200)]:
        kernel.emit(0, "sched_process_fork", child_comm="c", child_tid=50, child_pid=pid)
        kernel.switch(0, 1, 50)
        kernel.work(0, count)
        kernel.switch(0, 50, 1, 16)
    assert {row.pid: row.cells[CPU_FAULTS].total for row in fold().threads if row.tid == 50} == {
        5: 10,
        6: 200,
    }
