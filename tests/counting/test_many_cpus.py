"""An ordinary user's count of context switches costs a new task the same, however many CPUs there are."""

import os

from pmutrace.counting import host, switches, tallied_switches
from pmutrace.counting.switches import SwitchCounter
from pmutrace.events.resolver import resolve
from pmutrace.system.launch import Command

FAMILY = "for i in 1 2 3 4 5 6 7 8; do (sleep 0.001; sleep 0.001) & done; wait"


def test_it_agrees_with_a_ring_for_each_cpu_and_opens_two_events(monkeypatch):
    (event,) = resolve("context-switches")
    command = Command(["sh", "-c", FAMILY])
    by_cpu = SwitchCounter(event, [command.pid], inherit=True, from_exec=True)
    if is_offered := tallied_switches.is_offered():
        monkeypatch.setattr(host, "online_cpus", lambda: tuple(range(256)))
    before = len(os.listdir("/proc/self/fd"))
    counter = switches.open_switches(event, [command.pid], inherit=True, from_exec=True)
    opened = len(os.listdir("/proc/self/fd")) - before
    command.release()
    assert command.wait() == 0
    try:
        assert counter.read() == by_cpu.read()
        assert counter.read()[0] >= 16
        assert opened == 2 * is_offered
    finally:
        counter.close()
        by_cpu.close()
