"""What becomes of events between the ring and the disk."""

import contextlib
import os
import re
import resource
import signal
import subprocess
import sys
import time

import pytest
from kernel.driving import channel, draining, events, record, run_of

from pmutrace.control.settings import Scope
from pmutrace.kernel.gate import Gate
from pmutrace.kernel.recorder import Recorder
from pmutrace.system import syscalls
from pmutrace.system.launch import Command

from support import PMUTRACE, babeltrace, one_cpu, pmutrace, python, run

pytestmark = pytest.mark.needs("bpf", "babeltrace2")

EVENT = "syscall_entry_getpgid"


def flood(count):
    """Events that are numbered from 0, all on one CPU. The state dump adds one."""
    return python(f"""
        import ctypes, os
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        any(map(lambda n, call=ctypes.CDLL(None).getpgid: call(n) is None, range({count})))
    """)


def numbers(trace):
    return [event["pid"] for event in events(trace, EVENT)]


def as_babeltrace_counts(trace):
    done = run("babeltrace2", trace)
    assert "may have" not in done.stderr
    return len(done.stdout.splitlines()), sum(map(int, re.findall(r"discarded (\d+) event", done.stderr)))


@pytest.mark.parametrize("drained", ["once full", False])
def test_written_and_lost_add_up_with_a_tiny_ring(tmp_path, drained):
    tally = record(tmp_path, flood(100_000), channel(EVENT, buffer_size=4096), drained=drained).tally
    assert tally.lost > 0
    assert tally.written + tally.lost == 100_001
    assert as_babeltrace_counts(tmp_path) == (tally.written, tally.lost)
    assert "buffer full" in tally.notes[0]
    assert numbers(tmp_path) == sorted(set(numbers(tmp_path)))


def test_the_summary_reports_loss(tmp_path):
    done = pmutrace("record", "-o", tmp_path, "-m", "4k", "-e", EVENT, "--", *flood(100_000))
    assert f"{as_babeltrace_counts(tmp_path)[1]} lost" in done.stderr.replace(",", "")


def test_time_and_counters_never_go_back_under_interrupts(tmp_path):
    source = """
        import os, time
        if not os.fork():
            for _ in range(3000): time.sleep(0.00002)
            os._exit(0)
        for _ in range(100_000): os.getpgid(0)
        os.wait()
    """
    pinned = [*one_cpu(), *python(source)]
    wanted = channel(
        EVENT, "timer:hrtimer_expire_entry", "sched:sched_waking", contexts=["perf:cpu:cpu-clock"]
    )
    tally = record(tmp_path, pinned, wanted).tally
    latest = {}
    for event in events(tmp_path):
        # The drain loop would hide an inversion of times by making them equal, but not one of the counter.
        assert event["perf_cpu_cpu_clock"] >= latest.get(event["cpu_id"], 0)
        latest[event["cpu_id"]] = event["perf_cpu_cpu_clock"]
    assert len(numbers(tmp_path)) + tally.lost >= 100_000
    assert events(tmp_path, "timer_hrtimer_expire_entry")


def test_a_size_limit_drops_and_counts(tmp_path):
    tally = record(tmp_path, flood(20_000), channel(EVENT, max_size=50_000)).tally
    assert 45_000 < max(path.stat().st_size for path in tmp_path.glob("kernel/*/channel0_*")) <= 50_000
    assert as_babeltrace_counts(tmp_path) == (tally.written, 20_001 - tally.written)
    assert tally.written + tally.lost == 20_001


@pytest.mark.parametrize("count", [0, 3])
def test_files_rotate(tmp_path, count):
    record(tmp_path, flood(20_000), channel(EVENT, tracefile_size=16384, tracefile_count=count))
    files = list(tmp_path.glob(f"kernel/channel0/channel0_{max(os.sched_getaffinity(0))}_*"))
    assert len(files) == count if count else len(files) > 15
    assert max(path.stat().st_size for path in files) <= 16384
    kept = numbers(tmp_path)
    assert kept == list(range(kept[0] if count else 0, 20_000))
    assert len(babeltrace(tmp_path)) >= len(kept) > 2000


