"""Reports on real recordings of workloads that touch a known number of fresh pages."""

import sys
import textwrap
from pathlib import Path

import pytest
from analysis.switches import record_every_switch
from analysis.synthetic import CPU_FAULTS, FAULTS, report

from support import pmutrace, python

TOUCH = """
import asyncio, mmap, os, threading, time
import pmutrace

def touch(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    for offset in range(0, len(memory), mmap.PAGESIZE):
        memory[offset] = 1
"""


@pytest.fixture
def record(tmp_path):
    def record(source, *options):
        script = tmp_path / "app.py"
        script.write_text(TOUCH + textwrap.dedent(source))
        trace, arguments = tmp_path / "trace", [*options, "--", sys.executable, script]
        if any("sched_switch" in option for option in options):
            record_every_switch(trace, *arguments)
        else:
            pmutrace("record", "-o", trace, *arguments)
        return trace

    return record


def rows(trace, *options):
    return {row["name"]: row for row in report(trace, *options)["rows"]}


def near(count, slack=12):
    return pytest.approx(count, abs=slack)


def test_spans_get_their_own_faults_in_threads_and_children(record):
    source = """
        def job():
            with pmutrace.span("outer"):
                touch(100)
                with pmutrace.span("inner"):
                    touch(1000)

        job()
        thread = threading.Thread(target=job)
        thread.start()
        job()
        thread.join()
        if os.fork() == 0:
            with pmutrace.span("child"):
                touch(5000)
            os._exit(0)
        os.wait()
    """
    found = rows(record(source, "-t", "perf:thread:page-faults"))
    outer, inner = found["outer"], found["inner"]
    assert (outer["calls"], outer["total"][FAULTS], outer["self"][FAULTS]) == (
        3,
        near(3300, 30),
        near(300, 30),
    )
    assert (inner["calls"], inner["median"][FAULTS]) == (3, near(1000, 5))
    assert found["child"]["total"][FAULTS] == near(5000, 100)  # and the pages that it copies on writing
    assert not any(row["inexact"] for row in found.values())


def test_a_span_across_an_await_is_not_charged_for_other_tasks(record):
    source = """
        async def quiet():
            async with pmutrace.span("quiet"):
                await asyncio.sleep(0.01)
                touch(200)

        async def greedy():
            touch(3000)

        async def main():
            await asyncio.gather(quiet(), greedy())

        with pmutrace.span("all"):
            asyncio.run(main())
    """
    found = rows(record(source, "-t", "perf:thread:page-faults"))
    assert found["quiet"]["total"][FAULTS] == near(200, 25)
    assert found["all"]["total"][FAULTS] >= 3200


def test_calls_name_the_function_behind_the_faults(record):
    source = """
        def pages():
            for _ in range(4):
                yield touch(500)

        def main():
            for _ in pages():
                touch(10)

        main()
    """
    found = rows(record(source, "-t", "perf:thread:page-faults", "--calls", "--include", "__main__.*"))
    del found["__main__.<module>"]  # Its imports fault as often as the allocator makes them.
    assert max(found, key=lambda name: found[name]["self"][FAULTS]) == "__main__.touch"
    assert (found["__main__.touch"]["calls"], found["__main__.touch"]["self"][FAULTS]) == (8, near(2040))
    assert (found["__main__.pages"]["calls"], found["__main__.pages"]["total"][FAULTS]) == (1, near(2000))


@pytest.mark.needs("bpf")
def test_per_cpu_counters_give_each_thread_its_faults_and_its_sleep(record, tmp_path):
    source = f"""
        def job():
            for _ in range(5):
                touch(1000)
                time.sleep(0.02)

        thread = threading.Thread(target=job)
        thread.start()
        thread.join()
        time.sleep(0.05)
        open({str(tmp_path / "ids")!r}, "w").write(f"{{os.getpid()}} {{thread.native_id}}")
    """
    trace = record(
        source, "-e", "sched:sched_switch", "-e", "sched:sched_waking", "-t", "perf:cpu:page-faults"
    )
    pid, tid = map(int, (tmp_path / "ids").read_text().split())
    threads = {row["tid"]: row for row in report(trace, "--by", "thread")["rows"]}
    assert set(threads) == {pid, tid}
    assert threads[tid]["total"][CPU_FAULTS] == near(5000, 40)
    assert threads[tid]["scheduling"]["sleeping"] >= 90e6
    assert threads[tid]["inexact"] == {}
    [process] = report(trace, "--by", "process")["rows"]
    assert process["pid"] == pid
    assert process["total"][CPU_FAULTS] == sum(row["total"][CPU_FAULTS] for row in threads.values())


@pytest.mark.needs("bpf")
def test_a_system_call_has_the_faults_that_the_kernel_took_in_it(record):
    source = """
        memory = mmap.mmap(-1, 700 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        os.readv(os.open("/dev/zero", os.O_RDONLY), [memory])
    """
    events = ["sched:sched_switch", "syscalls:sys_enter_readv", "syscalls:sys_exit_readv"]
    row = rows(record(source, *(f"-e{event}" for event in events), "-t", "perf:cpu:page-faults"))["readv"]
    assert (row["kind"], row["calls"], row["total"][CPU_FAULTS]) == ("syscall", 1, near(700, 5))


def test_samples_are_summed_per_symbol(tmp_path):
    pmutrace(
        "record", "-o", tmp_path / "t", "-e", "page-faults/period=10/u", "--", *python(TOUCH + "touch(20000)")
    )
    first = report(tmp_path / "t")["rows"][0]
    assert (first["kind"], first["calls"]) == ("sample", near(2000, 50))
    assert list(first["self"].values()) == [10 * first["calls"]]


def test_the_example_service_reports_by_span_and_by_route(tmp_path):
    service = Path(__file__).parents[2] / "examples" / "service.py"
    contexts = ["-t", "perf:thread:page-faults", "-t", "$app.web:route"]
    done = pmutrace("record", "-o", tmp_path / "t", *contexts, "--", sys.executable, service, "--seconds", 0)
    assert "served 11 requests" in done.stdout
    names, routes = rows(tmp_path / "t"), rows(tmp_path / "t", "--by", "$app.web:route")
    assert names["db.query"]["calls"] == 11
    for route in ("GET /product", "GET /search", "GET /export", "POST /order"):
        assert (routes[route]["calls"], routes[route]["total"]) == (
            names[route]["calls"],
            names[route]["total"],
        )
