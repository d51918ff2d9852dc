"""Software counters from mapped pages, against read()."""

import os
import resource
import subprocess
import threading
import time

import pytest
from counted import PRELUDE, started, touch

import pmutrace

from support import python, run, unprivileged

THREE = ("page-faults", "context-switches", "task-clock")


def spin(seconds):
    """Use that much CPU time, however long other tasks have the CPU meanwhile."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


@pytest.fixture
def pair(monkeypatch):
    """The same counters twice: from pages, and through read()."""
    mapped = started(*THREE)
    monkeypatch.setenv("PMUTRACE_MAPPED_READS", " Off ")
    return mapped, started(*THREE)


@pytest.fixture(params=["alone", "busy neighbour"])
def neighbour(request):
    if request.param == "alone":
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    process = subprocess.Popen(python("print(flush=True)\nwhile True: pass"), stdout=subprocess.PIPE)
    with process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()
            os.sched_setaffinity(0, allowed)


def both(mapped, plain):
    """A reading of each at the same moment: with no fault, switch or delay between them."""
    while True:
        first, ours, last = plain.read(), mapped.read(), plain.read()
        if first[:2] == last[:2] and last[2] - first[2] < 20_000:
            return ours, last


def test_pages_agree_with_read(pair, neighbour):
    ours_before, theirs_before = both(*pair)
    for pages in (1, 2, 511, 512, 513, 30_000):
        touch(pages)
        time.sleep(0.001)
        spin(0.01)
        ours, theirs = both(*pair)
        for slot in (0, 1):
            assert ours[slot] - ours_before[slot] == theirs[slot] - theirs_before[slot] > 0
        assert ours[2] - ours_before[2] == pytest.approx(theirs[2] - theirs_before[2], rel=0.01)


def test_task_clock_between_anchors_is_within_one_percent(pair, neighbour):
    errors = []
    for _ in range(200):
        ours_before, theirs_before = both(*pair)
        spin(0.0005)
        ours, theirs = both(*pair)
        errors.append(abs((ours[2] - ours_before[2]) / (theirs[2] - theirs_before[2]) - 1))
    assert sorted(errors)[len(errors) // 2] < 0.01


def test_nothing_goes_backwards_and_few_reads_call_the_kernel(pair, neighbour):
    mapped, plain = pair
    values = [mapped.read() for _ in range(200_000)]
    for column in zip(*values, strict=True):
        assert list(column) == sorted(column)
    _, switches, clock = values[-1]
    assert mapped.system_reads <= 3 * (switches + clock / 150_000) + 10 < 50_000
    for _ in range(100):
        plain.read()
    assert plain.system_reads > 100


def test_faults_alone_never_call_the_kernel():
    faults = started("page-faults", "minor-faults")
    before = faults.read()
    touch(1000)
    time.sleep(0.002)
    assert [b - a for a, b in zip(before, faults.read(), strict=True)] == [pytest.approx(1003, abs=3)] * 2
    assert faults.system_reads == 0


@pytest.mark.needs("root")
def test_migrations_are_seen():
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        pytest.skip("needs two CPUs")
    try:
        os.sched_setaffinity(0, {allowed[1]})
        migrations = started("migrations")
        for hop in range(10):
            os.sched_setaffinity(0, {allowed[hop % 2]})
            assert migrations.read() == (hop + 1,)
    finally:
        os.sched_setaffinity(0, allowed)


def test_the_clock_of_a_sleeping_thread_stands_still_when_another_thread_reads_it():
    clock, seen = started("task-clock"), []

    def watch():
        time.sleep(0.05)
        seen.extend(clock.read() for _ in range(100))

    thread = threading.Thread(target=watch)
    thread.start()
    thread.join()
    assert len(set(seen)) == 1


def test_switch_records_equal_getrusage():
    switches = started("cs:u")

    def together():
        while True:
            first, usage, last = switches.read(), resource.getrusage(resource.RUSAGE_THREAD), switches.read()
            if first == last:
                return first[0] - usage.ru_nvcsw - usage.ru_nivcsw

    before = together()
    for _ in range(600):
        time.sleep(0.00005)
    assert together() == before and switches.read()[0] > 300


def test_with_no_locked_memory_left_the_group_read_takes_over():
    script = """
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        readers = []
        while not (readers and readers[-1].system_reads) and len(readers) < 2000:
            readers.append(started(*["page-faults"] * 8))
            before = readers[-1].read()
        memory = mmap.mmap(-1, 100 * mmap.PAGESIZE)
        memory[::mmap.PAGESIZE] = bytes(100)
        print(readers[-1].read()[-1] - before[-1], readers[-1].system_reads)
    """
    # The allowance is shared by all of a user's processes, so this takes a user that has no others.
    prefix = [word.replace("65534", "65431") for word in unprivileged()]
    faults, reads = map(int, run(*prefix, *python(PRELUDE + script)).stdout.split())
    assert 100 <= faults <= 110 and reads >= 2


def test_count_uses_mapped_reads_only_while_they_are_faster():
    counts = pmutrace.count(THREE)

    def reads_in(blocks, pages):
        with counts:
            pass
        source = counts._last_meter.owner[0].reader
        before = source.system_reads
        for _ in range(blocks):
            with counts:
                if pages:
                    touch(pages)
            if pages:
                assert pages <= counts["page-faults"].value <= pages + 20
        return source.system_reads - before

    assert reads_in(10, 0) >= 20
    reads_in(1000, 0)
    assert reads_in(5000, 0) < 1000
    assert reads_in(20, 1) < 40 and counts["task-clock"].value > 0
    reads_in(3, 1000)
    assert reads_in(10, 0) >= 20
