"""A program behaves under the tracer as it does without, whatever it does to its interpreter."""

import json
import os
import sys
import textwrap

import pytest
from user.accounts import COUNTERS, EVERYTHING, IN_CHILD, assert_accounted_for

import pmutrace

import support

pytestmark = pytest.mark.needs("babeltrace2")
CONTEXTS = COUNTERS + " procname thread_name task_name"
SOURCES = pytest.mark.parametrize("options", [("--logging", "--gc"), EVERYTHING], ids=["events", "calls"])

# Each function makes one kind of event. Collections are off, so that the only ones are those asked for.
KINDS = """
import gc, logging
gc.disable()
logger = logging.getLogger("app")
logger.addHandler(logging.NullHandler())
def tracepoint():
    tick(1)
def span():
    with pmutrace.span("block", size=1):
        pass
@pmutrace.span("decorated")
def decorator():
    pass
def log():
    logger.warning("said %d", 1)
def collection():
    gc.collect(1)
KINDS = [tracepoint, span, decorator, log, collection]
"""
# In place of the usual first lines, so that a program runs with nothing of pmutrace in it.
WITHOUT_PMUTRACE = """\
import mmap, os, sys
class pmutrace:
    class span:
        def __init__(self, name, **fields): pass
        def __enter__(self): pass
        def __exit__(self, *_): pass
        def __call__(self, function): return function
def tick(n): pass
"""


def program(*parts):
    return "".join(map(textwrap.dedent, parts))


def untraced(script, source, *prefix):
    return support.run(*prefix, sys.executable, script(source, prelude=WITHOUT_PMUTRACE)).stdout


def assert_each_kind_is_there(trace, times):
    found = {
        "tracepoint": len(trace.events("test:tick")),
        "span": trace.values("span_name", "span:end").count("block"),
        "decorator": trace.values("span_name", "span:end").count("decorated"),
        "log": trace.values("msg", "lttng_python:event").count("said 1"),
        "collection": min(times, trace.values("generation", "python:gc_end").count(1)),
    }
    assert (found, trace.lost) == (dict.fromkeys(found, times), 0), trace.stderr


@SOURCES
def test_mocks_of_standard_functions_see_only_the_programs_own_calls(record, script, options):
    source = """
        import builtins, fcntl, importlib, io, json, resource, signal, struct, threading, time, traceback
        modules = [os, os.path, time, importlib, io, json, mmap, fcntl, resource, signal, struct, traceback]
        targets = [(module, name) for module in modules for name in dir(module) if not name.startswith("_")]
        targets += [(builtins, name) for name in "open __import__ len isinstance getattr sorted min".split()]
        targets += [(threading, "current_thread"), (threading, "get_native_id"), (sys, "_getframe")]
        targets = [(module, name, getattr(module, name)) for module, name in targets]
        targets = [each for each in targets if callable(each[2]) and not isinstance(each[2], type)]
        def mocked(kind):
            calls = []
            def mock(name, real):
                def call(*arguments, **keywords):
                    calls.append(name)
                    return real(*arguments, **keywords)
                return call
            for module, name, real in targets:
                setattr(module, name, mock(name, real))
            kind()
            kind()
            for module, name, real in targets:
                setattr(module, name, real)
            print(kind.__name__, calls)
        for kind in KINDS:
            in_child(mocked, kind)
        for kind in KINDS:
            mocked(kind)
    """
    source = program(IN_CHILD, KINDS, source)
    trace = record(source, *options, contexts=CONTEXTS)
    assert trace.stdout == untraced(script, source)
    assert_each_kind_is_there(trace, 4)


def test_a_first_span_inside_mock_open_leaves_the_mock_untouched(record):
    source = """
        import pmutrace
        from unittest import mock
        with mock.patch("builtins.open", mock.mock_open()) as opened, pmutrace.span("mocked"):
            pass
        with pmutrace.span("later"):
            print(opened.mock_calls)
    """
    trace = record(source, contexts=COUNTERS, prelude="")
    assert (trace.stdout, trace.values("span_name", "span:end")) == ("[]\n", ["mocked", "later"])


