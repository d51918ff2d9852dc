"""CPUs that come and go while recording."""

import re
from pathlib import Path

import pytest
from kernel.driving import channel, events, record

from support import pmutrace, run

ONLINE = Path("/sys/devices/system/cpu/cpu1/online")
ON_CPU_1 = f"echo 1 > {ONLINE}; taskset -c 1 sh -c 'sync; sync; sync'"


@pytest.fixture(autouse=True)
def restored():
    yield
    ONLINE.write_text("1")


def test_the_events_of_a_new_cpu_are_counted_and_its_samples_are_said_to_be_missing(tmp_path):
    ONLINE.write_text("0")
    script = f"sync; {ON_CPU_1}"
    done = pmutrace("record", "-o", tmp_path, "-e", "syscall_entry_sync,cpu-clock", "--", "sh", "-c", script)
    assert len(events(tmp_path, "syscall_entry_sync")) == 1
    lost = int(re.search(r"(\d+) events were on CPU 1, which came online", done.stderr)[1])
    assert 3 <= lost <= 7  # with those that introduce its new tasks
    assert f"discarded {lost} events" in run("babeltrace2", tmp_path / "kernel/channel0").stderr
    assert "no samples were taken on CPU 1" in done.stderr and "buffer full" not in done.stderr
    assert 'unsampled_cpus = "1"' in (tmp_path / "kernel/channel0-samples/metadata").read_text()


def test_a_cpu_that_goes_and_returns_is_recorded_with_no_stale_counter(tmp_path):
    script = f"echo 0 > {ONLINE}; {ON_CPU_1}"
    wanted = channel("syscall_entry_sync", contexts=["perf:cpu:page-faults"])
    assert record(tmp_path, ["sh", "-c", script], wanted).tally.lost == 0
    assert [event["perf_cpu_page_faults"] for event in events(tmp_path, "syscall_entry_sync")] == [None] * 3
