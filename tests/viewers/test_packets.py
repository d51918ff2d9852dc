"""Trace Compass ends a stream at any empty packet but the first, so nothing may lie in or after one."""

import contextlib
import os
import random
import signal
import struct
import subprocess
import time

import pytest
from kernel.driving import channel, record
from viewers.packets import loss_that_viewers_see, packets_in, stream_files

from pmutrace import open_trace
from pmutrace._native import drain
from pmutrace.control.settings import KERNEL, Channel
from pmutrace.control.streams import StreamFiles, StreamMemory
from pmutrace.trace import clock, model
from pmutrace.trace.ctf1 import metadata

from support import PMUTRACE, one_cpu, pmutrace, python, run

EVENT = "syscall_entry_getpgid"


def flood(count):
    return [*one_cpu(), *python(f"import os\nfor _ in range({count}): os.getpgid(0)")]


def describe(folder):
    event = model.EventClass(0, "numbered", (model.Field("number", model.U64),))
    layout = model.Layout(KERNEL, model.CPU_PACKET_CONTEXT, (), (event,), (), ())
    metadata.publish(str(folder), metadata.render(layout, clock.measure()))


def feed(files, numbers, lost):
    records = b"".join(struct.pack("<IHHQQ", lost, 18, 0, 1000 + number, number) for number in numbers)
    done = 0
    while (done := files.stream.feed(records, done)) < len(records):
        files.renew()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("settings", [{}, {"tracefile_size": 2048}, {"max_size": 6000}], ids=str)
def test_the_file_counts_all_loss_after_every_step(tmp_path, settings, seed):
    describe(tmp_path)
    choose, stream = random.Random(seed), drain.Stream(-1, 0, 0, 1)
    files = StreamFiles(Channel("c", KERNEL, **settings), 0, stream)
    files.begin(str(tmp_path))
    emitted = lost = 0
    for _ in range(25):
        count = choose.choice([1, 2, 300])
        if choose.random() < 0.5:
            feed(files, range(emitted, emitted + count), lost)
        else:
            lost += count
        emitted += count
        stream.tell_loss(lost)
        assert stream.written + loss_that_viewers_see(tmp_path) == emitted
    stream.finish(10**6, lost)
    files.close()
    trace = open_trace(tmp_path)
    assert (sum(1 for _ in trace), trace.lost_events) == (stream.written, emitted - stream.written)
    assert trace.lost_events == loss_that_viewers_see(tmp_path)


def test_a_loss_moves_to_the_packet_of_the_event_that_follows_it(tmp_path):
    describe(tmp_path)
    files = StreamFiles(Channel("c", KERNEL), 0, drain.Stream(-1, 0, 0, 1))
    files.begin(str(tmp_path))
    feed(files, range(10), 0)
    files.stream.tell_loss(5)
    feed(files, range(15, 20), 5)
    files.close()
    assert list(packets_in(tmp_path / "c_0")) == [
        (1, 1, False, 0),
        (1000, 1009, True, 0),
        (1015, 1015, True, 5),
        (1016, 1019, True, 5),
    ]


@pytest.mark.parametrize("rounds", [2, 40])
def test_a_snapshot_has_no_empty_packet(tmp_path, rounds):
    describe(tmp_path)
    memory = StreamMemory(Channel("c", KERNEL), 0, drain.Stream(-1, 0, 0, 1), 8192)
    for done in range(rounds):
        feed(memory, range(100 * done, 100 * done + 90), 10 * done)
        memory.stream.tell_loss(10 * done + 10)
    memory.save(str(tmp_path))
    memory.close()
    assert loss_that_viewers_see(tmp_path) == 10 * rounds


@pytest.mark.needs("bpf")
@pytest.mark.parametrize("drained", ["once full", False])
def test_all_kernel_events_and_their_loss_are_seen(tmp_path, drained):
    tally = record(tmp_path, flood(50_000), channel(EVENT, buffer_size=4096), drained=drained).tally
    assert loss_that_viewers_see(tmp_path) == tally.lost > 0
    assert sum(1 for _ in open_trace(tmp_path)) == tally.written


