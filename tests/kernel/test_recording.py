"""A command's kernel events, with counters, as babeltrace2 reads them."""

import itertools
import os
import re

import pytest
from kernel.driving import DUMP, channel, events, record, with_every_switch

from pmutrace import Error

from support import babeltrace, one_cpu, python

pytestmark = pytest.mark.needs("bpf", "babeltrace2")

TOUCH = """
    import mmap, os
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    def rename(name):
        with open("/proc/self/comm", "w") as file:
            file.write(name)
    for pages in (1, %d):
        memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        rename("before")
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1
        rename("after")
"""


@pytest.mark.parametrize("pages", [100, 3000])
def test_fresh_pages_between_two_events_are_counted(tmp_path, pages):
    record(tmp_path, python(TOUCH % pages), channel("task:task_rename", contexts=["perf:cpu:page-faults"]))
    lines = [line for line in babeltrace(tmp_path) if "task_rename" in line]
    before, after = (int(re.search(r"perf_cpu_page_faults = (\d+)", line)[1]) for line in lines[-2:])
    assert abs(after - before - pages) <= 5


def test_a_switch_reads_as_lttng_shows_it(tmp_path):
    wanted = channel("sched:sched_switch", contexts=["prio", "procname", "perf:cpu:page-faults"])
    tally = record(tmp_path, ["sleep", "0.05"], wanted).tally
    lines = babeltrace(tmp_path)
    prio = 20 + os.nice(0)
    shape = (
        rf'sched_switch: {{ cpu_id = \d+ }}, {{ prio = {prio}, procname = "sleep", '
        rf'perf_cpu_page_faults = \d+ }}, {{ prev_comm = "sleep", prev_tid = \d+, prev_prio = {prio}, '
        r"prev_state = 1, next_comm = "
    )
    assert any(re.search(shape, line) for line in lines)
    assert (tally.written, tally.lost) == (len(lines), 0)


def test_only_switches_to_and_from_the_command_and_its_descendants_are_kept(tmp_path):
    wanted = channel("sched:sched_switch,sched:sched_process_fork,sched:sched_process_exec")
    command = ["sh", "-c", "sleep 0.02; sh -c 'sleep 0.02; true'; true"]
    shell = with_every_switch(tmp_path, lambda: record(tmp_path, command, wanted)).pid
    family = {shell} | {event["child_tid"] for event in events(tmp_path, "sched_process_fork")}
    assert len(family) == 4
    assert {event["tid"] for event in events(tmp_path, DUMP)} == family
    assert {event["tid"] for event in events(tmp_path, "sched_process_exec")} == family
    switches = [(event["prev_tid"], event["next_tid"]) for event in events(tmp_path, "sched_switch")]
    assert all(family & set(pair) for pair in switches)
    assert family <= {out for out, _ in switches} & {into for _, into in switches}


def test_the_whole_machine_includes_tasks_that_the_command_did_not_start(tmp_path):
    record(tmp_path, ["sleep", "0.1"], channel("sched:sched_switch"), pids=None, from_exec=False)
    own = {event["tid"] for event in events(tmp_path, DUMP) if event["vpid"] == os.getpid()}
    assert own & {event["prev_tid"] for event in events(tmp_path, "sched_switch")}


@pytest.mark.skipif(not os.path.exists("/sys/bus/event_source/devices/msr"), reason="the msr PMU is x86's")
def test_the_time_stamp_counter_keeps_pace_with_the_clock(tmp_path):
    source = "import os, time\nfor _ in range(3): os.getpgid(0); time.sleep(0.2)"
    pinned = [*one_cpu(), *python(source)]
    record(tmp_path, pinned, channel("syscall_entry_getpgid", contexts=["perf:cpu:msr/tsc/"]))
    steps = itertools.pairwise(events(tmp_path, "syscall_entry_getpgid"))
    first, second = (
        (b["perf_cpu_msr_tsc"] - a["perf_cpu_msr_tsc"]) / (b.timestamp - a.timestamp) for a, b in steps
    )
    assert 0.5 < first == pytest.approx(second, rel=0.1)


def test_a_counter_that_will_not_open_leaves_nothing(tmp_path):
    before = os.listdir("/proc/self/fd")
    with pytest.raises(Error, match="cannot open the counter"):
        record(tmp_path, ["true"], channel("sched:sched_switch", contexts=["perf:cpu:1:9999"]))
    assert not os.listdir(tmp_path)
    assert len(os.listdir("/proc/self/fd")) <= len(before) + 2  # tracefs and the BTF stay open
