import enum
import itertools
import pickle
import re
import sys

import pytest

import pmutrace

import support

FAULTS = "perf:thread:page-faults"


@pytest.mark.needs("babeltrace2")
@pytest.mark.parametrize("mapped", ["1", "0"])
def test_an_ordinary_user_sees_the_pages_touched_between_two_events(record, monkeypatch, mapped):
    monkeypatch.setenv("PMUTRACE_MAPPED_READS", mapped)
    source = """
        touch(1)
        for pages in (1, 100, 5000, 1):
            tick(pages)
            touch(pages)
    """
    trace = record(source, contexts=f"vtid {FAULTS} perf:thread:task-clock", prefix=support.unprivileged())
    lines = "\n".join(support.babeltrace(trace.path))
    faults = [int(count) for count in re.findall(r"perf_thread_page_faults = (\d+)", lines)]
    assert [b - a for a, b in itertools.pairwise(faults)] == pytest.approx([1, 100, 5000], abs=5)
    assert trace.values("perf_thread_page_faults") == faults
    clocks = trace.values("perf_thread_task_clock")
    assert clocks == sorted(set(clocks))


def test_the_tracers_own_faults_are_not_counted_even_after_writeback(record):
    source = """
        import glob
        def flush():
            for name in glob.glob("trace0/ust/*/*/channel0_0"):
                with open(name) as file:
                    os.fsync(file.fileno())
        def burst(count):
            for _ in range(count):
                tick(0)
        mark = pmutrace.tracepoint("test:mark")
        burst(20_000); flush(); mark()
        burst(300_000); mark()
        flush(); mark(); burst(5000); mark()
    """
    first, second, third, fourth = record(source, contexts=FAULTS).values(
        "perf_thread_page_faults", "test:mark"
    )
    assert second - first <= 5
    assert fourth - third <= 5


@pytest.mark.needs("babeltrace2")
def test_every_type_comes_back_by_position_or_keyword(record):
    trace = record("""
        every = pmutrace.tracepoint("test:every", name=str, struct=int, ratio=float, ok=bool, data=bytes)
        for _ in range(2):
            every("caf\\xe9", -2**63, 0.25, True, b"\\0\\xff")
        every(data=bytearray(b"x"), ok=[], ratio=3, struct=2**63 - 1, name=None)
        every("", 0, ok=1, data=memoryview(b""), ratio=-1e300)
        plain = pmutrace.tracepoint("test:plain", name=str, struct=int, ratio=float, ok=bool)
        for number in (0, 0, -7, 2**40):
            plain("text", number, 0.5, number < 0)
    """)
    names = ("name", "struct", "ratio", "ok")
    assert [
        (*(event[name] for name in names), bytes(event["data"])) for event in trace.events("test:every")
    ] == [
        *[("café", -(2**63), 0.25, True, b"\0\xff")] * 2,
        ("None", 2**63 - 1, 3.0, False, b"x"),
        ("", 0, -1e300, True, b""),
    ]
    assert [tuple(event[name] for name in names) for event in trace.events("test:plain")] == [
        ("text", number, 0.5, number < 0) for number in (0, 0, -7, 2**40)
    ]
    assert len(support.babeltrace(trace.path)) == trace.written == 8


@pytest.mark.needs("babeltrace2")
def test_awkward_strings_are_escaped_and_long_ones_cut_and_marked(record):
    trace = record(r"""
        say = pmutrace.tracepoint('test:"say\\', text=str)
        for text in ("", "a\0b", "\udc80!", "x" * 65536, "x" * 65537, "\u20ac" * 10**6, "\0" * 65536, "end"):
            say(text)
        pmutrace.tracepoint("test:data", data=bytes)(bytes(10**6))
    """)
    _, nul, surrogate, longest, *cut, end = trace.values("text", 'test:"say\\')
    assert (nul, surrogate, longest, end) == (r"a\x00b", r"\udc80!", "x" * 65536, "end")
    for text, letters in zip(cut, ("x", "€", r"\x00"), strict=True):
        assert text.endswith("...[truncated]")
        assert set(text.removesuffix("...[truncated]")) == set(letters)
        assert 65530 <= len(text.encode()) <= 65536
    assert bytes(trace.values("data", "test:data")[0]) == bytes(65522) + b"...[truncated]"
    assert len(support.babeltrace(trace.path)) == 9


