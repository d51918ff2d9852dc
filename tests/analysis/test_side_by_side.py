"""One source of events does not split or add rows of another."""

import pytest
from analysis.synthetic import FAULTS, Machine, Process

from pmutrace.analysis.summary import summarize


def contained(folder, *tids):
    """A program with the id 3, and a kernel that knows each of `tids` as 3 in some namespace."""
    machine, process = Machine(), Process(pid=3)
    for tid in tids:
        machine.emit(0, "lttng_statedump_process_state", tid=tid, pid=tid, name="app", vtid=3, vpid=3)
    for tid in tids:
        machine.switch(0, 0, tid)
        machine.work(0, 5)
        machine.switch(0, tid, 0)
    process.span("work", 4)
    machine.save(folder / "kernel")
    process.save(folder / "ust")
    return folder


@pytest.mark.parametrize("by", ["thread", "process"])
def test_a_thread_in_a_pid_namespace_has_one_row(tmp_path, by):
    summary = summarize(str(contained(tmp_path, 500)), by, buckets=8)
    [row] = [row for row in summary.rows if row.pid]
    assert (row.pid, row.cells[FAULTS].total, row.cells["perf_cpu_page_faults"].total) == (500, 4, 5)
    assert [lane.number for lane in summary.timelines[0].lanes[1:] if lane.kind == "thread"] == [500]


def test_an_id_of_two_namespaces_is_not_guessed(tmp_path):
    summary = summarize(str(contained(tmp_path, 500, 600)), "thread")
    assert [row.tid for row in summary.rows if FAULTS in row.cells] == [3]
    assert any("several pid namespaces" in note for note in summary.notes)


@pytest.mark.parametrize("call", ["uprobe", "uretprobe"])
def test_the_kernels_own_call_for_a_probe_is_no_row(tmp_path, call):
    machine = Machine()
    machine.switch(0, 0, 500)
    machine.emit(0, "parse", ip=1)
    machine.work(0, 5)
    machine.emit(0, f"syscall_entry_{call}")
    machine.work(0, 2)
    machine.emit(0, "parse__return", ret=0)
    machine.emit(0, "syscall_exit_unknown", id=-1, ret=0)
    machine.switch(0, 500, 0)
    [row] = summarize(str(machine.save(tmp_path / "t"))).rows
    cell = row.cells["perf_cpu_page_faults"]
    assert (row.name, cell.total, cell.own, cell.marks) == ("parse", 7, 7, 0)
