"""Hardware counters as contexts, on a loop of known length, read back by babeltrace2."""

import itertools
import json
import re
import statistics

import pytest

from support import PMUTRACE, babeltrace, pmutrace, python, run, unprivileged, view

pytestmark = pytest.mark.needs("babeltrace2")

LENGTHS = [20_000_000, 60_000_000, 40_000_000]


def options(*contexts):
    return [word for context in contexts for word in ("-t", context)]


def numbers(trace, event):
    """The integer fields of each event of one name."""
    lines = [line for line in babeltrace(trace) if f" {event}: " in line]
    return [{name: int(value) for name, value in re.findall(r"(\w+) = (\d+)\b", line)} for line in lines]


def deltas(events, field):
    return [after[field] - before[field] for before, after in itertools.pairwise(events)]


def marked_loops(loop):
    return python(f"""
        {loop.source}
        import pmutrace
        mark = pmutrace.tracepoint("test:mark", length=int)
        loop(2)
        mark(0)
        for length in {LENGTHS}:
            loop(length)
            mark(length)
    """)


def test_raw_counters_on_python_events_carry_the_loops_counts(pmu, loop, trace):
    instructions, cycles = f"r{pmu.instructions:02x}", f"r{pmu.cycles:05x}"
    contexts = options(f"perf:thread:raw:{instructions}:insns", f"perf:thread:raw:{cycles}:cyc")
    pmutrace("record", "-o", trace, *contexts, "--", *marked_loops(loop))

    marks = numbers(trace, "test:mark")
    assert deltas(marks, f"perf_thread_raw_{instructions}_insns") == pmu.about(LENGTHS)
    spent = deltas(marks, f"perf_thread_raw_{cycles}_cyc")
    assert all(map(pmu.fits, spent, LENGTHS)), spent
    field = f"perf_thread_raw_{cycles}_cyc"
    assert [event["context"][field] for event in view(trace, "test:mark")] == [mark[field] for mark in marks]


def test_an_ordinary_user_gets_generic_counters_beside_software_ones(pmu, loop, trace):
    names = ["page-faults", "instructions", "task-clock", "cpu-cycles"]
    contexts = options(*(f"perf:thread:{name}" for name in names))
    run(*unprivileged(), *PMUTRACE, "record", "-o", trace, *contexts, "--", *marked_loops(loop))

    marks = numbers(trace, "test:mark")
    assert deltas(marks, "perf_thread_instructions") == pmu.about(LENGTHS)
    spent = deltas(marks, "perf_thread_cpu_cycles")
    assert all(map(pmu.fits, spent, LENGTHS)), spent
    assert max(deltas(marks, "perf_thread_page_faults")) <= 5
    assert min(deltas(marks, "perf_thread_task_clock")) > 0


def test_spans_count_their_own_threads_instructions_across_threads_and_forks(pmu, loop, trace):
    program = python(f"""
        {loop.source}
        import os, threading, pmutrace

        def work(name, length):
            with pmutrace.span(name):
                loop(length)

        with pmutrace.span("outer"):
            loop(100_000_000)
            work("inner", 20_000_000)
            thread = threading.Thread(target=work, args=("thread", 30_000_000))
            thread.start()
            thread.join()
        if os.fork() == 0:
            work("child", 40_000_000)
            os._exit(0)
        assert os.wait()[1] == 0
    """)
    context = f"perf:thread:{pmu.name}/event={pmu.instructions:#x},name=insns/u"
    pmutrace("record", "-o", trace, *options("vtid", context), "--", *program)

    rows = json.loads(pmutrace("report", trace, "--json").stdout)["rows"]
    own = {row["name"]: row["self"]["perf_thread_insns"] for row in rows}
    assert own == pmu.about({"outer": 100e6, "inner": 20e6, "thread": 30e6, "child": 40e6})


def test_more_contexts_than_the_pmu_has_counters_are_refused_before_the_command(pmu, trace):
    contexts = options(*(f"perf:thread:raw:r{pmu.instructions:02x}:n{index}" for index in range(33)))
    contexts = contexts[: 2 * (8 if pmu.emulated else 33)]
    done = pmutrace("record", "-o", trace, *contexts, "--", "echo", "started", check=1)
    assert done.stdout == ""
    assert "counters" in done.stderr


@pytest.mark.needs("bpf")
def test_raw_and_generic_counters_on_sched_switch_carry_the_loops_counts(pmu, loop, trace):
    program = python(f"""
        {loop.source}
        import time
        open("/proc/self/comm", "w").write("starting")
        time.sleep(0.01)  # Or the first loop would be charged for the last slice of the start-up.
        for length in {LENGTHS}:
            open("/proc/self/comm", "w").write(f"loop{{length}}")
            time.sleep(0.01)
            loop(length)
            time.sleep(0.01)
        open("/proc/self/comm", "w").write("done")
    """)
    raw = f"r{pmu.cycles:02x}"
    contexts = options(f"perf:cpu:raw:{raw}:cyc", "perf:cpu:instructions", "procname")
    pmutrace("record", "-o", trace, "-e", "sched:sched_switch", *contexts, "--", *program)

    lines = [line for line in babeltrace(trace) if f" sched_switch: {{ cpu_id = {pmu.cpu} }}" in line]

    def charged(length, field):
        """What the CPU counted from each switch to the program until the switch away from it."""
        values = [int(re.search(rf"{field} = (\d+)", line)[1]) for line in lines]
        slices = zip(itertools.pairwise(values), lines[1:], strict=True)
        return sum(end - start for (start, end), line in slices if f'procname = "loop{length}"' in line)

    for length in LENGTHS:
        # Besides the loop: two sleeps, a rename and every switch, with the kernel's part in them.
        instructions = charged(length, "perf_cpu_instructions")
        assert length <= instructions <= length * 1.05 + 2_000_000
        assert pmu.fits(charged(length, f"perf_cpu_raw_{raw}_cyc"), instructions)


def test_with_no_contexts_given_the_hardware_counters_are_picked(pmu, loop, trace):
    pmutrace("record", "-o", trace, "--", *marked_loops(loop))
    marks = numbers(trace, "test:mark")
    assert deltas(marks, "perf_thread_instructions") == pmu.about(LENGTHS)
    assert all(map(pmu.fits, deltas(marks, "perf_thread_cycles"), LENGTHS))


def test_samples_of_cycles_fall_in_the_loop(pmu, loop, trace):
    length, period = 200_000_000 if pmu.emulated else 4_000_000_000, 4_000_000
    sampling = ["-e", "cycles:u", "-c", period]
    pmutrace("record", "-o", trace, *sampling, "--", loop.program, length)

    addresses = sorted(sample["fields"]["ip"] for sample in view(trace, "cycles:u"))
    assert len(addresses) == len(numbers(trace, "cycles:u"))
    assert pmu.fits(len(addresses) * period, length)
    margin = len(addresses) // 20 + 1
    assert addresses[-margin] - addresses[margin] < 16

    if pmu.emulated:
        # Before Linux 6.12, counters on samples need a whole CPU, and only the guest's is ours to sample.
        whole = trace.with_name("whole")
        sampling += ["-C", pmu.cpu, *options("perf:cpu:instructions:u")]
        pmutrace("record", "-o", whole, *sampling, "--", loop.program, length)
        steps = deltas(numbers(whole, "cycles:u"), "perf_cpu_instructions_u")
        assert statistics.median(steps) == pmu.about(period / 2)
