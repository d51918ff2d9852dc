"""Subinterpreters and free-threaded threads give exact traces."""

import collections
import sys
import sysconfig
import textwrap

import pytest
from user.accounts import COUNTERS, EVERYTHING, assert_accounted_for

import support

pytestmark = pytest.mark.needs("babeltrace2")
FAULTS = "perf_thread_page_faults"
free_threaded = pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded build"
)
own_gil = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs Python 3.12")
KINDS = pytest.mark.parametrize("kind", ["legacy", pytest.param("isolated", marks=own_gil)])

# `in_interpreter` runs source in a new interpreter, after this file's own first lines, and then ends it.
INTERPRETERS = """
FIRST_LINES = open(__file__).read().partition("FIRST_LINES")[0]
def in_interpreter(kind, source, first_lines=FIRST_LINES):
    if sys.version_info >= (3, 13):
        import _interpreters as interpreters
        interpreter = interpreters.create(kind)
    else:
        import _xxsubinterpreters as interpreters
        interpreter = interpreters.create(isolated=kind == "isolated")
    failure = interpreters.run_string(interpreter, first_lines + source)
    interpreters.destroy(interpreter)
    assert failure is None, failure
"""


def program(source):
    return INTERPRETERS + textwrap.dedent(source)


def assert_charged(row, calls, faults):
    assert row["calls"] == calls
    assert row["total"][FAULTS] == pytest.approx(faults, rel=0.05)


@KINDS
def test_spans_work_after_a_subinterpreter_has_used_them_and_ended(record, script, kind):
    source = f"""
        with pmutrace.span("before"):
            pass
        for _ in range(2):
            in_interpreter({kind!r}, "with pmutrace.span('inside', size=1): tick(1); touch(500)")
        with pmutrace.span("after", text="new"):
            pmutrace.tracepoint("test:new", n=int)(2)
        print("healthy")
    """
    assert support.run(sys.executable, script(program(source))).stdout == "healthy\n"
    trace = record(program(source), contexts=COUNTERS + " thread_name task_name")
    assert trace.values("span_name", "span:end") == ["before", "inside", "inside", "after"]
    assert len(set(trace.values("span_id", "span:end"))) == 4
    assert_accounted_for(trace, 11)
    assert_charged(trace.report()["inside"], 2, 1000)


@KINDS
def test_calls_logs_and_collections_are_recorded_in_and_after_a_subinterpreter(record, kind):
    inside = "import logging\ndef inner(): logging.warning('inside')\ninner(); inner()"
    source = f"""
        import gc, logging
        def outer():
            touch(500)
        outer()
        in_interpreter({kind!r}, {inside!r}, first_lines="")
        outer()
        logging.warning("after")
        tick(0)
        gc.collect(1)
    """
    trace = record(program(source), *EVERYTHING, "--include", "__main__", contexts=COUNTERS)
    rows = trace.report()
    assert_charged(rows["__main__.outer"], 2, 1000)
    assert rows["__main__.inner"]["calls"] == 2
    assert trace.values("msg", "lttng_python:event") == ["inside", "inside", "after"]
    events = trace.events("test:tick", "python:gc_end")
    after = events[[event.name for event in events].index("test:tick") + 1 :]
    assert 1 in [event["generation"] for event in after]
    assert trace.lost == 0


WORK = """
def leaf(n):
    tick(n)
def work(number):
    own = pmutrace.tracepoint(f"test:own{number}", n=int)
    for turn in range(20):
        with pmutrace.span("turn", number=number):
            touch(100)
            for n in range(turn * 100, turn * 100 + 100):
                leaf(n)
        own(turn)
"""


def assert_four_workers_are_exact(trace):
    numbers = collections.defaultdict(list)
    for event in trace.events("test:tick"):
        numbers[event["vtid"]].append(event["n"])
    assert list(numbers.values()) == [list(range(2000))] * 4
    for number in range(4):
        assert trace.values("n", f"test:own{number}") == list(range(20))
    assert len(set(trace.values("span_id", "span:end"))) == 80
    assert trace.lost == 0
    assert_accounted_for(trace)
    assert_charged(trace.report()["turn"], 80, 8000)


@KINDS
def test_subinterpreters_in_four_threads_give_an_exact_trace(record, kind):
    source = f"""
        import threading
        threads = [
            threading.Thread(target=in_interpreter, args=[{kind!r}, {WORK!r} + f"work({{number}})"])
            for number in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """
    assert_four_workers_are_exact(record(program(source), contexts=COUNTERS))


@pytest.mark.parametrize("flags", [[], pytest.param(["-X", "gil=0"], marks=free_threaded)], ids=str)
@pytest.mark.parametrize("options", [(), (*EVERYTHING, "--include", "__main__")], ids=["spans", "calls"])
def test_four_threads_give_an_exact_trace(record, script, flags, options):
    source = """
        import threading
        sys.setswitchinterval(1e-5)
        together = threading.Barrier(4)
        def start(number):
            together.wait()
            work(number)
        threads = [threading.Thread(target=start, args=[number]) for number in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """
    command = [sys.executable, *flags, script(WORK + textwrap.dedent(source))]
    trace = record(None, *options, command=command, contexts=COUNTERS)
    assert_four_workers_are_exact(trace)
    if options:
        rows = trace.report()
        assert rows["__main__.leaf"]["calls"] == 8000
        assert_charged(rows["__main__.touch"], 80, 8000)


def test_one_span_object_and_one_decorator_serve_many_threads_at_once(record):
    source = """
        import threading
        sys.setswitchinterval(1e-5)
        shared = pmutrace.span("shared")
        @pmutrace.span("decorated")
        def decorated():
            with shared:
                pass
        def work():
            for _ in range(500):
                decorated()
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """
    trace = record(source)
    stacks = collections.defaultdict(list)
    for event in trace.events():
        if event.name == "span:begin":
            stacks[event["vtid"]].append(event["span_id"])
        elif event.name == "span:end":
            assert stacks[event["vtid"]].pop() == event["span_id"]
    assert (trace.written - trace.thread_contexts(), trace.lost, any(stacks.values())) == (8000, 0, False)


@free_threaded
def test_the_gil_stays_off(record, script):
    source = """
        import logging
        logging.warning("said")
        with pmutrace.span("block"), pmutrace.count("page-faults"):
            tick(0)
        print(sys._is_gil_enabled())
    """
    assert support.run(sys.executable, script(source)).stdout == "False\n"
    trace = record(source, *EVERYTHING, "--include", "__main__", contexts=COUNTERS)
    assert (trace.stdout, trace.values("msg", "lttng_python:event")) == ("False\n", ["said"])
    assert "GIL" not in trace.stderr
