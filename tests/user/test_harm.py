"""Whatever happens, the program runs on and the trace can be read."""

import re
import shutil
import sys

import pytest
from user.accounts import COUNTERS

from pmutrace import open_trace
from pmutrace.control.settings import Rule

import support

pytestmark = pytest.mark.needs("babeltrace2")


def counted_by_babeltrace(path, *prefix):
    counter = ["-c", "sink.utils.counter", "--params", "step=+0"]
    return int(
        re.search(r"(\d+) Event message", support.run(*prefix, "babeltrace2", path, *counter).stdout)[1]
    )


def test_200_random_kills_lose_no_finished_event(post, script):
    source = """
        import random, time
        padded = pmutrace.tracepoint("test:padded", child=int, n=int, padding=str)
        finished = memoryview(mmap.mmap(-1, 8)).cast("q")
        random.seed(1)
        for child in range(200):
            finished[0] = 0
            padding = "x" * random.choice([100, 1000, 5000])
            if not (pid := os.fork()):
                for n in range(1, 2000):
                    padded(child, n, padding)
                    finished[0] = n
                time.sleep(60)
            while child % 10 and not finished[0]:
                os.sched_yield()
            time.sleep(random.random() / (1000 if child % 10 else 300))
            os.kill(pid, 9)
            os.waitpid(pid, 0)
            print(finished[0])
    """
    run = post(rules=[Rule("test:padded")])
    finished = [int(line) for line in support.run(sys.executable, script(source)).stdout.split()]
    # Nothing has tidied up yet.
    total = counted_by_babeltrace(run.path)
    found = [[] for _ in finished]
    for event in open_trace(run.path):
        found[event["child"]].append(event["n"])
    for numbers, count in zip(found, finished, strict=True):
        assert numbers in (list(range(1, count + 1)), list(range(1, count + 2)))
    assert run.stop()[:2] == (total, 0)
    assert len(support.babeltrace(run.path, "-o", "dummy")) == 0
    assert counted_by_babeltrace(run.path) == total == sum(map(len, found))


FLOOD = """
    for n in range(100_000):
        tick(n)
    pmutrace.tracepoint("test:late", n=int)(0)
    print("healthy")
"""


def assert_flood_is_accounted_for(trace):
    assert trace.stdout == "healthy\n"
    assert trace.written > 1000 and trace.lost > 1000
    assert trace.written + trace.lost == 100_001
    done = support.run("babeltrace2", trace.path)
    assert len(done.stdout.splitlines()) == trace.written
    assert sum(map(int, re.findall(r"discarded (\d+) event", done.stderr))) == trace.lost


def test_a_size_cap_drops_and_counts(record):
    trace = record(FLOOD, "--max-size", "100k")
    assert_flood_is_accounted_for(trace)
    assert sum(file.stat().st_size for file in trace.path.rglob("channel0_*")) <= 100 * 1024


def test_a_file_size_limit_drops_and_counts(record):
    assert_flood_is_accounted_for(record(FLOOD, prefix=["prlimit", "--fsize=100001"]))


@pytest.mark.needs("root")
@pytest.mark.parametrize("room", ["200k", "4k", "8k"])
def test_a_full_disk_drops_and_counts(record, user_path, room):
    on_small_disk = f"""
        mkdir trace0 && mount -t tmpfs -o size={room} none trace0 && "$@" && cp -a trace0 copy
    """
    trace = record(FLOOD, prefix=["unshare", "-m", "sh", "-c", on_small_disk, "sh"])
    trace.path = user_path / "copy"
    if room == "200k":
        assert_flood_is_accounted_for(trace)
    assert (trace.stdout, trace.written + trace.lost) == ("healthy\n", 100_001)
    assert "is full" in trace.stderr


def test_signal_handlers_and_finalizers_can_trace(record):
    source = """
        import gc, signal
        hits = []
        class Traces:
            def __init__(self):
                self.cycle = self
            def __del__(self):
                hits.append(tick(-2))
            def __str__(self):
                return str(hits.append(tick(-3)))
        def handle(*_):
            with pmutrace.span("handler"):
                hits.append(tick(-1))
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        gc.set_threshold(10)
        for n in range(100):
            say = pmutrace.tracepoint(f"test:say{n}", text=str)
            for _ in range(300):
                say(Traces())
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.collect()
        print(len(hits))
    """
    trace = record(source, contexts=COUNTERS)
    numbers = trace.values("n", "test:tick")
    assert (len(numbers), set(numbers), trace.lost) == (int(trace.stdout), {-1, -2, -3}, 0)
    assert len(trace.events("span:end")) == numbers.count(-1)
    assert counted_by_babeltrace(trace.path) == trace.written
    clocks = trace.values("perf_thread_task_clock")
    assert clocks == sorted(clocks)


