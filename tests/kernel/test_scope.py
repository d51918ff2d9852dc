"""Whose events are recorded."""

import contextlib
import itertools
import os
import subprocess
import sys
import time

import pytest
from kernel.driving import DUMP, channel, draining, events, record, run_of, with_every_switch

from pmutrace import Error
from pmutrace.control.settings import Scope
from pmutrace.kernel.recorder import Recorder
from pmutrace.system import cgroups

from support import PMUTRACE, one_cpu, python, run

pytestmark = pytest.mark.needs("bpf")

MARK = "syscall_entry_getpgid"
# Once told to, each of these marks itself: a thread that was there, a new thread, a child and the leader.
# Each gets a CPU many times, since some kernels fire no tracepoint for a switch away from pid 1.
WAITING = """
    import os, sys, threading, time
    def mark(number):
        for _ in range(20): time.sleep(0.002)
        try: os.getpgid(number)
        except OSError: pass
    go = threading.Event()
    old = threading.Thread(target=lambda: (go.wait(), mark(1)))
    old.start()
    print(flush=True)
    sys.stdin.readline()
    go.set(); old.join()
    new = threading.Thread(target=mark, args=(2,)); new.start(); new.join()
    if not os.fork():
        mark(3); os._exit(0)
    os.wait(); mark(4)
"""


@contextlib.contextmanager
def waiting():
    with subprocess.Popen(python(WAITING), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


@contextlib.contextmanager
def recording(output, scope, *channels):
    with contextlib.closing(Recorder(run_of(output, scope, *channels))) as recorder:
        recorder.start()
        with draining(recorder):
            yield
        recorder.stop()


@pytest.mark.parametrize(("descendants", "marks"), [(False, [1, 2, 4]), (True, [1, 2, 3, 4])])
def test_a_running_process_is_followed_with_its_threads(tmp_path, descendants, marks):
    with waiting() as process, waiting() as other:  # noqa: SIM117
        with recording(tmp_path, Scope((process.pid,), descendants), channel(MARK, contexts=["tid"])):
            other.communicate(b"\n")
            process.communicate(b"\n")
    assert [event["pid"] for event in events(tmp_path, MARK)] == marks
    assert {event["tid"] for event in events(tmp_path, DUMP)} == {e["tid"] for e in events(tmp_path, MARK)}


@pytest.fixture
def cgroup():
    folder = f"{cgroups._mount_point()}/pmutrace-test-{os.getpid()}"
    os.makedirs(f"{folder}/inner")
    yield folder
    os.rmdir(f"{folder}/inner")
    os.rmdir(folder)


def move(pid, folder):
    with open(f"{folder}/cgroup.procs", "w") as file:
        file.write(str(pid))


def test_a_cgroup_includes_its_child_cgroups_and_tasks_that_join(tmp_path, cgroup):
    wanted = channel(MARK, "sched:sched_switch", contexts=["vpid", "tid"])
    with waiting() as early, waiting() as late, waiting() as outside:
        move(early.pid, f"{cgroup}/inner")
        with recording(tmp_path, Scope(cgroup=os.path.basename(cgroup)), wanted):
            move(late.pid, cgroup)
            for process in (early, outside, late):
                process.communicate(b"\n")
    marks = events(tmp_path, MARK)
    assert [event["pid"] for event in marks] == [1, 2, 3, 4] * 2
    assert (marks[0]["vpid"], marks[4]["vpid"]) == (early.pid, late.pid)
    threads = {event["tid"] for event in marks}
    assert threads == {event["tid"] for event in events(tmp_path, DUMP)}
    assert threads <= {event["next_tid"] for event in events(tmp_path, "sched_switch")}


def test_the_recorder_does_not_trace_its_own_writes(tmp_path, cgroup):
    join = f'echo $$ > {cgroup}/cgroup.procs && exec "$@"'
    command = [*PMUTRACE, "record", "-o", tmp_path, "--cgroup", cgroup, "-e", "syscalls:*", "-t", "vpid"]
    with subprocess.Popen(["sh", "-c", join, "sh", *command, "--", "sleep", "0.3"]) as recorder:
        assert recorder.wait() == 0
    pids = {event.context["vpid"] for event in events(tmp_path) if event.name != DUMP}
    assert len(pids) == 1
    assert recorder.pid not in pids
    while open(f"{cgroup}/cgroup.procs").read():  # noqa: SIM115  A child is detaching the programs.
        time.sleep(0.02)


def test_only_the_chosen_cpus(tmp_path):
    cpus = sorted(os.sched_getaffinity(0))
    source = f"import os\nfor cpu in {cpus}: os.sched_setaffinity(0, [cpu]); os.getpgid(0)"
    record(tmp_path, python(source), channel(MARK, contexts=["perf:cpu:page-faults"]), cpus=(cpus[-1],))
    assert [event["cpu_id"] for event in events(tmp_path, MARK)] == cpus[-1:]


@pytest.mark.parametrize(
    ("scope", "message"),
    [(Scope(cpus=(4000,)), "CPU 4000 is not online"), (Scope(cgroup="no/such"), "no cgroup 'no/such'")],
)
def test_a_scope_that_does_not_exist(tmp_path, scope, message):
    with pytest.raises(Error, match=message):
        Recorder(run_of(tmp_path, scope, channel("sched:sched_switch")))


def test_a_recorder_inside_pid_and_time_namespaces(tmp_path):
    inside = ["unshare", "--pid", "--fork", "--mount-proc", "--time", "--monotonic", "5000"]
    command = python(
        "import os, time; os.fork() or os._exit(not os.getpgid(0)); os.wait(); print(time.time_ns())"
    )
    done = run(
        *inside, *PMUTRACE, "record", "-o", tmp_path, "-e", MARK, "-t", "vpid", "-t", "pid", "--", *command
    )
    (event,) = events(tmp_path, MARK)
    assert event["vpid"] < 10 < event.context["pid"]
    assert 0 < int(done.stdout) - event.timestamp < 10**10


def test_beside_a_busy_neighbour_the_command_is_charged_its_own_faults(tmp_path):
    pinned = [*one_cpu(), sys.executable, "-c"]
    touch = "m = mmap.mmap(-1, 100 * mmap.PAGESIZE); m[:: mmap.PAGESIZE] = bytes(100)"
    own = (
        f"import mmap, os, time\nos.getpgid(0)\nfor _ in range(20): {touch}; time.sleep(0.005)\nos.getpgid(0)"
    )
    wanted = channel("sched:sched_switch", MARK, contexts=["tid", "perf:cpu:page-faults"])
    with subprocess.Popen(
        [*pinned, f"import mmap\nprint(flush=True)\nwhile True: {touch}"], stdout=subprocess.PIPE
    ) as busy:
        try:
            busy.stdout.readline()
            with_every_switch(tmp_path, lambda: record(tmp_path, [*pinned, own], wanted))
        finally:
            busy.kill()
    recorded = events(tmp_path, "sched_switch", MARK)
    first, last = (at for at, event in enumerate(recorded) if event.name == MARK)
    counts = [(event["tid"], event["perf_cpu_page_faults"]) for event in recorded[first : last + 1]]
    charged = sum(
        after - before for (_, before), (tid, after) in itertools.pairwise(counts) if tid == counts[0][0]
    )
    assert 2000 <= charged <= 2030
    assert counts[-1][1] - counts[0][1] > 2200
