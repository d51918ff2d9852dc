"""`count`, `stat` and `doctor` on a hardware PMU, against a loop of known length."""

import json
import os
import platform
import re
import struct
import threading
from pathlib import Path

import pytest

from pmutrace import count, resolve
from pmutrace.events.attr import pack
from pmutrace.system import syscalls

from support import PMUTRACE, pmutrace, run, unprivileged

LENGTH = 100_000_000


def spellings(pmu):
    return ["instructions:u", f"r{pmu.instructions:02x}:u", f"{pmu.name}/r{pmu.instructions:x}/u"]


def stat(*arguments, prefix=()):
    lines = run(*prefix, *PMUTRACE, "stat", "-j", *arguments).stderr.splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def more_than_fit(pmu):
    """Twelve events are more than the guest's seven counters. A real PMU may have up to 32."""
    return [f"r{pmu.instructions:02x}:u"] * (12 if pmu.emulated else 36)


def scaled(pmu, instructions):
    """A real CPU changes speed, and is shared, so it does not run the loop at one rate."""
    return pytest.approx(instructions, rel=0.01 if pmu.emulated else 0.25)


def test_count_gives_the_loops_length_in_every_spelling(pmu, loop):
    function = loop.function
    with count(",".join([*spellings(pmu), "cycles:u"])) as counts:
        function(LENGTH)
    *instructions, cycles = (reading.value for reading in counts.values())
    assert instructions == pmu.about([LENGTH] * 3)
    assert pmu.fits(cycles, LENGTH)
    if pmu.emulated:
        assert {reading.status for reading in counts.values()} == {"counted"}
        assert all(0 < value - LENGTH < 20_000 for value in instructions), instructions


def test_stat_gives_the_loops_length_in_every_spelling_with_none_of_its_own_work(pmu, loop):
    rows = stat("-e", ",".join([*spellings(pmu), "cycles:u"]), "--", loop.program, LENGTH)
    *instructions, cycles = (row["value"] for row in rows)
    assert instructions == pmu.about([LENGTH] * 3)
    assert pmu.fits(cycles, LENGTH)
    if pmu.emulated:
        assert len(set(instructions)) == 1
        assert 0 < instructions[0] - LENGTH < 20_000
        assert cycles == 2 * instructions[0]
        assert float(rows[0]["metric-value"]) == pytest.approx(0.5)


def test_an_ordinary_users_stat_counts_user_mode_and_says_so(pmu, loop):
    (row,) = stat("-e", "instructions", "--", loop.program, LENGTH, prefix=unprivileged())
    assert row["value"] == pmu.about(LENGTH)
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) >= 2:
        assert "user mode" in row["note"]


def test_more_events_than_counters_multiplex_and_scale(pmu, loop):
    events, length, function = more_than_fit(pmu), LENGTH * (4 if pmu.emulated else 40), loop.function
    with count(",".join(events)) as counts:
        function(length)
    assert [reading.value for reading in counts.values()] == scaled(pmu, [length] * len(events))
    for reading in counts.values():
        assert reading.status == "estimated"
        assert reading.raw < 0.95 * length

    rows = stat("-e", ",".join(events), "--", loop.program, length)
    assert [row["value"] for row in rows] == scaled(pmu, [length] * len(events))
    assert {row["status"] for row in rows} == {"estimated"}
    assert all(float(row["pcnt-running"]) < 95 for row in rows)


def test_a_group_too_large_for_the_pmu_gives_no_wrong_number(pmu, loop):
    rows = stat("-e", "{" + ",".join(more_than_fit(pmu)) + "}", "--", loop.program, LENGTH)
    uncounted = [row for row in rows if row["value"] is None]
    assert uncounted
    assert all("split the group" in row["note"] for row in uncounted)
    assert all(row["value"] == pmu.about(LENGTH) for row in rows if row not in uncounted)


def test_inherit_takes_in_threads_and_children(pmu, loop):
    function = loop.function
    with count("instructions:u", inherit=True) as family, count("instructions:u") as alone:
        function(LENGTH)
        thread = threading.Thread(target=function, args=(LENGTH,))
        thread.start()
        thread.join()
        os.waitpid(os.posix_spawn(loop.program, ["loop", str(LENGTH)], {}), 0)
    assert alone["instructions:u"].value == pmu.about(LENGTH)
    assert family["instructions:u"].value == pmu.about(3 * LENGTH)


