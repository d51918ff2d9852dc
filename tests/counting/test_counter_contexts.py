"""Counters as the contexts of trace events."""

import json
import mmap
import os
import struct

import pytest

from pmutrace import Error
from pmutrace.control.settings import Context
from pmutrace.counting import contexts, host
from pmutrace.system import syscalls

from support import python, run, unprivileged

PRELUDE = """
        import json, mmap, os, time
        from pmutrace.control.settings import Context
        from pmutrace.counting.contexts import check, open_thread
        def named(*specs): return [Context("perf:thread:" + s, "counter", s, s) for s in specs]
"""


def named(*specs):
    return [Context(f"perf:{spec}", "counter", spec, spec) for spec in specs]


def fresh_pages(count):
    memory = mmap.mmap(-1, count * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def touch(memory):
    for offset in range(0, len(memory), mmap.PAGESIZE):
        memory[offset] = 1


def test_each_slot_holds_its_own_counter():
    reader, counters = contexts.open_thread(named("page-faults", "task-clock", "major-faults"))
    memory = fresh_pages(500)
    before = reader.read()
    touch(memory)
    faults, clock, major = (b - a for a, b in zip(before, reader.read(), strict=True))
    assert 500 <= faults <= 505 and clock > 50_000 and major == 0
    assert [(c.spec, c.scope) for c in counters][:2] == [("page-faults", "thread"), ("task-clock", "thread")]


def test_an_ordinary_user_gets_switches_from_another_source_and_no_migrations():
    if host.sysctl("perf_event_paranoid") != 2:
        pytest.skip("kernel.perf_event_paranoid is not 2")
    script = """
        reader, counters = open_thread(named("context-switches", "page-faults", "migrations"))
        before = reader.read()
        for _ in range(50): time.sleep(0.001)
        try: check(*named("migrations"), "user")
        except Exception as error: refusal = str(error)
        print(json.dumps([before, reader.read(), counters, refusal]))
    """
    before, after, counters, refusal = json.loads(run(*unprivileged(), *python(PRELUDE + script)).stdout)
    assert 45 <= after[0] - before[0] < 150 and after[2] is None
    assert counters[0][3:] == ["switch records", False] and counters[1][3:] == ["perf_event", True]
    assert counters[2][3].startswith("denied: ")
    assert "perf:thread:migrations" in refusal and "perf_event_paranoid is 2" in refusal


def test_a_forked_child_reads_nothing_of_its_parent():
    script = """
        reader, _ = open_thread(named("page-faults", "task-clock", "cs"))
        if os.fork() == 0:
            own, _ = open_thread(named("page-faults", "task-clock", "cs"))
            stale = reader.read()
            del reader
            os._exit(stale != (None,) * 3 or None in own.read())
        assert os.wait()[1] == 0 and None not in reader.read()
    """
    run(*python(PRELUDE + script))


def test_a_descriptor_that_the_program_closed_and_reused_is_left_alone():
    script = """
        reader, _ = open_thread(named("task-clock"))
        os.closerange(3, 100)
        out, into = os.pipe()
        os.write(into, b"x" * 100)
        time.sleep(0.01)
        assert reader.read() == (None,)
        reader.close()
        assert len(os.read(out, 200)) == 100
    """
    run(*python(PRELUDE + script))


@pytest.mark.parametrize("hard", [4096, 64])
def test_counters_never_use_up_the_descriptors_of_the_program(hard):
    script = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, {hard}))
        readers = [open_thread(named("task-clock", "cpu-clock"))[0] for _ in range(100)]
        files = [open(os.devnull) for _ in range(12)]
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (64, {hard})
        print(sum(None not in reader.read() for reader in readers))
    """
    working = int(run(*python(PRELUDE + script)).stdout)
    assert working == 100 if hard > 64 else 15 < working < 30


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