def test_standard_functions_that_raise_lose_no_event(record):
    source = """
        import builtins, importlib, time
        def refuse(*arguments, **keywords):
            raise RuntimeError("mocked")
        leave, kinds = os._exit, [tracepoint, span, decorator, collection]
        for module in (os.path, os, time, importlib, mmap):
            for name, value in list(vars(module).items()):
                if callable(value) and not name.startswith("_"):
                    setattr(module, name, refuse)
        builtins.open = builtins.__import__ = refuse
        sys.modules.clear(); sys.path.clear(); sys.meta_path.clear()
        for kind in kinds:
            kind()
        pmutrace.tracepoint("test:late", text=str)("new")
        leave(0)
    """
    trace = record(program(KINDS, source), "--gc", contexts=CONTEXTS)
    assert trace.values("span_name", "span:end") == ["block", "decorated"]
    assert (trace.values("n", "test:tick"), trace.values("text", "test:late"), trace.lost) == (
        [1],
        ["new"],
        0,
    )


@pytest.mark.parametrize("options", [(), EVERYTHING], ids=["plain", "everything"])
def test_a_program_keeps_its_own_modules_that_are_named_like_standard_ones(record, user_path, options):
    names = """threading json re inspect functools struct types logging collections enum typing contextlib
        signal resource fcntl mmap select socket ctypes weakref warnings traceback asyncio contextvars
        operator fnmatch keyword dataclasses random string token __future__""".split()  # noqa: SIM905
    source = f"""
        import sys
        import pmutrace
        tick = pmutrace.tracepoint("test:tick", n=int)
        @pmutrace.span("decorated")
        def work(n):
            with pmutrace.span("block", n=n):
                tick(n)
        work(0)
        print("importing")
        print([name for name in {names} if hasattr(__import__(name), "MINE")])
        work(1)
    """
    for name in names:
        (user_path / f"{name}.py").write_text("print('imported', __name__)\nMINE = True\n")
    (user_path / "app.py").write_text(textwrap.dedent(source))
    # The expected output is what the program prints with no pmutrace in it at all.
    bare = f"print('importing'); print([name for name in {names} if hasattr(__import__(name), 'MINE')])"
    (user_path / "bare.py").write_text(bare)
    expected = support.run(sys.executable, user_path / "bare.py").stdout
    # PYTHONSAFEPATH keeps the program's modules from the `record` command, which runs in their folder.
    command = ["env", "-u", "PYTHONSAFEPATH", sys.executable, user_path / "app.py"]
    trace = record(None, *options, command=command, contexts=CONTEXTS, prefix=["env", "PYTHONSAFEPATH=1"])
    assert trace.stdout == expected
    assert (trace.values("n", "test:tick"), trace.lost) == ([0, 1], 0)
    assert trace.values("span_name", "span:end") == ["block", "decorated"] * 2


@SOURCES
def test_events_at_the_recursion_limit_need_no_room_on_the_stack(record, script, options):
    source = """
        def deepest(kind):
            # Runs `kind` in the deepest frame where it does not overflow, and tells how deep that was.
            try:
                return deepest(kind) + 1
            except RecursionError:
                kind()
                return 0
        def twice(kind):
            print(kind.__name__, deepest(kind), deepest(kind))
        sys.setrecursionlimit(80)
        for kind in KINDS:
            in_child(twice, kind)
    """
    source = program(IN_CHILD, KINDS, source)
    trace = record(source, *options, contexts=CONTEXTS)
    # Under any profiler, Python 3.11 counts some calls of C functions that it otherwise does not.
    if sys.version_info >= (3, 12) or "--calls" not in options:
        assert trace.stdout == support.run(sys.executable, script(source)).stdout
    assert trace.lost == 0, trace.stderr
    assert trace.values("n", "test:tick") == [1, 1]
    assert trace.values("msg", "lttng_python:event") == ["said 1"] * 2
    assert trace.values("span_name", "span:begin") == trace.values("span_name", "span:end")
    # A decorator's span may begin and end around a call that overflows.
    names = trace.values("span_name", "span:end")
    assert names.count("block") == 2 and names.count("decorated") >= 2
    assert trace.values("generation", "python:gc_end").count(1) >= 2


