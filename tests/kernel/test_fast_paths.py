"""The cheaper ways to read a counter and a switch give what the kernel's own ways give."""

import collections
import os
import re

import pytest
from kernel.driving import channel, events, record

from pmutrace.control.settings import Rule
from pmutrace.kernel import counters, switches, tracepoints
from pmutrace.kernel.source import BtfTracepoint

from support import python

pytestmark = pytest.mark.needs("bpf")

FAULTS = """
    import mmap, time
    for _ in range(20):
        mmap.mmap(-1, 50 * mmap.PAGESIZE)[:: mmap.PAGESIZE] = bytes(50)
        time.sleep(0.001)
"""
# Its threads sleep, wait in vfork, stop, and exit both as a thread and as a process.
STATES = """
    import os, signal, threading, time
    time.sleep(0.01)
    os.nice(1)
    os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
    (thread := threading.Thread(target=os.sched_yield)).start()
    thread.join()
    if not (child := os.fork()):
        os.kill(os.getpid(), signal.SIGSTOP)
        os._exit(0)
    os.waitpid(child, os.WUNTRACED)
    time.sleep(0.05)
    os.kill(child, signal.SIGCONT)
    time.sleep(0.05)
    os.wait()
"""


def test_a_counter_that_is_read_directly_moves_as_one_that_the_helper_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "_MAX_DIRECT", 1)
    # Interrupts are off during a switch, so no fault can come between the two reads.
    wanted = channel("sched_switch", contexts=["perf:cpu:page-faults", "perf:cpu:faults"])
    record(tmp_path, python(FAULTS), wanted)
    counts = collections.defaultdict(list)
    for event in events(tmp_path, "sched_switch"):
        counts[event["cpu_id"]].append((event["perf_cpu_page_faults"], event["perf_cpu_faults"]))
    assert sum(pairs[-1][0] - pairs[0][0] for pairs in counts.values()) > 500
    for pairs in counts.values():
        assert len({direct - by_helper for direct, by_helper in pairs}) == 1


def test_a_software_counter_is_absent_on_a_cpu_where_it_is_not_open(tmp_path, monkeypatch):
    if len(cpus := sorted(os.sched_getaffinity(0))) < 2:
        pytest.skip("it needs two CPUs")
    open_cpu = counters.open_cpu
    monkeypatch.setattr(counters, "open_cpu", lambda context, _: open_cpu(context, cpus[:1]))
    source = f"import os\nfor cpu in {cpus[:2]}: os.sched_setaffinity(0, [cpu]); os.getpgid(0)"
    record(tmp_path, python(source), channel("syscall_entry_getpgid", contexts=["perf:cpu:page-faults"]))
    with_counter, without = events(tmp_path, "syscall_entry_getpgid")
    assert with_counter["perf_cpu_page_faults"] >= 0
    assert without.context.get("perf_cpu_page_faults") is None


@pytest.mark.parametrize("more", [("migrations", "alignment-faults"), ("cpu-clock", "task-clock")])
def test_the_most_counters_fit_on_every_system_call(tmp_path, more):
    names = ["page-faults", "minor-faults", "major-faults", "cs", *more]
    specs = [f"perf:cpu:{name}{mode}" for mode in ("", ":k", ":uk") for name in names][:16]
    record(tmp_path, ["true"], channel(Rule("*", "syscall"), contexts=specs))
    [event] = events(tmp_path, "syscall_entry_exit_group")
    assert [type(value) for name, value in event.context.items() if name.startswith("perf_")] == [int] * 16


def test_a_switch_from_the_arguments_equals_the_kernels_record(tmp_path):
    hook = switches.from_arguments(tracepoints.source("sched", "sched_switch")).hook
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    # Before Linux 5.18 the arguments lack the state, so both channels read the record.
    assert isinstance(hook, BtfTracepoint) or release < (5, 18)
    from_record = channel("sched_switch", contexts=["callstack-kernel"], name="record")
    record(tmp_path, python(STATES), channel("sched_switch", name="arguments"), from_record)
    ours, theirs = (
        collections.Counter(tuple(event.fields.items()) for event in events(folder, "sched_switch"))
        for folder in (tmp_path / "kernel/arguments", tmp_path / "kernel/record")
    )
    # The kernel may skip a program that reads the record, so that channel may have fewer events.
    assert not theirs - ours
    assert len({dict(fields)["prev_state"] for fields in theirs}) >= 3


def test_a_filter_on_a_switch_sees_its_fields_and_its_counter(tmp_path):
    text = 'prev_comm == "sle*" && prev_state == 1 && $ctx.perf_cpu_page_faults < 0xFFFFFFFF'
    wanted = channel(Rule("sched_switch", filter=text), contexts=["perf:cpu:page-faults"])
    record(tmp_path, ["sleep", "0.2"], wanted)
    kept = {(event["prev_comm"], event["prev_state"]) for event in events(tmp_path, "sched_switch")}
    assert kept == {("sleep", 1)}
