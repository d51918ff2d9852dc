"""Hardware counters as the core opens them on a traced thread."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from pmutrace import resolve
from pmutrace._native.counters import TraceCounters
from pmutrace.counting.contexts import compile_events
from pmutrace.counting.thread import has_direct_reads

LENGTH = 20_000_000
PR_TASK_PERF_EVENTS_DISABLE = 31


def started(specs, may_map):
    counters = TraceCounters(compile_events([resolve(spec) for spec in specs]), may_map)
    counters.resume()
    return counters


@pytest.mark.parametrize("may_map", [True, False])
def test_the_loops_instructions_are_counted_except_in_a_pause(pmu, loop, may_map):
    function, counters = loop.function, started(["instructions:u", "cycles:u", "page-faults"], may_map)
    function(LENGTH)
    counters.pause()
    function(LENGTH)
    counters.resume()
    instructions, cycles, faults = counters.read()
    assert instructions == pmu.about(LENGTH) and pmu.fits(cycles, LENGTH) and faults < 100


def test_registers_that_are_read_directly_hold_no_descriptor(pmu):
    before = os.listdir("/proc/self/fd")
    counters = started(["instructions:u", "cycles:u"], True)
    assert None not in counters.read()
    if counters.system_reads and not (pmu.emulated and has_direct_reads()):
        pytest.skip("this kernel does not allow direct reads")
    assert os.listdir("/proc/self/fd") == before and counters.system_reads == 0


@pytest.mark.parametrize("may_map", [True, False])
def test_a_counter_that_the_program_disables_is_unread(pmu, loop, may_map):
    def work():
        counters = started(["instructions:u"], may_map)
        ctypes.CDLL(None).prctl(PR_TASK_PERF_EVENTS_DISABLE, 0, 0, 0, 0)
        loop.function(LENGTH)
        return counters.read(), counters.status(0)[0]

    with ThreadPoolExecutor(1) as pool:
        values, source = pool.submit(work).result()
    assert values == (None,) and "prctl" in source


@pytest.mark.parametrize("may_map", [True, False])
def test_counters_that_do_not_fit_are_unread_and_never_wrong(pmu, loop, may_map):
    function, counters = loop.function, started(["instructions:u"] * 40, may_map)
    function(LENGTH)
    values = counters.read()
    assert values[-1] is None and counters.status(39)[0].startswith("not-counted: ")
    assert all(value == pmu.about(LENGTH) for value in values if value is not None)