def test_no_python_frame_of_the_tracer_runs_during_an_event(record):
    source = f"""
        import contextvars, threading
        pmutrace.provide_context("app:user", contextvars.ContextVar("user", default="ada"))
        seen = set()
        def watch(frame, event, argument):
            if frame.f_code.co_filename.startswith({os.path.dirname(pmutrace.__file__)!r}):
                seen.add((frame.f_code.co_filename, frame.f_code.co_name))
        def watched(install, kinds):
            install(watch)
            for kind in kinds:
                kind()
            install(None)
        def failure():
            many("no number", "")
            try:
                1 / 0
            except ZeroDivisionError:
                logger.exception("failed")
        def flood():
            for n in range(300):
                many(n, "x" * 10_000)
        def check(install, first):
            watched(install, [first, first])
            assert not seen, seen
        many = pmutrace.tracepoint("test:many", n=int, text=str)
        kinds = [tracepoint, span, log, collection]
        for install in (sys.settrace, sys.setprofile):
            for first in kinds:
                in_child(check, install, first)
        watched(sys.setprofile, [*kinds, failure, flood])
        thread = threading.Thread(target=watched, args=[sys.settrace, kinds])
        thread.start()
        thread.join()
        print(sorted(seen))
    """
    contexts = CONTEXTS + " $app.app:user"
    trace = record(program(IN_CHILD, KINDS, source), "--logging", "--gc", contexts=contexts)
    assert trace.stdout == "[]\n"
    assert (len(trace.events("test:tick")), len(trace.events("test:many")), trace.lost) == (6, 300, 1)


# The signal is sent from inside the program's own code that the tracer calls, so it surely lands there.
INTERRUPTS = """
    import logging, signal
    class Timeout(Exception):
        pass
    def handle(*_):
        raise raised
    signal.signal(signal.SIGALRM, handle)
    def interrupt(*_):
        signal.raise_signal(signal.SIGALRM)
        for _ in range(100):
            pass
    class Slow:
        __str__ = __index__ = __float__ = __bool__ = interrupt
    def attempt(work):
        global raised
        for raised in (Timeout(), TimeoutError(), TypeError(), ValueError(), KeyboardInterrupt()):
            try:
                work()
                for _ in range(100):
                    pass
                print("swallowed", repr(raised))
            except BaseException as caught:
                assert caught is raised
"""


def test_a_signals_exception_in_a_conversion_reaches_the_program_and_the_event_is_lost(record):
    source = """
        for kind in (str, int, float, bool):
            event = pmutrace.tracepoint(f"test:{kind.__name__}", value=kind)
            attempt(lambda: event(Slow()))
        tick(0)
    """
    trace = record(program(INTERRUPTS, source))
    assert (trace.stdout, trace.written) == ("", 1)
    assert_accounted_for(trace, 21)


def test_a_signals_exception_in_a_spans_field_reaches_the_program(record):
    source = """
        def work():
            with pmutrace.span("block", value=Slow()):
                pass
        attempt(work)
        with pmutrace.span("after"):
            pass
    """
    trace = record(program(INTERRUPTS, source))
    assert (trace.stdout, trace.values("span_name")) == ("", ["after", "after"])
    assert trace.lost >= 5
    assert_accounted_for(trace)


def test_a_signals_exception_in_a_provider_reaches_the_program_and_the_event_is_lost(record):
    source = """
        for provider in (interrupt, Slow):
            pmutrace.provide_context("app:user", provider)
            attempt(lambda: tick(0))
        pmutrace.provide_context("app:user", lambda: "ada")
        tick(1)
    """
    trace = record(program(INTERRUPTS, source), contexts="$app.app:user")
    assert (trace.stdout, trace.values("_app_app_user")) == ("", ["ada"])
    assert_accounted_for(trace, 11)


def test_a_signals_exception_in_a_log_message_reaches_the_program(record, script):
    source = """
        class Handler(logging.Handler):
            def emit(self, record):
                self.format(record)
        class Once:
            # Like a timer, it fires once: a second formatting would succeed.
            def __str__(self):
                if not vars(self):
                    self.fired = True
                    interrupt()
                return "text"
        logging.root.addHandler(Handler())
        attempt(lambda: logging.warning("%s", Once()))
        logging.warning("after")
    """
    source = program(INTERRUPTS, source)
    trace = record(source, "--logging")
    assert trace.stdout == untraced(script, source) == ""
    assert trace.values("msg")[-1] == "after"
    assert_accounted_for(trace, 6)


def test_every_timeout_around_a_loop_of_events_is_raised(record):
    source = """
        import signal, uuid
        event = pmutrace.tracepoint("test:id", id=str)
        def handle(*_):
            global fired
            fired += 1
            raise TimeoutError
        signal.signal(signal.SIGALRM, handle)
        fired = caught = 0
        value = uuid.uuid4()
        for turn in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001)
                while fired == turn:
                    event(value)
                for _ in range(100):
                    pass
            except TimeoutError:
                caught += 1
        print(caught)
    """
    trace = record(source, contexts=COUNTERS)
    assert trace.stdout == "100\n"
    assert trace.lost <= 100


