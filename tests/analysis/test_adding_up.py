"""Whatever rows are grouped by, their self counts add up to what was counted."""

import os
import random

import pytest
from analysis.switches import record_every_switch
from analysis.synthetic import CPU_FAULTS, FAULTS, Machine, Process, by_name, report, sums

from pmutrace import open_trace
from pmutrace.analysis.summary import summarize

from support import one_cpu, pmutrace, python

THREADS = (11, 12, 13)


def own(trace, by, counter=CPU_FAULTS):
    rows = by_name(summarize(str(trace), by))
    return {name: row["self"].get(counter) or 0 for name, row in rows.items()}


def busy_machine(seed, sources):
    """The same work for each seed, seen through some of its events. Returns the faults of each thread too."""
    choose, machine = random.Random(seed), Machine()
    faults, running = dict.fromkeys(THREADS, 0), [11, 12]
    for cpu in (0, 1):
        machine.switch(cpu, 13, running[cpu])

    def work(cpu):
        machine.work(cpu, count := choose.randrange(1, 50))
        faults[running[cpu]] += count

    for _ in range(120):
        work(cpu := choose.randrange(2))
        what, value = choose.choice(["switch", "waking", "tick", "syscall"]), choose.randrange(3)
        if what == "switch":
            [waiting] = set(THREADS) - set(running)
            machine.switch(cpu, running[cpu], waiting)
            running[cpu] = waiting
        elif what == "syscall":
            if what in sources:
                machine.emit(cpu, "syscall_entry_read", fd=value)
            work(cpu)
            if what in sources:
                machine.emit(cpu, "syscall_exit_read", ret=0)
        elif what in sources:
            machine.emit(cpu, "sched_waking" if what == "waking" else "tick", tid=13, **{what: value})
    for cpu in (0, 1):
        machine.switch(cpu, running[cpu], 0)
    return machine, faults


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "sources", [(), ("waking",), ("waking", "tick"), ("waking", "tick", "syscall")], ids=str
)
def test_every_grouping_of_a_generated_kernel_trace(tmp_path, sources, seed):
    machine, faults = busy_machine(seed, sources)
    trace = machine.save(tmp_path / "t")
    groupings = ["thread", "process", "host", "cpu", "prev_comm", "next_tid", *sources[:2]]
    for by in groupings + ["name"] * ("syscall" not in sources):
        assert sum(own(trace, by).values()) == sum(faults.values()), by
    assert own(trace, "prev_comm") == {f"t{tid}": count for tid, count in faults.items()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("source", "by"), [("syscall", "name"), ("syscall", "fd"), ("tick", "tick")])
def test_a_figure_does_not_change_with_the_sources_beside_it(tmp_path, source, by, seed):
    alone = busy_machine(seed, [source])[0].save(tmp_path / "alone")
    together = busy_machine(seed, ["waking", "tick", "syscall"])[0].save(tmp_path / "together")
    assert own(alone, by) == own(together, by) != {}


def test_the_counts_after_the_last_event_with_the_field_have_a_row(tmp_path):
    process = Process()
    for name, fields, count in [("a:x", {"k": 1}, 3), ("a:y", {}, 4), ("a:x", {"k": 2}, 5), ("a:y", {}, 0)]:
        process.emit(name, **fields)
        process.work(count)
    assert own(process.save(tmp_path / "t"), "k", FAULTS) == {"1": 0, "2": 7, "(no k)": 5}


@pytest.mark.parametrize("seed", range(10))
def test_spans_that_end_in_any_order(tmp_path, seed):
    choose, process, opened = random.Random(seed), Process(), []
    expected = {name: [0, 0, 0] for name in "abc"}
    for step in range(400):
        if step < 300 and (not opened or choose.random() < 0.55):
            name = choose.choice("abc")
            opened.append((process.begin(name), name))
            expected[name][0] += 1
        elif opened:
            process.end(opened.pop(choose.randrange(len(opened)))[0])
        process.work(count := choose.randrange(9))
        for name in {name for _, name in opened}:
            expected[name][1] += count
        if opened:
            expected[opened[-1][1]][2] += count
    assert not opened
    assert sums(summarize(str(process.save(tmp_path / "t")))) == {n: tuple(v) for n, v in expected.items()}


