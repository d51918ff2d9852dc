"""Counters as the contexts of trace events."""

import json
import os
import struct
import threading
import time

import pytest
from counted import PRELUDE, named, perf_descriptors, started, touch

from pmutrace import Error
from pmutrace._native.counters import TraceCounters, mapped_reads_allowed
from pmutrace.counting import contexts, host
from pmutrace.events.resolver import resolve
from pmutrace.system import syscalls

from support import python, run, unprivileged


@pytest.fixture(params=["1", "0"], ids=["mapped", "read"])
def either_way(request, monkeypatch):
    monkeypatch.setenv("PMUTRACE_MAPPED_READS", request.param)


def test_each_slot_holds_its_own_counter(either_way):
    reader = started("page-faults", "task-clock", "major-faults")
    before = reader.read()
    touch(500)
    faults, clock, major = (b - a for a, b in zip(before, reader.read(), strict=True))
    assert 500 <= faults <= 505 and clock > 50_000 and major == 0
    assert reader.status(0)[:2] == ("perf_event", True) and not reader.take_news()


def test_what_passes_in_a_pause_is_left_out(either_way):
    reader = TraceCounters(
        contexts.compile_thread(named("page-faults", "task-clock", "cs:u")), mapped_reads_allowed()
    )
    touch(100)
    assert reader.read() == (0, 0, 0)
    reader.resume()
    touch(100)
    reader.pause()
    at_pause = reader.read()
    touch(1000)
    time.sleep(0.001)
    assert reader.read() == at_pause
    reader.resume()
    touch(100)
    after = reader.read()
    assert 100 <= at_pause[0] <= 105 and 200 <= after[0] <= 210 and after[1] > at_pause[1]


@pytest.mark.parametrize("offset", [-(10**9), 10**15])
def test_the_recordings_clock_may_differ_from_that_of_the_process(offset):
    ours, shifted = started("task-clock"), started("task-clock", clock_offset=offset)
    values = [(ours.read()[0], shifted.read()[0], ours.read()[0]) for _ in range(20_000)]
    (early, first, late), (early_last, last, late_last) = values[0], values[-1]
    assert 0.99 * (early_last - late) <= last - first <= 1.01 * (late_last - early)
    assert shifted.system_reads < 10_000


@pytest.mark.parametrize(
    ("specs", "held"),
    [
        (["faults"], 0),
        (["faults", "cs"], 0),
        (["faults", "cs:u"], 0),
        (["cpu-clock", "faults", "task-clock"], 1),
    ],
)
def test_only_a_group_that_needs_read_holds_a_descriptor(specs, held):
    before = perf_descriptors()
    reader = started(*specs)
    assert None not in reader.read() and len(perf_descriptors() - before) == held
    reader.close()
    assert perf_descriptors() <= before


def test_another_thread_closes_the_counters_of_one_that_has_ended(either_way):
    before, readers = perf_descriptors(), []
    thread = threading.Thread(target=lambda: readers.append(started("faults", "task-clock")))
    thread.start()
    thread.join()
    assert perf_descriptors() - before
    readers[0].close()
    assert perf_descriptors() <= before


def test_a_recipe_is_checked_before_it_is_used():
    recipe = contexts.compile_thread(named("faults", "task-clock"))
    damaged = [recipe[:size] for size in range(len(recipe))] + [recipe + b"\0"]
    # The count of slots and of entries, and an entry's slot, way and size of attr.
    damaged += [recipe[:at] + b"\xff" * 4 + recipe[at + 4 :] for at in (0, 4, 8, 16, 28)]
    for bad in damaged:
        with pytest.raises(ValueError, match="not a valid recipe"):
            TraceCounters(bad, True)


def test_a_counter_that_could_only_read_zero_is_unread():
    reader = started("migrations:u", "faults")
    assert reader.read()[0] is None and reader.status(0)[0].startswith("not-counted: it happens only")
    assert reader.take_news() and not reader.take_news() and not reader.should_reopen()


def test_a_sum_with_a_part_missing_is_unread():
    faults, missing = resolve("faults"), resolve("software/config=99/")
    reader = TraceCounters(contexts.compile_events([faults + missing, faults + faults, faults]), True)
    reader.resume()
    touch(100)
    partial, double, single = reader.read()
    assert partial is None and reader.status(0)[0].startswith("unsupported: ")
    assert double == 2 * single >= 200