def test_a_log_message_is_formatted_as_often_as_untraced(record, script):
    source = """
        import logging, logging.handlers, queue
        class Drains:
            def __init__(self, name):
                self.words, self.times = iter([name, "said"]), 0
            def __str__(self):
                self.times += 1
                return " ".join(self.words)
        class Own(logging.LogRecord):
            def getMessage(self):
                print("getMessage")
                return super().getMessage()
        def out():
            return logging.StreamHandler(sys.stdout)
        waiting = queue.SimpleQueue()
        cases = {
            "one": [out()],
            "two": [out(), out()],
            "queue": [logging.handlers.QueueHandler(waiting)],
            "memory": [logging.handlers.MemoryHandler(10, target=out())],
            "subclass": [out()],
        }
        for name, handlers in cases.items():
            logger = logging.getLogger(name)
            logger.handlers = handlers
            if name == "subclass":
                logging.setLogRecordFactory(Own)
            value = Drains(name)
            logger.warning("%s", value)
            handlers[0].flush()
            print(name, value.times)
        print(waiting.get().msg)
    """
    trace = record(source, "--logging")
    assert trace.stdout == untraced(script, source)
    assert trace.values("msg") == [f"{name} said" for name in ("one", "two", "queue", "memory", "subclass")]


def test_a_log_records_exception_is_in_its_event(record, script):
    source = """
        import logging
        logging.basicConfig(stream=sys.stdout)
        def divide():
            raise ZeroDivisionError("by nothing")
        try:
            divide()
        except ZeroDivisionError:
            logging.exception("failed")
            logging.getLogger("silent").propagate = False
            logging.getLogger("silent").addHandler(logging.NullHandler())
            logging.getLogger("silent").exception("unformatted")
        logging.error("plain")
        logging.exception("none is active")
    """
    trace = record(source, "--logging")
    assert trace.stdout == untraced(script, source)
    assert trace.values("msg") == ["failed", "unformatted", "plain", "none is active"]
    failed, unformatted, plain, _ = trace.values("exception")
    for text in (failed, unformatted):
        assert "ZeroDivisionError: by nothing" in text and "app.py" in text and "divide" in text
    assert plain == ""


@pytest.mark.parametrize("hard", [1024, 4096], ids=["no room above", "room above"])
def test_400_threads_take_few_of_the_programs_descriptors(record, script, hard):
    source = """
        import resource, threading
        threading.stack_size(256 << 10)
        together = threading.Barrier(401)
        def work():
            with pmutrace.span("held"):
                together.wait()
                together.wait()
        for _ in range(400):
            threading.Thread(target=work).start()
        together.wait()
        opened = []
        try:
            while True:
                opened.append(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            print(len(opened), *resource.getrlimit(resource.RLIMIT_NOFILE))
        together.wait()
    """
    limit = ["prlimit", f"--nofile=1024:{hard}"]
    # No page gives the count of major faults, so that counter needs its descriptor.
    trace = record(source, contexts=COUNTERS + " perf:thread:major-faults", prefix=limit)
    opened, *limits = map(int, trace.stdout.split())
    assert opened >= int(untraced(script, source, *limit).split()[0]) - 16
    assert limits == [1024, hard]
    assert (trace.written - trace.thread_contexts(), trace.lost) == (800, 0)
    unread = any(None in event.context.values() for event in trace.events())
    assert unread == ("descriptor" in trace.stderr)
    assert not unread or hard == 1024


def test_the_tracer_never_takes_a_standard_descriptor(record, user_path):
    source = """
        import json, threading
        def work():
            for n in range(20_000):
                tick(n)
            taken.extend(fd for fd in range(3) if os.path.lexists(f"/proc/self/fd/{fd}"))
        taken = []
        os.closerange(0, 3)
        work()
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        in_order = [os.open(os.devnull, os.O_RDWR) for _ in range(3)]
        with open("result", "w") as result:
            json.dump([taken, in_order], result)
    """
    trace = record(source, contexts=COUNTERS + " perf:thread:major-faults")
    assert json.loads((user_path / "result").read_text()) == [[], [0, 1, 2]]
    assert (trace.written, trace.lost) == (40_000, 0)
