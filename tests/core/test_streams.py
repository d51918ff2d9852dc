"""Windows, files, rings and losses of one thread's stream."""

import os

import pytest
from core.driving import PAGE, events_in

import support


def check_counts(run, written, lost=0):
    tally = run.stop()
    assert (tally.written, tally.lost, run.lost()) == (written, lost, lost)
    run.check_packets()
    return tally


@pytest.mark.needs("babeltrace2")
def test_events_of_any_size_cross_windows(post, launch):
    run, driver = post(), launch()
    assert driver.emit(5000, 100) > 2500
    sizes = [*range(PAGE - 150, PAGE + 10), 300_000, 0]
    for size in sizes:
        driver.emit(1, size)
    check_counts(run, driver.emitted)
    assert [len(text) for text in run.values("text")] == [100] * 5000 + sizes
    # babeltrace2 is slow to print long strings, so it only counts.
    counts = support.run("babeltrace2", run.path, "-c", "sink.utils.counter", "-p", "step=+0")
    assert counts.stdout.split()[:2] == [str(driver.emitted), "Event"]


@pytest.mark.needs("babeltrace2")
def test_files_rotate_at_their_size(post, launch):
    run, driver = post(tracefile_size=2 * PAGE), launch()
    driver.emit(2000, PAGE // 100)
    check_counts(run, 2000)
    (files,) = run.streams()
    assert len(files) > 10
    assert max(path.stat().st_size for path in files) == 2 * PAGE
    assert run.values() == list(range(2000))
    assert len(support.babeltrace(run.path)) == 2000


def test_a_file_count_keeps_the_newest_events(post, launch):
    run, driver = post(tracefile_size=PAGE, tracefile_count=3), launch()
    driver.emit(2000, PAGE // 100)
    assert "the oldest events were written, then removed" in check_counts(run, 2000).notes[0]
    assert [len(files) for files in run.streams()] == [3]
    assert run.values() == list(range(run.values()[0], 2000))


def test_a_size_cap_keeps_the_oldest_events(post, launch):
    run, driver = post(max_size=3 * PAGE), launch()
    driver.emit(2000, PAGE // 100)
    kept = run.values()
    assert kept == list(range(len(kept)))
    assert "--max-size" in check_counts(run, len(kept), 2000 - len(kept)).notes[0]
    assert 2 * PAGE < run.streams()[0][0].stat().st_size <= 3 * PAGE


@pytest.mark.needs("babeltrace2")
def test_a_ring_holds_the_newest_events(post, launch, tmp_path):
    run, driver = post(overwrite=True, buffer_size=8 * PAGE), launch()
    driver.emit(5000, PAGE // 100)
    assert run.recorder.snapshot(str(tmp_path / "snapshot")) == ()
    kept = [event["n"] for event in events_in(tmp_path / "snapshot")]
    assert kept == list(range(kept[0], 5000))
    assert len(support.babeltrace(tmp_path / "snapshot")) == len(kept) > 300


def test_only_the_newest_rings_of_ended_programs_stay(post, launch):
    run, driver, pids = post(overwrite=True, buffer_size=2 * PAGE), launch("plain"), []
    for _ in range(40):
        with driver.child() as pid:
            driver.emit()
            pids.append(pid)
    assert {int(path.name.split("-")[1]) for path in run.path.glob("ust/*/.channel0-*")} == set(pids[-33:])


@pytest.mark.needs("babeltrace2")
@pytest.mark.parametrize("steps", ["L", "LE", "EL", "ELE", "ELELLEEL", "LLELE"])
@pytest.mark.parametrize("size", [0, PAGE - 200], ids=["small", "large"])
def test_each_loss_is_in_the_trace(post, launch, steps, size):
    run, driver = post(), launch("plain")
    for step in steps:
        if step == "L":
            driver("lose", 3)
        else:
            driver.emit(2, size)
    check_counts(run, driver.emitted, 3 * steps.count("L"))
    read = support.run("babeltrace2", run.path)
    assert len(read.stdout.splitlines()) == driver.emitted
    counts = [int(line.split()[3]) for line in read.stderr.splitlines() if "Tracer discarded" in line]
    assert sum(counts) == 3 * steps.count("L")


def test_writing_resumes_when_a_file_size_limit_is_lifted(post, launch):
    run, driver = post(), launch("plain")
    driver.emit()
    driver("limit_file_size", PAGE)
    driver.emit(10, PAGE)
    driver("limit_file_size", -1)
    driver.emit(1, PAGE)
    check_counts(run, 2, 10)
    assert run.values() == [0, 11]


def test_a_killed_program_leaves_all_its_events(post, launch):
    run, driver = post(), launch("plain")
    pid = int(driver("fork"))
    driver.emit(3000, 20)
    os.kill(pid, 9)
    assert driver.process.stdout.readline() == b"status 137\n"
    check_counts(run, 3000)
    assert run.values() == list(range(3000))