def overflow_then_kill(trace, work, *options):
    """The command stops the recorder while it does the work. The kill comes once a loss is in the file."""
    source = f"""
        import os, pathlib, signal, sys, time
        os.kill(os.getppid(), signal.SIGSTOP)
        # The recorder's threads run on until one of them has had a CPU and taken the signal.
        for status in pathlib.Path(f"/proc/{{os.getppid()}}/task").glob("*/status"):
            try:
                while "(stopped)" not in status.read_text():
                    time.sleep(0.001)
            except (FileNotFoundError, ProcessLookupError):
                pass
        {work}
        os.kill(os.getppid(), signal.SIGCONT)
        print(flush=True)
        sys.stdin.read()
    """
    arguments = [*PMUTRACE, "record", "-o", trace, "-m", "4k", *options, "--", *one_cpu(), *python(source)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        try:
            recorder.stdout.readline()
            deadline = time.monotonic() + 60
            while time.monotonic() < deadline:
                with contextlib.suppress(struct.error):
                    if any(
                        p.discarded > 10_000 for f in stream_files(trace / "kernel") for p in packets_in(f)
                    ):
                        break
                time.sleep(0.02)
        finally:
            os.kill(recorder.pid, signal.SIGKILL)
    return loss_that_viewers_see(trace / "kernel")


@pytest.mark.needs("bpf")
def test_a_killed_recorder_leaves_the_count_of_its_last_loss(tmp_path):
    lost = overflow_then_kill(tmp_path, "for _ in range(20_000): os.getpgid(0)", "-e", EVENT)
    names = [event.name for event in open_trace(tmp_path / "kernel")]
    assert names.count(EVENT) + lost == 20_000


def test_a_killed_sampler_leaves_the_count_of_its_last_loss(tmp_path):
    work = "import mmap; m = mmap.mmap(-1, 20_000 << 12); m[::4096] = bytes(20_000)"
    assert overflow_then_kill(tmp_path, work, "-e", "page-faults:u", "-c", "1") > 10_000


@pytest.mark.needs("bpf", "strace")
@pytest.mark.parametrize("write", range(2, 6))
def test_a_kill_between_two_writes_hides_nothing(tmp_path, write):
    kill = ["strace", "-f", "-b", "execve", "-o", "/dev/null", f"-einject=pwrite64:signal=KILL:when={write}"]
    kill += ["-P", tmp_path / f"kernel/channel0/channel0_{max(os.sched_getaffinity(0))}"]
    command = [*PMUTRACE, "record", "-o", tmp_path, "-m", "16k", "-e", EVENT, "--", *flood(200_000)]
    run(*kill, *command, check=-signal.SIGKILL)
    assert loss_that_viewers_see(tmp_path / "kernel") == open_trace(tmp_path / "kernel").lost_events


EMITTERS = """
    import os, signal, threading, pmutrace
    event = pmutrace.tracepoint("app:event", number=int)
    def emit():
        for number in range(3000): event(number)
    for _ in range(3):
        thread = threading.Thread(target=emit)
        thread.start()
        thread.join()
    for _ in range(3):
        if not os.fork():
            emit()
            os._exit(0)
        os.wait()
    emit()
"""


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), signal.SIGKILL)"])
@pytest.mark.parametrize("limit", [(), ("--max-size", "16k")], ids=["whole", "lossy"])
def test_all_python_events_and_their_loss_are_seen(tmp_path, limit, ending):
    pmutrace("record", "-o", tmp_path, *limit, "--", *python(f"{EMITTERS}    {ending}"), check=False)
    lost = loss_that_viewers_see(tmp_path)
    assert sum(1 for _ in open_trace(tmp_path)) + lost == 21_000
    assert bool(lost) == bool(limit)


def test_a_snapshot_of_python_events_has_no_empty_packet(tmp_path):
    pmutrace("create", "s", "--snapshot", "-o", tmp_path)
    try:
        pmutrace("enable-event", "-u", "app:*")
        pmutrace("start")
        run(*python(EMITTERS))
        pmutrace("snapshot", "record")
    finally:
        pmutrace("destroy")
    assert loss_that_viewers_see(tmp_path) == 0
    assert sum(1 for _ in open_trace(tmp_path)) >= 3000