def test_what_a_signal_handler_raises_reaches_the_program(record):
    source = """
        import signal
        def handle(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, handle)
        for each in [pmutrace.tracepoint(f"test:e{n}") for n in range(50)]:
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.00002)
                for _ in range(10**8):
                    each()
                sys.exit("swallowed")
            except TimeoutError:
                pass
        class Interrupted:
            def __index__(self):
                raise KeyboardInterrupt
        try:
            tick(Interrupted())
            for _ in range(10**8):
                pass
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert record(source).stdout == "interrupted\n"


@pytest.mark.parametrize("options", [(), ("--calls", "--gc")])
def test_events_at_interpreter_shutdown_are_kept(record, options):
    source = """
        import atexit, threading, time
        class Last:
            def __del__(self, late=pmutrace.tracepoint("test:late", n=int), span=pmutrace.span("last")):
                with span:
                    late(2)
        def spin():
            while True:
                tick(0)
                time.sleep(0.0001)
        last = Last()
        atexit.register(pmutrace.tracepoint("test:late", n=int), 1)
        threading.Thread(target=exec, args=[spin.__code__, {"tick": tick, "time": time}], daemon=True).start()
    """
    trace = record(source, *options, contexts=COUNTERS + " thread_name task_name")
    assert (trace.values("n", "test:late"), trace.values("span_name", "span:end")) == ([1, 2], ["last"])
    assert counted_by_babeltrace(trace.path) == trace.written
    assert "Exception" not in trace.stderr


def test_a_first_event_at_interpreter_shutdown_is_kept(record):
    source = """
        class Last:
            def __del__(self, tick=tick):
                tick(1)
        last = Last()
    """
    assert record(source, contexts=COUNTERS, prefix=support.unprivileged()).values("n") == [1]


def test_tracing_after_the_tracers_own_modules_are_cleared_raises_nothing(record):
    source = """
        class Last:
            def __del__(self, tick=tick, span=pmutrace.span, write=os.write):
                with span("late", size=1):
                    tick(1)
                write(1, b"healthy")
        sys.last = Last()
        tick(0)
    """
    trace = record(source)
    assert (trace.stdout, trace.values("n", "test:tick")) == ("healthy", [0, 1])
    assert "Exception" not in trace.stderr


def test_2000_threads_leave_the_program_its_descriptors(record):
    source = """
        import threading
        threading.stack_size(256 << 10)
        before = len(os.listdir("/proc/self/fd"))
        ready, done = threading.Semaphore(0), threading.Event()
        def work(n):
            tick(n)
            ready.release()
            done.wait()
        threads = [threading.Thread(target=work, args=[n]) for n in range(2000)]
        for thread in threads:
            thread.start()
        for thread in threads:
            ready.acquire()
        for file in [open(os.devnull) for _ in range(200)]:
            file.close()
        done.set()
        for thread in threads:
            thread.join()
        while len(os.listdir("/proc/self/task")) > 1 or len(os.listdir("/proc/self/fd")) > before + 10:
            with pmutrace.span("waiting"):
                threading.Event().wait(0.05)
    """
    trace = record(source, contexts=COUNTERS, prefix=["prlimit", "--nofile=1024:"])
    assert sorted(trace.values("n", "test:tick")) == list(range(2000))
    assert len(set(trace.values("vtid", "test:tick"))) == 2000
    assert counted_by_babeltrace(trace.path) == trace.written


def test_2000_short_processes_can_be_read_with_1024_descriptors(record):
    source = """
        tick(-1)
        for n in range(1000):
            for _ in range(2):
                if not os.fork():
                    with pmutrace.span("child"):
                        tick(os.getpid())
                    if n % 100 == 0:
                        tick("lost")
                    os._exit(0)
            os.wait(); os.wait()
    """
    trace = record(source)
    assert (trace.written, trace.lost, open_trace(trace.path).lost_events) == (6001, 20, 20)
    assert counted_by_babeltrace(trace.path, "prlimit", "--nofile=1024") == 6001
    _, *children = trace.events("test:tick")
    assert all(event["n"] == event["vtid"] == event["vpid"] for event in children)
    assert trace.report()["child"]["calls"] == 2000


def test_a_forked_child_counts_for_itself_and_ends_no_span_of_its_parents(record):
    source = """
        with pmutrace.span("parent"):
            child = not os.fork()
        if child:
            touch(1); tick(0); touch(500); tick(1)
        else:
            os.wait()
    """
    trace = record(source, contexts=COUNTERS)
    before, after = trace.values("perf_thread_page_faults", "test:tick")
    assert after - before == pytest.approx(500, abs=10)
    assert trace.written == 4


def test_a_program_that_closes_every_descriptor_keeps_its_files_intact(record, user_path):
    source = """
        tick(0)
        os.closerange(3, 1000)
        files = [open(f"file{n}", "w+") for n in range(20)]
        for n in range(1, 50_000):
            tick(n)
        for file in files:
            file.write("mine")
            file.close()
    """
    assert record(source).values("n") == list(range(50_000))
    assert {file.read_text() for file in user_path.glob("file*")} == {"mine"}


def test_a_program_outlives_the_removal_of_its_trace(post, program):
    run = post()
    program("tick(0)")
    shutil.rmtree(run.path)
    program("[tick(n) for n in range(100_000)]; pmutrace.tracepoint('test:new')()")
    assert not run.path.exists()


def test_memory_does_not_grow_with_events_or_span_names(record):
    source = """
        def peak(events, names):
            for n in range(events):
                tick(n)
            for n in names:
                with pmutrace.span(f"request {n}", size=n):
                    pass
            print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        peak(100_000, range(5000))
        peak(2_000_000, range(5000, 25_000))
    """
    few, many = map(int, record(source).stdout.split())
    assert many - few < 4096