def test_many_open_spans_that_end_oldest_first(tmp_path):
    source = """
        import pmutrace
        for _ in range(3):
            spans = [pmutrace.span("connection") for _ in range(60_000)]
            for span in spans: span.__enter__()
            for span in spans: span.__exit__(None, None, None)
    """
    pmutrace("record", "-o", tmp_path, "-t", "vtid", "--", *python(source))
    [row] = report(tmp_path)["rows"]
    assert (row["calls"], row["time"]["total"], row["inexact"]) == (180_000, row["time"]["self"], {})


def ending(call, last_switch):
    machine = Machine()
    machine.switch(0, 0, 11)
    machine.emit(0, f"syscall_exit_{call}", ret=0)
    machine.emit(0, f"syscall_entry_{call}")
    machine.work(0, 5)
    machine.switch(0, 11, 12, state=last_switch)
    machine.work(0, 1000)
    machine.switch(0, 12, 0)
    return machine


@pytest.mark.parametrize("call", ["exit", "exit_group"])
@pytest.mark.parametrize("state", [0x10, 0x20])
def test_a_call_that_ends_its_thread_ends_with_it(tmp_path, call, state):
    row = by_name(summarize(str(ending(call, state).save(tmp_path / "t"))))[call]
    assert (row["total"][CPU_FAULTS], row["elapsed"]["total"], row["inexact"]) == (5, 51, {})


@pytest.mark.parametrize("call", ["exit_group", "execve"])
def test_a_call_whose_thread_vanishes_does_not_last_to_the_end(tmp_path, call):
    row = by_name(summarize(str(ending(call, 0).save(tmp_path / "t"))))[call]
    assert (row["elapsed"]["total"], row["inexact"][CPU_FAULTS]) == (51, ["unfinished"])


@pytest.mark.needs("bpf")
def test_every_grouping_of_a_real_trace(tmp_path):
    source = """
        import mmap, os, signal, time
        signal.signal(signal.SIGUSR1, lambda *_: None)
        for _ in range(20):
            if not os.fork():
                mmap.mmap(-1, 100 << 12)[::4096] = bytes(100)
                os.kill(os.getpid(), signal.SIGUSR1)
                os._exit(0)
            os.wait()
        time.sleep(0.2)
    """
    events = ["-e", "sched_switch,sched_waking,syscalls:*"]
    contexts = ["-t", "pid", "-t", "tid", "-t", "perf:cpu:page-faults"]
    record_every_switch(tmp_path, *events, *contexts, "--", *one_cpu(), *python(source))
    totals = {sum(own(tmp_path, by).values()) for by in ("thread", "process", "host", "cpu", "prev_comm")}
    assert len(totals) == 1
    assert totals.pop() > 2000
    calls = by_name(summarize(str(tmp_path)))
    assert calls["rt_sigreturn"]["calls"] == 20
    assert "unfinished" not in calls["rt_sigreturn"]["inexact"].get("time", [])
    assert calls["exit_group"]["calls"] == 21
    assert calls["exit_group"]["elapsed"]["total"] == calls["exit_group"]["time"]["total"]


@pytest.mark.parametrize(("by", "is_noted"), [("name", False), ("thread", False), ("logger_name", True)])
def test_log_records_without_a_thread_are_noted_only_where_a_row_lacks_counts(tmp_path, by, is_noted):
    source = """
        import logging, pmutrace
        with pmutrace.span("work"):
            logging.error("x")
    """
    pmutrace("record", "-o", tmp_path, "--logging", "-t", "perf:thread:page-faults", "--", *python(source))
    assert any("say their thread" in note for note in report(tmp_path, "--by", by)["notes"]) == is_noted


def test_the_threads_of_a_trace_that_perf_converted():
    if not (trace := os.environ.get("PMUTRACE_TEST_PERF_TRACE")):
        pytest.skip("needs the public test traces")
    since, running, events = {}, {}, list(open_trace(trace))
    for event in (event for event in events if event.name == "sched:sched_switch"):
        if (cpu := event["perf_cpu"]) in since:
            running[event["prev_pid"]] = running.get(event["prev_pid"], 0) + event.timestamp - since[cpu]
        since[cpu] = event.timestamp
    rows = {row["tid"]: row for row in report(trace, "--by", "thread")["rows"]}
    assert set(rows) == {event["common_pid"] for event in events}
    busiest = max(running.keys() - {0}, key=running.get)
    assert rows[busiest]["scheduling"]["running"] == pytest.approx(running[busiest], rel=0.01)
    assert sum(row["calls"] for row in report(trace, "--by", "process")["rows"]) == len(events)
    assert {row["name"] for row in report(trace, "--by", "cpu")["rows"]} == set(map(str, since))
