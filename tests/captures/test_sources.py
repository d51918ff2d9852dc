"""Stacks on each kind of kernel event, in each kind of recording."""

import collections
import contextlib
import ctypes.util
import platform
import subprocess
from pathlib import Path

import pytest
from captures.programs import (
    MARKER,
    MARKS,
    SYSTEM_PYTHON,
    events,
    line_of,
    marked,
    names,
    python,
    record,
    script,
)
from kernel import driving

from support import PMUTRACE, babeltrace, pmutrace, run

pytestmark = pytest.mark.needs("bpf", SYSTEM_PYTHON)

CAUSES = ("cpu", "gil", "lock", "io", "sleep", "other")
ON_REQUEST = """
    def answer(number):
        mark(number)
    if os.fork():  # The child has not mapped the pages that tell where the interpreter is.
        os.wait()
        os._exit(0)
    print(os.getpid(), flush=True)
    while line := input():
        answer(int(line))
        print(flush=True)
"""


@contextlib.contextmanager
def server(folder):
    """Gives the pid of a running program, and a function that has it make a marker."""
    command = [SYSTEM_PYTHON, "-IS", script(folder, ON_REQUEST)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(number):
            print(number, file=process.stdin, flush=True)
            process.stdout.readline()

        try:
            yield int(process.stdout.readline()), ask
        finally:
            ask("")


@pytest.mark.needs("babeltrace2")
def test_each_source_has_one_stack_from_the_kernel_to_the_first_function(tmp_path):
    source = """
        import time
        def inner(_):
            mark(0)
            time.sleep(0.001)
            os.fork() or os._exit(0)
        max([0], key=inner)
    """
    probe = f"uprobe:{ctypes.util.find_library('c')}:getpgid"
    selected = [MARKER, "syscall_exit_getpgid", "timer:hrtimer_start", "sched_process_fork", probe]
    record(tmp_path, source, "-g", "-e", ",".join(selected))
    expected = {MARKER: "mark(0)", "syscall_exit_getpgid": "mark(0)", "getpgid": "mark(0)"}
    expected |= {"timer_hrtimer_start": "sleep", "sched_process_fork": "fork"}
    for name, text in expected.items():
        wanted = ("inner", line_of(tmp_path, text))
        stack = next(
            e.stack for e in events(tmp_path, name) if wanted in [(f["name"], f["line"]) for f in e.stack]
        )
        kinds = "".join(frame["kind"][0] for frame in stack)
        assert kinds.startswith("n" if name == "getpgid" else "k") and "k" not in kinds.lstrip("k")
        assert "pnn" in kinds[kinds.index("p") :].rstrip("n"), "max() lies between the two Python frames"
        assert stack[-1]["name"] == "_start" and not MARKS & set(names(stack))
        assert not [name for name in names(stack) if name.startswith("bpf_")]
    assert any("callchain" in line for line in babeltrace(tmp_path / "t"))


def test_a_running_process_is_recorded_without_being_stopped(tmp_path):
    with server(tmp_path) as (pid, ask):
        command = [*PMUTRACE, "record", "-o", tmp_path / "t", "-g", "-e", MARKER, "-p", str(pid), "--"]
        waits = ["sh", "-c", "echo; read line"]
        with subprocess.Popen([*command, *waits], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
            recorder.stdout.readline()
            ask(7)
            assert "TracerPid:\t0" in Path(f"/proc/{pid}/status").read_text()
            recorder.communicate(b"\n")
    assert [(number, names(frames)) for number, frames in marked(tmp_path)] == [(7, ["answer", "<module>"])]


def test_a_snapshot_of_a_session_has_its_stacks(tmp_path):
    with server(tmp_path) as (pid, ask):
        pmutrace("create", "s", "--snapshot", "-o", tmp_path / "t")
        try:
            pmutrace("enable-event", "-k", MARKER)
            pmutrace("add-context", "-k", "-t", "stack")
            pmutrace("track", "-k", "--pid", pid)
            pmutrace("start")
            ask(8)
            pmutrace("snapshot", "record")
        finally:
            pmutrace("destroy")
    assert [(number, names(frames)) for number, frames in marked(tmp_path)] == [(8, ["answer", "<module>"])]


def test_the_recorder_may_be_in_a_container_itself(tmp_path):
    command = [SYSTEM_PYTHON, "-IS", script(tmp_path, "mark(0)")]
    in_container = ["unshare", "-pfm", "--mount-proc", *PMUTRACE]
    run(*in_container, "record", "-o", tmp_path / "t", "-g", "-e", MARKER, *command)
    [event] = events(tmp_path, MARKER)
    assert names(python(event)) == ["mark", "<module>"] and event.stack[-1]["name"] == "_start"


def test_a_full_buffer_drops_stacks_before_events_and_never_mixes_them_up(tmp_path):
    source = "for n in range(3000):\n    exec(f'def f{n}(): mark({n})\\nf{n}()')"
    channel = driving.channel(MARKER, contexts=["pid", "tid", "stack"], buffer_size=1 << 16)
    command = [SYSTEM_PYTHON, "-IS", script(tmp_path, source)]
    tally = driving.record(tmp_path / "t", command, channel, drained=False).tally
    written = events(tmp_path, MARKER)
    assert len(written) + tally.lost == 3000 and tally.lost
    lost = [event for event in written if names(event.stack) == ["[broken]"]]
    assert 0 < len(lost) < len(written)
    assert f"{len(lost):,} stacks found no room" in " ".join(tally.notes)
    for event in written[: -len(lost)]:
        assert names(python(event))[1] == f"f{event['pid'] - 5_000_000}"


def test_samples_that_find_no_room_are_each_lost_once(tmp_path):
    source = """
        import mmap, signal, time
        memory = mmap.mmap(-1, 2000 * mmap.PAGESIZE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        os.kill(os.getppid(), signal.SIGSTOP)
        with open(f"/proc/{os.getppid()}/stat", "rb", buffering=0) as recorder:
            while b") T " not in os.pread(recorder.fileno(), 100, 0):
                time.sleep(0.001)
        for at in range(0, len(memory), mmap.PAGESIZE):
            memory[at] = 1
        os.kill(os.getppid(), signal.SIGCONT)
        print(open("/proc/self/stat").read().split()[9], file=open(2, "w"))
    """
    summary = record(tmp_path, source, "-g", "-e", "page-faults:u", "-c", "1", "-m", "64k")
    words = summary.replace(",", "").split()
    faults, written, lost = (
        int(words[0]),
        int(words[words.index("written") - 2]),
        int(words[words.index("lost") - 1]),
    )
    assert lost > 1900 and 2000 <= written + lost < faults + 500


def test_each_wait_has_its_cause_and_its_line(tmp_path):
    source = """
        import _thread, select, sys, time
        reader, _ = os.pipe()
        (lock := _thread.allocate_lock()).acquire()
        def wait():
            time.sleep(0.05)
            select.select([], [], [], 0.05)
            select.select([reader], [], [], 0.05)
            lock.acquire(timeout=0.05)
            os.system("sleep 0.05")
            _thread.start_new_thread(spin, ()); any(spinning or time.sleep(0.001) for _ in range(10**6))
            os._exit(0)
        spinning = False
        def spin():
            global spinning
            spinning = True
            while True: pass
        wait()
    """
    record(tmp_path, source, "--off-cpu")
    causes, switches = collections.defaultdict(set), events(tmp_path, "sched_switch")
    for event in switches:
        for frame in python(event)[:1]:
            causes[frame["line"]].add(CAUSES[event["wait"]])
    expected = {
        "sleep(0.05": "sleep",
        "([], ": "sleep",
        "([reader]": "io",
        "timeout": "lock",
        "system": "other",
    }
    for text, cause in expected.items():
        assert causes[line_of(tmp_path, text)] - {"cpu", "io"} == {cause} - {"io"}
        assert cause in causes[line_of(tmp_path, text)]
    assert "gil" in causes[line_of(tmp_path, "start_new_thread")]
    ours = {event["tid"] for event in events(tmp_path, driving.DUMP)}
    assert all(bool(event.stack) == (event["prev_tid"] in ours) for event in switches)
    assert any(python(event) for event in events(tmp_path, "sched_waking"))


@pytest.mark.needs("cc")
@pytest.mark.skipif(
    platform.machine() != "x86_64", reason="only there is the return address at a known place"
)
def test_return_probes_do_not_hide_the_callers(tmp_path):
    source = """
        __attribute__((noipa)) int down(int depth) { return depth ? down(depth - 1) * 3 : 0; }
        int main(void) { return down(2) + down(0); }
    """
    program = driving.compiled(tmp_path, source, "-fomit-frame-pointer")
    pmutrace("record", "-o", tmp_path / "t", "-g", "-e", f"{program}:down,{program}:down%return", program)
    for name, depths in (("down", [1, 2, 3, 1]), ("down__return", [2, 1, 0, 0])):
        stacks = [names(event.stack) for event in events(tmp_path, name)]
        assert [stack[: stack.index("main")] for stack in stacks] == [["down"] * depth for depth in depths]
        assert {stack[-1] for stack in stacks} == {"_start"}
