"""Reading a trace with three counters on each event, beside babeltrace2."""

from __future__ import annotations

import functools
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness import PMUTRACE, Row, Unavailable, medians, wall_time

COUNTERS = ["perf:thread:page-faults", "perf:thread:task-clock", "perf:thread:context-switches"]
SYSTEM_PYTHON = "/usr/bin/python3"
BABELTRACE_2_1 = "babeltrace2.1"
BT2_EVENTS = 200_000  # bt2 has the same rate over the whole trace, but would take minutes.
# A virtual machine can give its free memory back to its host, and is then slow to get it again. Linux gives
# memory back about two seconds after it was freed. After this long, the memory is surely cold.
COOLING_SECONDS = 5
# That can also happen between two runs that follow each other, so the median needs more rounds.
WARM_ROUNDS = 7

EMIT = """
import sys, pmutrace
request = pmutrace.tracepoint("web:request", route=str, size=int)
routes = ["/", "/home", "/search", "/api/v1/orders"]
for n in range(int(sys.argv[1])):
    request(routes[n & 3], n)
"""

# Each program prints its events per second, timed from when it opens the trace. Imports are not timed.
TO_ARROW = """
import sys, time, pyarrow
import pmutrace.trace.ctf2.layout
from pmutrace import open_trace
start = time.perf_counter()
table = open_trace(sys.argv[1]).to_arrow("web:request")
print(table.num_rows / (time.perf_counter() - start))
"""
ITERATE = """
import sys, time
import pmutrace.trace.ctf2.layout
from pmutrace import open_trace
start = time.perf_counter()
for count, event in enumerate(open_trace(sys.argv[1]), 1):
    event["route"], event["size"], event["perf_thread_page_faults"]
print(count / (time.perf_counter() - start))
"""
BT2 = f"""
import itertools, sys, time, bt2
start = time.perf_counter()
messages = bt2.TraceCollectionMessageIterator(sys.argv[1])
events = (message.event for message in messages if type(message) is bt2._EventMessageConst)
for count, event in enumerate(itertools.islice(events, {BT2_EVENTS}), 1):
    event["route"], event["size"], event["perf_thread_page_faults"]
print(count / (time.perf_counter() - start))
"""
# Prints the seconds that one thread takes to get some bytes of memory, in huge pages as `to_arrow` does.
GET_MEMORY = """
import mmap, sys, time
size = int(sys.argv[1])
start = time.perf_counter()
memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_HUGEPAGE)
for offset in range(0, size, mmap.PAGESIZE):
    memory[offset] = 1
print(time.perf_counter() - start)
"""
TABLE_SIZE = "import sys, pmutrace; print(pmutrace.open_trace(sys.argv[1]).to_arrow('web:request').nbytes)"


def record(folder: Path, events: int) -> None:
    contexts = [word for context in ["vtid", *COUNTERS] for word in ("-t", context)]
    wall_time([PMUTRACE, "record", "-o", folder, *contexts, "--", sys.executable, "-c", EMIT, str(events)])


def printed_number(python: str, source: str, argument: Path | str) -> float:
    return float(subprocess.check_output([python, "-c", source, argument]))


def warm(source: str, argument: Path | str) -> float:
    """Run a program twice, so that the second run gets the memory that the first has just freed."""
    printed_number(sys.executable, source, argument)
    return printed_number(sys.executable, source, argument)


def cold(source: str, argument: Path | str) -> float:
    time.sleep(COOLING_SECONDS)
    return printed_number(sys.executable, source, argument)


def rows_for(trace: Path, events: int, rounds: int) -> Iterator[Row]:
    size = f"{events // 10**6}M events"
    arrow_bounds = (20, None) if events >= 10**7 else (10, 20)
    measures = {
        (f"`to_arrow`, {size}, warm memory", "babeltrace2's dummy sink", *arrow_bounds): (
            lambda: warm(TO_ARROW, trace),
            lambda: events / wall_time(["babeltrace2", trace, "--output-format=dummy"]),
        ),
        (f"Iterating and taking three fields, {size}", "python3-bt2", 30, None): (
            lambda: printed_number(sys.executable, ITERATE, trace),
            lambda: printed_number(SYSTEM_PYTHON, BT2, trace),
        ),
        (f"`view`, {size}", "babeltrace2's text", 1, None): (
            lambda: events / wall_time([PMUTRACE, "view", trace]),
            lambda: events / wall_time(["babeltrace2", trace]),
        ),
    }
    for (work, peer_name, target, aim), pair in measures.items():
        ours, peer = medians(*pair, rounds=WARM_ROUNDS if "warm" in work else rounds)
        yield Row(work, peer_name, ours, peer, "events/s", target, aim, higher_is_better=True)


def cold_row(trace: Path, events: int) -> Row:
    table_size = int(printed_number(sys.executable, TABLE_SIZE, trace))
    ours, bare = medians(
        lambda: events / cold(TO_ARROW, trace), lambda: cold(GET_MEMORY, str(table_size)), rounds=3
    )
    work = f"`to_arrow`, {events // 10**6}M events, cold memory"
    return Row(work, f"only getting the table's {table_size / 1e6:.0f} MB", ours, bare, "s", None)


def ctf_2_rows(trace: Path, scratch: Path) -> Iterator[Row]:
    """Babeltrace 2.1 writes the same events in both versions."""
    for version in "12":
        parameters = f'path="{scratch / version}",ctf-version="{version}"'
        # Babeltrace writes CTF 1.8 only with the first version of its message protocol.
        protocol = f"--allowed-mip-versions={int(version) - 1}"
        wall_time([BABELTRACE_2_1, protocol, trace, "-c", "sink.ctf.fs", "-p", parameters])
    for work, source in (("`to_arrow`", TO_ARROW), ("Iterating", ITERATE)):
        rates = [
            functools.partial(printed_number, sys.executable, source, scratch / version) for version in "21"
        ]
        ours, peer = medians(*rates, rounds=7)
        yield Row(f"{work}, CTF 2", "the same events as CTF 1.8", 1e9 / ours, 1e9 / peer, "ns", 1.1)


def rows(scratch: Path) -> Iterator[Row]:
    if not shutil.which("babeltrace2") or not Path("/usr/lib/python3/dist-packages/bt2").exists():
        raise Unavailable("it needs Debian's babeltrace2 and python3-bt2")
    for events, rounds in ((10**6, 5), (10**7, 3)):
        record(scratch / "trace", events)
        yield from rows_for(scratch / "trace", events, rounds)
        yield cold_row(scratch / "trace", events)
        shutil.rmtree(scratch / "trace")
    if not shutil.which(BABELTRACE_2_1):
        raise Unavailable("CTF 2 needs the Babeltrace 2.1 that .ci/babeltrace-2.1 installs")
    record(scratch / "trace", 10**6)
    yield from ctf_2_rows(scratch / "trace", scratch)