@pytest.mark.needs("root")
def test_a_recipe_that_root_compiled_works_after_the_process_drops_its_privilege(either_way):
    if host.sysctl("perf_event_paranoid") != 2:
        pytest.skip("kernel.perf_event_paranoid is not 2")
    script = """
        started("faults", "cs", "task-clock").close()
        os.setuid(65534)
        reader = started("faults", "cs", "task-clock")
        print(json.dumps([reader.status(slot) for slot in range(3)]))
    """
    faults, switches, clock = json.loads(run(*python(PRELUDE + script)).stdout)
    assert faults == ["perf_event", True, True] and clock == ["perf_event", True, False]
    assert switches[0] == ("switch records" if os.environ["PMUTRACE_MAPPED_READS"] == "1" else "getrusage")


def test_an_ordinary_user_gets_switches_from_another_source_and_no_migrations():
    if host.sysctl("perf_event_paranoid") != 2:
        pytest.skip("kernel.perf_event_paranoid is not 2")
    script = """
        from pmutrace.counting.contexts import check
        reader = started("context-switches", "page-faults", "migrations")
        counters = [reader.status(slot) for slot in range(3)]
        before = reader.read()
        for _ in range(50): time.sleep(0.001)
        try: check(*named("migrations"), "user")
        except Exception as error: refusal = str(error)
        print(json.dumps([before, reader.read(), counters, refusal]))
    """
    before, after, counters, refusal = json.loads(run(*unprivileged(), *python(PRELUDE + script)).stdout)
    assert 45 <= after[0] - before[0] < 150 and after[2] is None
    assert counters[:2] == [["switch records", True, False], ["perf_event", True, True]]
    assert counters[2][0].startswith("denied: ")
    assert "perf:migrations" in refusal and "perf_event_paranoid is 2" in refusal


def test_a_forked_child_reads_nothing_of_its_parent():
    script = """
        reader = started("page-faults", "task-clock", "cs")
        if os.fork() == 0:
            own = started("page-faults", "task-clock", "cs")
            stale = reader.read()
            del reader
            os._exit(stale != (None,) * 3 or None in own.read())
        assert os.wait()[1] == 0 and None not in reader.read()
    """
    run(*python(PRELUDE + script))


def test_a_descriptor_that_the_program_closed_and_reused_is_left_alone():
    script = """
        reader = started("task-clock")
        (number,) = perf_descriptors()
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        out, into = os.pipe()
        os.dup2(out, number)
        os.write(into, b"x" * 100)
        time.sleep(0.01)
        assert reader.read() == (None,) and "closed its descriptor" in reader.status(0)[0]
        assert reader.take_news() and reader.should_reopen()
        reader.close()
        assert len(os.read(number, 200)) == 100
    """
    run(*python(PRELUDE + script))


@pytest.mark.parametrize("hard", [4096, 64])
def test_counters_never_use_up_the_descriptors_of_the_program(hard):
    script = f"""
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, {hard}))
        readers = [started("task-clock", "cpu-clock", "faults") for _ in range(100)]
        files = [open(os.devnull) for _ in range(48)]
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (64, {hard})
        assert all(reader.read()[2] is not None for reader in readers)
        print(sum(None not in reader.read() for reader in readers), readers[-1].status(0)[0])
    """
    working, source = run(*python(PRELUDE + script)).stdout.split(maxsplit=1)
    assert (int(working), source[:10]) == ((100, "perf_event") if hard > 64 else (12, "denied: no"))


def test_no_counter_takes_the_place_of_a_standard_stream(either_way):
    script = """
        import pmutrace
        os.closerange(0, 3)
        reader = started("task-clock", "faults")
        with pmutrace.count("task-clock,faults,cpu-clock,minor-faults") as counts:
            touch(10)
        os._exit(min(perf_descriptors()) < 3 or None in reader.read() or counts["faults"].value < 10)
    """
    run(*python(PRELUDE + script))


@pytest.mark.needs("root")
def test_a_cpu_counter_is_running_on_each_cpu():
    fds, counter = contexts.open_cpu(*named("cpu-clock"), host.online_cpus())
    assert tuple(fds) == host.online_cpus() and counter.scope == "cpu"
    for fd in fds.values():
        assert struct.unpack("Q", os.read(fd, 8))[0] > 0
        os.close(fd)


@pytest.mark.needs("root")
def test_a_pinned_counter_that_reads_no_bytes_has_lost_the_pmu(monkeypatch):
    monkeypatch.setattr(syscalls, "read", lambda fd, size: b"")
    before = os.listdir("/proc/self/fd")
    with pytest.raises(Error, match=r"'perf:cpu-clock'.*lost the PMU"):
        contexts.check(*named("cpu-clock"), "kernel")
    assert os.listdir("/proc/self/fd") == before


@pytest.mark.parametrize(
    ("spec", "cause"),
    [("faults,cs", "names 2 events"), ("duration_time", "no counter"), ("software/config=99/", "software")],
)
def test_what_is_not_one_counter_is_refused(spec, cause):
    with pytest.raises(Error, match=cause):
        contexts.check(*named(spec), "user")