def test_a_snapshot_holds_the_newest_events(tmp_path):
    command = Command(flood(50_000))
    channels = channel(EVENT, overwrite=True, buffer_size=65536), channel(EVENT, name="streamed")
    run_ = run_of(tmp_path / "live", Scope((command.pid,), from_exec=True), *channels)
    with contextlib.closing(Recorder(run_)) as recorder:
        recorder.start()
        with draining(recorder):
            command.release()
            command.wait()
        recorder.snapshot(str(tmp_path / "first"))
        assert recorder.stop().written == 50_001
        recorder.snapshot(str(tmp_path / "second"))
    assert os.listdir(tmp_path / "live/kernel") == ["streamed"]
    for snapshot in (tmp_path / "first", tmp_path / "second"):
        kept = numbers(snapshot)
        assert kept == list(range(kept[0], 50_000))
        assert 3000 < len(kept) <= len(babeltrace(snapshot))
        assert max(path.stat().st_size for path in snapshot.glob("kernel/*/channel0_*")) <= 65536


@contextlib.contextmanager
def preempted_at_each_line(function):
    def pause(frame, event, argument):
        time.sleep(0.0002)
        return pause

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: pause if frame.f_code is function.__code__ else None)
    try:
        yield
    finally:
        sys.settrace(before)


def test_one_recorder_takes_over_from_another_with_no_event_lost_or_doubled(tmp_path):
    command = Command(flood(100_000))
    scope = Scope((command.pid,))
    first = Recorder(run_of(tmp_path / "first", scope, channel(EVENT)))
    second = Recorder(run_of(tmp_path / "second", scope, channel(EVENT)), after=first)
    with contextlib.closing(first), contextlib.closing(second):
        first.start()
        command.release()
        while sum(path.stat().st_size for path in tmp_path.glob("first/kernel/*/channel0_*")) < 1000:
            first.drain(-1)
        with preempted_at_each_line(Gate.open):
            second.start()
        first.stop()
        command.wait()
        second.stop()
    assert numbers(tmp_path / "first") + numbers(tmp_path / "second") == list(range(100_000))


def test_a_full_disk_leaves_a_whole_trace_and_an_exact_count(tmp_path):
    command = Command(flood(100_000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with contextlib.closing(
        Recorder(run_of(tmp_path, Scope((command.pid,), from_exec=True), channel(EVENT)))
    ) as recorder:
        recorder.start()
        command.release()
        command.wait()
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, limits[1]))
        try:
            tally = recorder.stop()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert tally.written + tally.lost == 100_001
    assert as_babeltrace_counts(tmp_path) == (tally.written, tally.lost)
    assert "could not be written" in tally.notes[0]


def program_ids(pid):
    found = set()
    for fd in os.listdir(f"/proc/{pid}/fdinfo"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/{pid}/fdinfo/{fd}") as file:
            found |= set(map(int, re.findall(r"prog_id:\s+(\d+)", file.read())))
    return found


def is_loaded(program):
    try:
        os.close(syscalls.bpf(13, bytearray(program.to_bytes(12, "little"))))  # BPF_PROG_GET_FD_BY_ID
    except FileNotFoundError:
        return False
    return True


@pytest.mark.parametrize("size", [100_000, 700_000, 2_000_000])
def test_sigkill_leaves_a_readable_trace_and_nothing_attached(tmp_path, size):
    arguments = ["record", "-o", tmp_path, "-e", f"{EVENT},sched:sched_switch", "--", *flood(10**9)]
    with subprocess.Popen([*PMUTRACE, *arguments], start_new_session=True) as recorder:
        try:
            while sum(path.stat().st_size for path in tmp_path.glob("kernel/*/channel0_*")) < size:
                assert recorder.poll() is None
                time.sleep(0.001)
            programs = program_ids(recorder.pid)
        finally:
            os.killpg(recorder.pid, signal.SIGKILL)
    run("babeltrace2", tmp_path, "-o", "dummy")
    deadline = time.monotonic() + 30
    while any(map(is_loaded, programs)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert programs
    assert not any(map(is_loaded, programs))


@pytest.mark.needs("strace")
@pytest.mark.parametrize("write", range(2, 7))
def test_the_trace_is_whole_between_any_two_writes(tmp_path, write):
    kill = ["strace", "-f", "-b", "execve", "-o", "/dev/null", f"-einject=pwrite64:signal=KILL:when={write}"]
    kill += ["-P", tmp_path / f"kernel/channel0/channel0_{max(os.sched_getaffinity(0))}"]
    run(*kill, *PMUTRACE, "record", "-o", tmp_path, "-e", EVENT, "--", *flood(60_000), check=-signal.SIGKILL)
    assert len(babeltrace(tmp_path)) < 60_000