def reads_so_far():
    return int(re.search(r"syscr: (\d+)", Path("/proc/thread-self/io").read_text())[1])


def direct_reads_allowed(pmu):
    if pmu.emulated:
        return True
    if platform.machine() == "aarch64":
        switch = Path("/proc/sys/kernel/perf_user_access")
        one_kind = len(list(Path("/sys/bus/event_source/devices").glob("armv[89]*"))) == 1
        return one_kind and switch.exists() and switch.read_text().strip() == "1"
    switch = Path("/sys/bus/event_source/devices/cpu/rdpmc")
    return os.access(switch, os.R_OK) and switch.read_text().strip() != "0"


@pytest.mark.parametrize("spec", ["instructions:u", "cycles:u"])
def test_direct_reads_make_no_system_call_and_agree_with_read(pmu, loop, spec):
    if not direct_reads_allowed(pmu):
        pytest.skip("this kernel does not allow direct reads")
    function, counts = loop.function, count(spec)
    with counts:
        pass
    before = reads_so_far()
    for _ in range(200):
        with counts:
            pass
    assert reads_so_far() - before < 100

    event = next(event for event in resolve(spec))
    with open(syscalls.perf_event_open(pack(event), 0, -1), "rb", buffering=0) as plain:
        # The last one takes a 32-bit counter of cycles past its sign bit and around.
        for length in (LENGTH // 10, LENGTH, 22 * LENGTH if spec == "cycles:u" else LENGTH):
            start = plain.read(8)
            with counts:
                function(length)
            end = plain.read(8)
            by_read = struct.unpack("Q", end)[0] - struct.unpack("Q", start)[0]
            slack = 20_000 if pmu.emulated else by_read // 20
            assert counts[spec].status == "counted"
            assert 0 <= by_read - counts[spec].value < slack


def test_a_forked_child_counts_its_own_instructions(pmu, loop):
    function, counts = loop.function, count("instructions:u")
    with counts:
        function(LENGTH)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            with counts:
                function(LENGTH // 2)
            status = int(counts["instructions:u"].value != pmu.about(LENGTH // 2))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert counts["instructions:u"].value == pmu.about(LENGTH)


@pytest.mark.needs("root")
def test_stat_counts_a_whole_cpu(pmu, loop):
    (row,) = stat("-C", pmu.cpu, "-e", "instructions:u", "--", loop.program, LENGTH)
    assert row["value"] >= LENGTH
    if pmu.emulated:
        assert row["value"] == pmu.about(LENGTH)


def test_an_event_that_the_pmu_lacks_is_absent_with_a_reason(pmu, loop):
    # QEMU has no caches. No hardware event is sure to be lacking on every real CPU.
    lacking = "L1-icache-load-misses:u" if pmu.emulated else "software/config=999/u"
    absent, present = stat("-e", f"{lacking},instructions:u", "--", loop.program, LENGTH)
    assert (absent["value"], absent["status"]) == (None, "unsupported")
    assert "no hardware PMU" not in absent["note"]
    assert present["value"] == pmu.about(LENGTH)


def test_a_pinned_counter_that_loses_the_pmu_says_so(pmu, loop):
    events = [f"{event}D" for event in more_than_fit(pmu)]
    with count(",".join(events)) as counts:
        loop.function(LENGTH)
    lost = [reading for reading in counts.values() if reading.value is None]
    assert 0 < len(lost) < len(events)
    assert all("lost the PMU" in reading.note for reading in lost)
    assert all(reading.value >= LENGTH for reading in counts.values() if reading.value is not None)


def test_doctor_finds_the_pmu(pmu):
    checks = json.loads(pmutrace("doctor", "--json").stdout)["checks"]
    statuses = {check["name"]: check["status"] for check in checks}
    assert statuses["hardware PMU"] == "ok"
    if direct_reads_allowed(pmu):
        assert statuses["direct reads"] == "ok"
