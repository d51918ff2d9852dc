"""Make each system call of the core fail, at each place where it is made.

A "site" is a place in the source that makes a system call. Each scenario first runs without a fault, to find
the sites that it reaches. It then runs again for each of those sites, with that call failing. Some sites are
reached only after another one has failed, so both are made to fail together.
"""

import collections
import contextlib
import errno
import os
import re
import shutil
import time
from typing import NamedTuple

import pytest
from core.driving import CORE, IS_PROOF, Driver, Posted, channel, events_in
from core.scenarios import SCENARIOS

from pmutrace import open_trace
from pmutrace.control import board

import support

LONG_FAULT_CALLS = 6  # A fault lasts for one call, or for this many in a row.

ERRORS = {
    "chmod fchmod fchmodat": "EIO EPERM",
    "clock_gettime getresuid getrlimit getrusage gettid prctl setrlimit times": "EPERM",
    "close getdents64 pread64 ftruncate unlinkat": "EIO",
    "read": "EIO ECHILD",
    "fallocate": "ENOSPC EOPNOTSUPP",
    "fcntl": "EMFILE",
    "flock": "ENOLCK",
    "fstat getcwd ioctl mmap mremap munmap stat": "ENOMEM",
    "madvise": "EINVAL EFAULT",
    "mkdir mkdirat pwrite64 pwritev renameat": "ENOSPC",
    "nanosleep": "EINTR",
    "openat perf_event_open": "EMFILE ENFILE",
}
ERRORS_OF = {call: names.split() for calls, names in ERRORS.items() for call in calls.split()}

# Many steps of the core make these calls through one site, so they are made to fail in every scenario.
SHARED = {"openat", "pwrite64", "pwritev"}

UNREACHED = {
    ("counters/process.c", "munmap"): "two threads must race to make the page, or pthread_atfork must fail",
    ("counters/disabling.c", "nanosleep"): "a new pinned event must leave the lock of a ring as it is",
}

# Harm that the core cannot avoid when these calls fail. Linux frees a descriptor even if close fails, but an
# injected fault skips the call. Without fcntl, a descriptor keeps the low number that the kernel gave it.
EXCUSES = {"close": "leak", "fcntl": "leak", "setrlimit": "limit"}


class Site(NamedTuple):
    number: int
    file: str
    line: int
    call: str

    def __repr__(self):
        return f"{self.file}:{self.line} {self.call}"


class Fault(NamedTuple):
    site: Site
    first: int
    count: int
    error: str


def read_sites(command):
    with contextlib.closing(Driver(command)) as driver:
        rows = [row.split(" ", 2) for row in driver("sites").split("\t")]
    known = re.compile(r"(?:\b|SYS_)(" + "|".join(ERRORS_OF) + r")\b")
    return [
        Site(number, os.path.relpath(file, CORE), int(line), known.search(text)[1])
        for number, (file, line, text) in enumerate(rows)
    ]


def came_late(notes):
    return any("joined late" in note or "could not join" in note for note in notes)


def check_ring(driver, run):
    snapshot = run.path / "snapshot"
    notes = run.recorder.snapshot(str(snapshot))
    run.stop()
    # The first events are in rings that may have been evicted.
    wanted = set(range(driver.emitted - (1 if came_late(notes) else 10), driver.emitted)) - driver.disturbed
    assert wanted <= {event["n"] for event in events_in(snapshot)}, notes


def check_trace(driver, run, began):
    tally, events = run.stop(), run.events()
    found = [event["n"] for event in events]
    assert found == sorted(set(found))
    assert (len(found), open_trace(run.path).lost_events) == (tally.written, tally.lost)
    assert found[-1] == driver.emitted - 1
    # The time namespace is 1000 s ahead.
    assert all(abs(event.timestamp - began) < 500 * 10**9 for event in events)
    run.check_packets()
    if came_late(tally.notes):
        assert tally.written + tally.lost <= driver.emitted
    else:
        assert tally.written + tally.lost == driver.emitted, tally
        assert set(range(driver.emitted)) - set(found) <= driver.disturbed
        assert tally.notes or not tally.lost


def run_case(command, path, name, faults):
    """Returns how often each site was reached, and how often it failed."""
    scenario, began = SCENARIOS[name], time.time_ns()
    run = Posted(path, [channel(**scenario.settings)])
    parent, relative = os.path.split(os.environ["PMUTRACE_HOME"])
    driver = Driver([*scenario.prefix, *command], cwd=parent, env={"PMUTRACE_HOME": relative})
    with contextlib.closing(run.recorder), contextlib.closing(driver):
        for site, first, count, error in faults:
            driver("fail", site.number, first, count, getattr(errno, error))
            driver.excused.add(EXCUSES.get(site.call))
        scenario.act(driver, run)
        driver.check_harm()
        driver("pause_faults", 1)
        driver("end_tick")
        driver.emit()
        driver("pause_faults", 0)
        if scenario.settings.get("overwrite"):
            check_ring(driver, run)
        else:
            check_trace(driver, run, began)
        driver.emit()  # This makes the driver leave the run.
        driver.check_harm()
        numbers = driver.numbers("calls")
    if IS_PROOF and not scenario.settings.get("overwrite"):
        assert len(support.run("babeltrace2", path).stdout.splitlines()) == len(run.events())
    shutil.rmtree(path)
    return numbers[::2], numbers[1::2]


def faults_for(site, calls):
    firsts = range(0, calls, 1 + calls // 12) if IS_PROOF else [calls // 2]
    for error in ERRORS_OF[site.call]:
        for first in firsts:
            yield Fault(site, first, 1, error)
            yield Fault(site, first if IS_PROOF else 0, LONG_FAULT_CALLS, error)


@pytest.mark.proof
@pytest.mark.needs("root", "unshare", "babeltrace2")
@pytest.mark.parametrize("kind", ["plain", "address"] if IS_PROOF else ["plain"])
def test_no_failed_system_call_harms_the_program_or_hides_a_loss(built, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(board, "wait_until_seen", lambda place: None)
    sites, planned, failed, problems = read_sites(built(kind)), set(), set(), []
    cases = collections.deque((name, ()) for name in SCENARIOS)
    while cases:
        name, faults = cases.popleft()
        try:
            calls, failures = run_case(built(kind), tmp_path / f"run{len(problems)}", name, faults)
        except Exception as error:
            problems.append(f"{name} {[tuple(fault) for fault in faults]}: {error!r:.600}")
            continue
        failed |= {site for site in sites if failures[site.number]}
        for site in sites:
            if calls[site.number] and (
                site not in planned
                or (not faults and (IS_PROOF or (site.call in SHARED and name != "rings")))
            ):
                planned.add(site)
                cases.extend((name, (*faults, fault)) for fault in faults_for(site, calls[site.number]))
    assert not problems, "\n".join(problems)
    assert sorted((site.file, site.call) for site in set(sites) - failed) == sorted(UNREACHED)
