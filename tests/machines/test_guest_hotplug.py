"""CPUs that come and go while recording or counting."""

import contextlib
import mmap
import os
from pathlib import Path

import pytest
from kernel.driving import channel, events, record, run_of

from pmutrace.control.settings import Scope
from pmutrace.sampling.sampler import Sampler

from support import pmutrace, run

ONLINE = Path("/sys/devices/system/cpu/cpu1/online")
ON_CPU_1 = f"echo 1 > {ONLINE}; taskset -c 1 sh -c 'sync; sync; sync'"


@pytest.fixture(autouse=True)
def restored():
    yield
    ONLINE.write_text("1")


def test_the_events_of_a_new_cpu_are_counted_with_their_cause(tmp_path):
    ONLINE.write_text("0")
    tally = record(tmp_path, ["sh", "-c", f"sync; {ON_CPU_1}"], channel("syscall_entry_sync")).tally
    assert len(events(tmp_path, "syscall_entry_sync")) == 1
    assert 3 <= tally.lost <= 7  # with those that introduce its new tasks
    assert tally.notes[0].startswith(f"{tally.lost} events were on CPU 1, which came online")
    assert f"discarded {tally.lost} events" in run("babeltrace2", tmp_path).stderr


def test_the_samples_of_a_new_cpu_are_said_to_be_missing(tmp_path):
    ONLINE.write_text("0")
    wanted = run_of(tmp_path, Scope((os.getpid(),)), channel("page-faults/period=1/u"))
    with contextlib.closing(Sampler(wanted)) as sampler:
        sampler.start()
        memory = mmap.mmap(-1, 100 * mmap.PAGESIZE)
        memory[:: mmap.PAGESIZE] = bytes(100)
        ONLINE.write_text("1")
        sampler.store_names = list  # Reading symbols takes minutes under emulation.
        tally = sampler.stop()
    assert len(events(tmp_path)) == tally.written >= 100
    assert any("no samples were taken on CPU 1" in note for note in tally.notes)
    assert 'unsampled_cpus = "1"' in (tmp_path / "kernel/channel0-samples/metadata").read_text()


def test_a_cpu_that_goes_and_returns_is_recorded_with_no_stale_counter(tmp_path):
    script = f"echo 0 > {ONLINE}; {ON_CPU_1}"
    wanted = channel("syscall_entry_sync", contexts=["perf:cpu:page-faults"])
    assert record(tmp_path, ["sh", "-c", script], wanted).tally.lost == 0
    assert [event["perf_cpu_page_faults"] for event in events(tmp_path, "syscall_entry_sync")] == [None] * 3


@pytest.mark.parametrize(
    ("first", "then", "cause"),
    [(1, 0, "CPU 1 went offline"), (0, 1, "CPU 1 came online")],
    ids=["goes", "comes"],
)
def test_stat_marks_its_count_when_a_cpu_changes_and_changes_back(first, then, cause):
    ONLINE.write_text(str(first))
    script = f"echo {then} > {ONLINE}; sleep 0.1; echo {first} > {ONLINE}"
    shown = pmutrace("stat", "-a", "-e", "cpu-clock", "--", "sh", "-c", script).stderr
    assert f"{cause} during the count" in shown