@pytest.mark.needs("babeltrace2")
def test_values_that_do_not_fit_are_counted_as_lost_and_never_raise(record):
    trace = record("""
        class Unprintable:
            def __str__(self):
                raise ValueError("no")
        tick("one"); tick(1); tick(1.5); tick(2**64); tick(); tick(1, 2); tick(m=1); tick(2)
        pmutrace.tracepoint("test:say", text=str)(Unprintable())
        print("healthy")
    """)
    assert (trace.stdout, trace.written, trace.lost) == ("healthy\n", 2, 7)
    assert trace.values("n") == [1, 2]
    assert "'test:tick'" in trace.stderr and "ValueError: no" in trace.stderr
    warnings = support.run("babeltrace2", trace.path).stderr
    # No event follows the last loss, so the last packet has it too.
    assert re.findall(r"discarded (\d+) event", warnings) == ["1", "6"]


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("", {}, "name is text"),
        (None, {}, "name is text"),
        ("two words", {}, "without spaces"),
        ("a\0b", {}, "name is text"),
        ("x" * 256, {}, "limit is 255"),
        ("span:begin", {}, "pmutrace's own"),
        ("a:b", {"size": list}, "use int, float"),
        ("a:b", {"size": [int]}, "use int, float"),
        ("a:b", {"size": 3}, "use int, float"),
        ("a:b", {"size": enum.IntEnum}, "use int, float"),
        ("a:b", {"a; b": int}, "ASCII letters"),
        ("a:b", {"data": bytes, "_data_length": int}, "adds itself"),
        ("a:b", {f"f{n}": int for n in range(65)}, "limit is 64"),
    ],
)
def test_a_mistaken_declaration_raises_where_it_is_made(name, fields, cause):
    with pytest.raises(pmutrace.Error, match=cause):
        pmutrace.tracepoint(name, **fields)


def test_a_tracepoint_is_the_same_when_declared_again_or_unpickled():
    request = pmutrace.tracepoint("test:request", size=int)
    assert pmutrace.tracepoint("test:request", size=int) == request
    assert pickle.loads(pickle.dumps(request)) == request
    assert request("disabled, so not even looked at") is None


@pytest.mark.needs("babeltrace2")
def test_thousands_of_tracepoints_each_keep_their_name(record):
    trace = record("""
        for n, each in enumerate([pmutrace.tracepoint(f"test:e{n}", n=int) for n in range(2000)]):
            each(n)
    """)
    assert [(event.name, event["n"]) for event in trace.events()] == [(f"test:e{n}", n) for n in range(2000)]
    assert len(support.babeltrace(trace.path)) == 2000


def test_a_program_that_nobody_records_imports_little_and_writes_nothing(script, home):
    source = """
        tick(1)
        with pmutrace.span("idle"):
            imported = {*sys.modules} - before
        print(*imported & {"typing", "json", "logging", "re", "threading", "pmutrace.session"})
    """
    path = script(source)
    path.write_text("import sys; before = {*sys.modules}\n" + path.read_text())
    assert support.run(sys.executable, path).stdout == "\n"
    assert not list(home.iterdir())


def test_timestamps_are_the_monotonic_clock_in_a_burst_too(post, script):
    source = """
        from time import monotonic_ns
        for _ in range(200_000):
            tick(monotonic_ns())
    """
    run = post()
    support.run(sys.executable, script(source))
    run.stop()
    events = [(event["n"], event.timestamp - run.run.clock.offset) for event in pmutrace.open_trace(run.path)]
    assert len(events) == 200_000
    errors = [max(before - at, at - after) for (before, at), (after, _) in itertools.pairwise(events)]
    assert max(errors) < 200


@pytest.mark.parametrize("prefix", [[], support.unprivileged()], ids=["as started", "ordinary user"])
def test_counters_in_a_burst_see_each_fault_and_sleep(record, prefix):
    source = """
        import resource, time
        mark = pmutrace.tracepoint("test:mark", switches=int)
        def take():
            usage = resource.getrusage(resource.RUSAGE_THREAD)
            mark(usage.ru_nvcsw + usage.ru_nivcsw)
        touch(1); tick(0); take()
        for turn in range(300):
            tick(1); tick(2); touch(1); tick(3); time.sleep(0.0001); tick(4); tick(5)
        take()
    """
    names = ("page-faults", "context-switches", "task-clock")
    trace = record(source, contexts=" ".join(f"perf:thread:{name}" for name in names), prefix=prefix)
    faults, switches, clock = (
        trace.values(f"perf_thread_{name.replace('-', '_')}", "test:tick")[1:] for name in names
    )
    assert all(faults[n + 2] > faults[n + 1] for n in range(0, 1500, 5))
    assert faults[-1] - faults[0] == pytest.approx(300, abs=5)
    assert clock == sorted(clock)
    # The kernel's totals include the tracer's own work.
    first, last = trace.events("test:mark")
    assert 150 <= switches[-1] - switches[0] <= last["switches"] - first["switches"]
    assert 0 < clock[-1] - clock[0] < last.timestamp - first.timestamp
