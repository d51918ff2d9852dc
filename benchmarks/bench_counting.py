"""Entering and leaving `count`, what mapped reads add to a page fault, and the start-up of `stat`."""

from __future__ import annotations

import mmap
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from unittest import mock

import pmutrace
from pmutrace._native.counters import TraceCounters
from pmutrace.control.contexts import parse
from pmutrace.counting.contexts import compile_thread

from harness import Row, Unavailable, medians, start_up_row

COUNTERS = "page-faults,task-clock,context-switches"
BLOCKS = 50_000
PAGES = 10_000


def mapped_reads(on: bool):
    return mock.patch.dict(os.environ, PMUTRACE_MAPPED_READS=str(int(on)))


def block_ns(mapped: bool) -> float:
    with mapped_reads(mapped):
        counts = pmutrace.count(COUNTERS)
        with counts:
            pass
    start = time.thread_time_ns()
    for _ in repeat(None, BLOCKS):
        with counts:
            pass
    return (time.thread_time_ns() - start) / BLOCKS


def fault_ns(mapped: bool) -> float:
    reader = TraceCounters(compile_thread([parse("perf:thread:page-faults", "user")]), mapped)
    with mmap.mmap(-1, PAGES * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        start = time.thread_time_ns()
        memory[:: mmap.PAGESIZE] = bytes(PAGES)
        spent = time.thread_time_ns() - start
    reader.close()
    return spent / PAGES


def rows(scratch: Path) -> Iterator[Row]:
    if not shutil.which("cc"):
        raise Unavailable("it needs a C compiler")
    peer = scratch / "group_reads"
    subprocess.run(["cc", "-O2", "-o", peer, Path(__file__).with_name("group_reads.c")], check=True)
    mapped, plain, floor = medians(
        lambda: block_ns(True),
        lambda: block_ns(False),
        lambda: float(subprocess.check_output([peer, str(BLOCKS)])),
        rounds=9,
    )
    work, peer_name = "Enter and leave `count`, three software counters", "two group reads from C"
    yield Row(work, peer_name, mapped, floor, "ns", 1.25)
    yield Row("The same, with mapped reads off", peer_name, plain, floor, "ns", 1.25)
    ring, counter = medians(lambda: fault_ns(True), lambda: fault_ns(False), rounds=21)
    yield Row("A page fault under mapped reads", "the same, with them off", ring, counter, "ns", None)
    yield start_up_row("`stat -e task-clock -- true`", ["stat", "-e", "task-clock", "--", "true"], 4, 3)
    yield start_up_row("`stat -- true`", ["stat", "--", "true"], 4, 3)
    yield start_up_row("`stat -M ipc -- true`", ["stat", "-M", "ipc", "--", "true"], 4)
