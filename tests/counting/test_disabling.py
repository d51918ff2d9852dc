"""Counters that a program disables with prctl give no count, and other counters raise no false alarm."""

import ctypes
import mmap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from counted import started, touch

import pmutrace

DISABLE, ENABLE = 31, 32  # PR_TASK_PERF_EVENTS_*
prctl = ctypes.CDLL(None).prctl

pytestmark = pytest.mark.parametrize(
    "specs", ["faults", "faults:u", "faults,cs", "faults,task-clock,cs", "task-clock"]
)


@pytest.fixture(autouse=True, params=["1", "0"], ids=["mapped", "read"])
def either_way(request, monkeypatch):
    monkeypatch.setenv("PMUTRACE_MAPPED_READS", request.param)


def on_own_thread(function):
    """prctl reaches every event that its thread has opened."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def hide_faults(enables_again):
    touch(3)
    assert prctl(DISABLE, 0, 0, 0, 0) == 0
    touch(3000)
    if enables_again:
        assert prctl(ENABLE, 0, 0, 0, 0) == 0


@pytest.mark.parametrize("enables_again", [False, True])
def test_a_disabled_context_is_unread(specs, enables_again):
    def work():
        reader = started(*specs.split(","))
        hide_faults(enables_again)
        return reader.read()[0], reader.status(0)[0], reader.take_news(), reader.should_reopen()

    value, source, has_news, should_reopen = on_own_thread(work)
    assert value is None and "prctl" in source and has_news and not should_reopen


@pytest.mark.parametrize("earlier_blocks", [0, 1000])
@pytest.mark.parametrize("enables_again", [False, True])
def test_a_block_is_not_counted_until_its_counters_are_enabled_again(specs, enables_again, earlier_blocks):
    def work():
        counts = pmutrace.count(specs)
        for _ in range(earlier_blocks):
            with counts:
                pass
        with counts:
            hide_faults(enables_again)
        readings = [counts.values()[0]]
        for _ in range(2):
            with counts:
                touch(100)
            readings.append(counts.values()[0])
            prctl(ENABLE, 0, 0, 0, 0)
        return readings

    hidden, following, last = on_own_thread(work)
    assert (hidden.value, hidden.status) == (None, "not-counted")
    assert following.value >= 100 if enables_again else following.value is None
    assert last.value >= 100


def test_enabling_between_blocks_does_not_spoil_the_next(specs):
    def work():
        counts, values = pmutrace.count(specs), []
        for _ in range(20):
            for _ in range(1000):
                with counts:
                    pass
            prctl(ENABLE, 0, 0, 0, 0)
            with counts:
                time.sleep(0.001)
            values.append(counts.values()[0].value)
        return values

    assert None not in on_own_thread(work)


def test_sleeps_prefaulted_pages_and_other_counters_raise_no_alarm(specs):
    def work():
        reader, counts = started(*specs.split(",")), pmutrace.count(specs)
        for turn in range(120):
            with counts:
                if turn & 1:
                    time.sleep(0.0002)
                if turn & 2:
                    mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
                if turn & 4:
                    started("faults", "task-clock").close()
            assert None not in reader.read()
            assert {reading.status for reading in counts.values()} == {"counted"}

    on_own_thread(work)
