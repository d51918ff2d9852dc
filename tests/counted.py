"""The core's counters on the calling thread, and work with a known count."""

import mmap
import os
from pathlib import Path

from pmutrace._native.counters import TraceCounters, mapped_reads_allowed
from pmutrace.control.settings import Context
from pmutrace.counting.contexts import compile_thread

# For the top of a script that runs in a process of its own.
PRELUDE = f"""
        import json, mmap, os, resource, sys, time
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from counted import named, perf_descriptors, started, touch
"""


def named(*specs):
    return [Context(f"perf:{spec}", "counter", spec, spec) for spec in specs]


def started(*specs, clock_offset=0):
    counters = TraceCounters(compile_thread(named(*specs)), mapped_reads_allowed(), clock_offset)
    counters.resume()
    return counters


def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1


def perf_descriptors():
    with os.scandir("/proc/self/fd") as entries:
        return {int(entry.name) for entry in entries if "perf_event" in os.readlink(entry)}
