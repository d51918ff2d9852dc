"""pmutrace.count, on workloads whose answers are known."""

import asyncio
import json
import mmap
import os
import pickle
import re
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import pmutrace
from pmutrace import isolation
from pmutrace.counting import host

from support import python, run, unprivileged

at_level_2 = pytest.mark.skipif(host.sysctl("perf_event_paranoid") != 2, reason="paranoid is not 2")


def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1


def in_thread(work, *arguments):
    thread = threading.Thread(target=work, args=arguments)
    thread.start()
    thread.join()


def faults(counts):
    return counts["page-faults"].value


def near(expected, slack=5):
    return pytest.approx(expected + slack / 2, abs=slack / 2)


@pytest.fixture(autouse=True)
def warm():
    """After another test's fork, each page that this process writes faults once more."""
    for _ in range(3):
        with pmutrace.count("page-faults") as counts:
            touch(1)
        faults(counts)


def test_a_block_shows_the_pages_that_it_touched():
    with pmutrace.count("page-faults, task-clock,duration_time") as counts:
        touch(700)
    touch(50)
    assert faults(counts) == near(700)
    assert 0 < counts["task-clock"].value <= counts["duration_time"].value + 100_000
    assert list(counts) == list(dict(counts)) == ["page-faults", "task-clock", "duration_time"]
    assert (counts.scope, counts["page-faults"].scope) == ("thread", "thread")
    assert counts["page-faults"].status == "counted"
    assert f"page-faults={faults(counts)}" in repr(counts)


def test_entering_again_opens_nothing_and_starts_from_zero(monkeypatch):
    counts = pmutrace.count("page-faults,task-clock,cs")
    with counts:
        touch(300)
    monkeypatch.setattr(isolation.load("pmutrace.system.syscalls"), "perf_event_open", None)
    for _ in range(1000):
        with counts:
            pass
    with counts:
        touch(40)
    assert faults(counts) == near(40)


def test_blocks_nest_with_one_object_or_two():
    with pmutrace.count("page-faults") as outer:
        touch(100)
        with outer, pmutrace.count("page-faults") as inner:
            touch(200)
        assert faults(inner) == near(200) and faults(outer) == near(200, 60)
    assert faults(outer) == near(300, 80)


def test_there_is_no_value_before_a_block_and_a_running_one_inside():
    counts = pmutrace.count("page-faults")
    assert (faults(counts), counts["page-faults"].status) == (None, "not-counted")
    with pytest.raises(ZeroDivisionError), counts:
        touch(100)
        assert faults(counts) == near(100)
        touch(100)
        raise ZeroDivisionError
    assert faults(counts) == near(200, 30)


def test_only_inherit_takes_in_threads_and_children():
    with pmutrace.count("page-faults") as own, pmutrace.count("page-faults", inherit=True) as family:
        in_thread(touch, 3000)
        run(*python("import mmap; m = mmap.mmap(-1, 5000 * mmap.PAGESIZE); m[::mmap.PAGESIZE] = bytes(5000)"))
    assert faults(own) < 1000 and faults(family) > 8000
    assert family.scope == family["page-faults"].scope == "thread and descendants"


def test_each_thread_reads_its_own_block():
    counts = pmutrace.count("page-faults")
    together = threading.Barrier(3)

    def work(pages):
        with counts:
            together.wait()
            touch(pages)
        together.wait()
        return faults(counts)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, (100, 400, 900))) == [near(100, 30), near(400, 30), near(900, 30)]


def test_threads_that_follow_one_another_are_each_counted():
    counted = pmutrace.count("page-faults")(touch)
    for pages in (100, 200, 300):
        in_thread(counted, pages)
        assert faults(counted.counts) == near(pages, 20)


def test_a_recursive_function_is_counted_whole():
    @pmutrace.count("page-faults")
    def descend(depth):
        """Down."""
        touch(20)
        return depth and descend(depth - 1) + 1

    assert descend(29) == 29 and descend.__doc__ == "Down."
    assert faults(descend.counts) == near(600, 30)


def test_a_coroutine_is_not_charged_for_other_tasks():
    async def steps(pages):
        for _ in range(3):
            touch(pages)
            await asyncio.sleep(0)
        return pages

    counted = pmutrace.count("page-faults")(steps)

    async def main():
        return await asyncio.gather(counted(50), steps(1000))

    assert asyncio.run(main()) == [50, 1000]
    assert faults(counted.counts) == near(150, 20)


def test_a_generator_is_not_charged_for_its_consumer():
    @pmutrace.count("page-faults")
    def produce():
        for _ in range(3):
            touch(50)
            try:
                yield
            except KeyError:
                yield "caught"

    for _ in produce():
        touch(1000)
    assert faults(produce.counts) == near(150, 20)
    generator = produce()
    next(generator)
    assert generator.throw(KeyError()) == "caught"


@pytest.mark.parametrize("inherit", [False, True])
def test_a_forked_child_counts_itself_and_not_its_parent(inherit):
    script = f"""
        import mmap, os, pmutrace
        counts = pmutrace.count("page-faults,task-clock,cs", inherit={inherit})
        for _ in range(1000):
            with counts: pass
        with counts:
            child = os.fork()
        if child == 0:
            assert counts["page-faults"].value is None and counts["cs"].status == "not-counted"
            memory = mmap.mmap(-1, 5000 * mmap.PAGESIZE)
            with counts:
                memory[::mmap.PAGESIZE] = bytes(5000)
            assert 5000 <= counts["page-faults"].value < 5100
        else:
            assert os.wait()[1] == 0 and counts["page-faults"].value < 2000
    """
    run(*unprivileged(), *python(script))


