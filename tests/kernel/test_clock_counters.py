"""A clock that is computed from the event's time agrees with one that the kernel's helper reads."""

import itertools
import os
import statistics

import pytest
from kernel.driving import channel, compiled, events, record

from pmutrace.kernel import clock_counters

pytestmark = pytest.mark.needs("bpf", "cc")

# Bursts of system calls, with sleeps and with busy gaps of many lengths between them.
BURSTS = """#include <unistd.h>
int main(void) {
    for (int burst = 0; burst < 200; burst++) {
        for (int call = 0; call < 100; call++) getpgid(0);
        for (volatile int spin = 0; spin < 200 * burst; spin++);
        if (burst % 10 == 0) usleep(1000);
    }
}"""


def test_a_computed_clock_follows_the_real_one_and_never_goes_back(tmp_path, monkeypatch):
    monkeypatch.setattr(clock_counters, "_SLOWEST_READ_NS", 3000)  # for machines with a slow clock
    # Only the first clock is computed. The helper reads the second one just after it.
    wanted = channel("syscall_entry_getpgid", contexts=["perf:cpu:cpu-clock", "perf:cpu:cpu-clock:uk"])
    cpu = max(os.sched_getaffinity(0))
    record(tmp_path / "t", ["taskset", "-c", cpu, compiled(tmp_path, BURSTS)], wanted)
    found = events(tmp_path / "t", "syscall_entry_getpgid")
    computed, real = ([event[name] for event in found] for name in found[0].context if "clock" in name)
    assert len(found) == 20_000 and computed == sorted(computed)
    # The two began at different times. An interrupt between the two reads makes the real one higher.
    leads = [ours - theirs for ours, theirs in zip(computed, real, strict=True)]
    usual = statistics.median(leads)
    assert max(leads) < usual + 5000
    assert statistics.quantiles(leads, n=10)[0] > usual - 5000
    steps = itertools.pairwise(count - event.timestamp for count, event in zip(computed, found, strict=True))
    assert sum(before == after for before, after in steps) > 1000, "hardly any value was computed"
