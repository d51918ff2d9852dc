"""With hundreds of CPUs, waiting does not grow with them. `make test-many-cpus` runs this."""

import contextlib
import mmap
import os
import time

from kernel.driving import channel, run_of

from pmutrace.control.settings import Scope
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.recorder import Recorder

RINGS = 256


def waited(action):
    """The seconds that an action took, beyond this thread's own work. The work of other threads counts."""
    wall, work = time.monotonic(), time.thread_time()
    action()
    wall, work = time.monotonic() - wall, time.thread_time() - work
    print(f"{wall:.2f} s in all, {work:.2f} s of work")
    return wall - work


def test_the_rings_share_their_wait():
    with contextlib.closing(objects.Objects()) as owner:
        rings = {cpu: owner.ring(mmap.PAGESIZE) for cpu in range(RINGS)}
        seconds = waited(lambda: owner.by_cpu(objects.ARRAY_OF_MAPS, rings))
        array = owner.by_cpu(objects.ARRAY_OF_MAPS, {RINGS - 1: rings[0]})
        in_turn = waited(lambda: [objects.put(array, *each) for each in rings.items()])
    print(f"{RINGS} rings: waited {seconds:.2f} s at once, {in_turn:.2f} s in turn")
    assert seconds < 1


def test_starting_and_stopping(tmp_path):
    def start_and_stop():
        wanted = channel("sched_switch", contexts=["perf:cpu:page-faults"])
        with contextlib.closing(Recorder(run_of(tmp_path, Scope((os.getpid(),)), wanted))) as recorder:
            recorder.start()
            recorder.stop()

    seconds = waited(start_and_stop)
    print(f"{os.cpu_count()} CPUs: waited {seconds:.2f} s")
    assert seconds < 1
