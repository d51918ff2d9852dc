"""Threads that write at once, under ThreadSanitizer and under AddressSanitizer."""

import collections

import pytest
from core.driving import IS_PROOF, channel, contexts

from pmutrace.control.settings import Rule

pytestmark = [pytest.mark.proof, pytest.mark.parametrize("kind", ["thread", "address"])]

SCALE = 10 if IS_PROOF else 1


def by_writer(run):
    found = collections.defaultdict(list)
    for event in run.events():
        found[event["writer"]].append(event["n"])
    return found


def check_whole(run, counts):
    tally = run.stop()
    assert (tally.written, tally.lost) == (sum(counts.values()), 0)
    assert by_writer(run) == {writer: list(range(count)) for writer, count in counts.items()}
    run.check_packets()


@pytest.mark.parametrize(
    ("threads", "events", "rounds"), [(6, 4000, 1), (300, 20, 1), (4, 3, 25)], ids=["few", "many", "brief"]
)
def test_each_threads_events_are_all_there_in_order(post, launch, kind, threads, events, rounds):
    run = post(contexts=contexts("vtid", "procname", "perf:thread:page-faults"), tracefile_size=65536)
    driver, counts = launch(kind), {}
    for _ in range(rounds * SCALE):
        driver("spawn", threads, events, 0)
        counts |= driver.writers("join")
    assert driver("harm") == ""
    check_whole(run, counts)


def test_runs_that_come_and_go_and_forks_disturb_no_other_run(post, launch, kind):
    steady = post(contexts=contexts("vtid"))
    driver, counts = launch(kind), {}
    driver("spawn", 4, 100, 1)
    for _ in range(4 * SCALE):
        passing = post(contexts=contexts("perf:thread:task-clock"))
        counts |= driver.writers("forks", 2, 10)
        passing.change(*passing.run.channels, channel("ring", [Rule("*", filter="n & 1")], overwrite=True))
        counts |= driver.writers("forks", 1, 10)
        passing.change(passing.run.channels[0])
        tally, found = passing.stop(), by_writer(passing)
        assert tally.lost == 0
        assert sum(map(len, found.values())) >= 30
        assert all(seen == list(range(seen[0], seen[-1] + 1)) for seen in found.values())
    check_whole(steady, counts | driver.writers("join"))


def test_a_run_that_stops_under_threads_has_just_what_its_summary_says(post, launch, kind):
    driver = launch(kind)
    driver("spawn", 4, 100, 1)
    for _ in range(5 * SCALE):
        run = post()
        driver.emit(50)
        tally = run.stop()
        assert (len(run.events()), tally.lost) == (tally.written, 0)
    driver("join")


def test_threads_that_meet_a_size_cap_count_each_loss(post, launch, kind):
    run = post(max_size=65536)
    driver = launch(kind)
    driver("spawn", 8, 2000 * SCALE, 0)
    emitted = sum(driver.writers("join").values())
    tally = run.stop()
    assert (tally.written + tally.lost, len(run.events()), run.lost()) == (emitted, tally.written, tally.lost)
    assert sum(path.stat().st_size for files in run.streams() for path in files) <= 65536
    run.check_packets()