@at_level_2
@pytest.mark.parametrize(("mapped", "source"), [("1", "switch records"), ("0", "getrusage")])
def test_an_ordinary_user_gets_no_bare_zero(mapped, source):
    script = """
        import json, time, pmutrace
        with pmutrace.count("page-faults,context-switches,cpu-migrations,cs:u") as counts:
            for _ in range(100): time.sleep(0.0005)
        print(json.dumps({k: [r.value, r.status, r.source, r.user_only, r.note] for k, r in counts.items()}))
    """
    env = os.environ | {"PMUTRACE_MAPPED_READS": mapped}
    got = json.loads(run(*unprivileged(), *python(script), env=env).stdout)
    assert got["page-faults"][1:4] == ["counted", "perf_event", True]
    for name in ("context-switches", "cs:u"):
        assert 90 <= got[name][0] < 250 and got[name][1:3] == ["counted", source] and source in got[name][4]
    assert got["cpu-migrations"][:2] == [None, "denied"] and "paranoid is 2" in got["cpu-migrations"][4]


@at_level_2
def test_an_ordinary_user_gets_the_switches_of_the_threads_that_a_block_starts():
    script = """
        import resource, threading, time, pmutrace
        def switches(): return sum(resource.getrusage(resource.RUSAGE_SELF)[-2:])
        with pmutrace.count("cs", inherit=True) as counts:
            before = switches()
            for _ in range(20):
                thread = threading.Thread(target=lambda: [time.sleep(0.0002) for _ in range(20)])
                thread.start()
                thread.join()
            after = switches()
        print(counts["cs"].value, after - before)
    """
    ours, kernels = map(int, run(*unprivileged(), *python(script)).stdout.split())
    assert ours >= 380 and ours == pytest.approx(kernels, abs=22)  # getrusage may count each exit


@pytest.mark.needs("root")
def test_switches_are_estimated_only_in_a_block_that_outruns_the_records_of_exits():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    counts = pmutrace.count("cs:u,cs", inherit=True)
    try:
        for threads, status in ((400, "counted"), (mmap.PAGESIZE // 4, "estimated"), (10, "counted")):
            with counts:
                for _ in range(threads):
                    in_thread(int)
            records, counter = counts.values()
            error_bound = re.search(r"within (\d+)", records.note)
            assert records.status == status and bool(error_bound) == (status == "estimated")
            assert records.value == pytest.approx(
                counter.value, abs=10 + (int(error_bound[1]) if error_bound else 0)
            )
    finally:
        os.sched_setaffinity(0, allowed)


def test_closing_unmaps_the_rings_of_switch_records():
    def rings():
        return host.text_of("/proc/self/maps").count("[perf_event]")

    before = rings()
    with pmutrace.count("cs:u", inherit=True) as counts:
        assert rings() > before
    counts.close()
    assert rings() <= before and counts["cs:u"].value is not None


def test_one_event_that_is_missing_leaves_the_others_counting():
    with pmutrace.count("{99:1,page-faults},task-clock") as counts:
        touch(100)
    assert (counts["99:1"].value, counts["99:1"].status) == (None, "unsupported")
    assert faults(counts) == near(100) and counts["task-clock"].value > 0


@pytest.mark.needs("root")
def test_an_event_of_kernel_mode_with_kernel_mode_left_out_is_not_a_zero():
    with pmutrace.count(
        "migrations:u,sched:sched_switch:u,sched:sched_switch,syscalls:sys_enter_getppid:u"
    ) as c:
        time.sleep(0.002)
        os.getppid()
    assert [reading.status for reading in c.values()] == ["not-counted"] * 2 + ["counted"] * 2
    assert c["sched:sched_switch"].value >= 1 and c["syscalls:sys_enter_getppid:u"].value == 1


def test_descriptors_are_closed_with_the_object_and_after_running_out():
    before = set(os.listdir("/proc/self/fd"))
    with pmutrace.count("page-faults,cs,99:1,migrations:u"):
        pass
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    counts = pmutrace.count(["page-faults"] * 100)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(before) + 20, limits[1]))
    try:
        with pytest.raises(pmutrace.Error, match="ulimit -n"), counts:
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert set(os.listdir("/proc/self/fd")) <= before


def test_closing_keeps_the_readings_and_entering_reopens():
    before = set(os.listdir("/proc/self/fd"))
    with pmutrace.count("page-faults") as counts:
        touch(100)
    counts.close()
    assert faults(counts) == near(100) and set(os.listdir("/proc/self/fd")) <= before
    with counts:
        touch(200)
    assert faults(counts) == near(200)


def test_readings_can_be_sent_back_from_a_worker():
    with pmutrace.count("page-faults") as counts:
        touch(100)
    assert faults(pickle.loads(pickle.dumps(dict(counts)))) == faults(counts)


def test_mistakes_raise_errors_that_name_them():
    with pytest.raises(pmutrace.Error, match="page-faults"):
        pmutrace.count("page-fualts")
    with pytest.raises(pmutrace.Error, match="takes event names"):
        pmutrace.count(touch)
    with pytest.raises(KeyError, match="the counters are 'cs', 'cs#2'"):
        pmutrace.count("cs,cs")["faults"]
