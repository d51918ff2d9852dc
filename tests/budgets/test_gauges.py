"""`python/bytecodes/` and `python/peak-bytes/` in `count`, each in a process with no other tool."""

import sys
import textwrap

import pytest

import pmutrace

from support import PMUTRACE, run

PRELUDE = """
import dis, sys, threading, tracemalloc, pmutrace
BYTECODES, PEAK = "python/bytecodes/", "python/peak-bytes/"

def loop(turns):
    for _ in range(turns):
        pass

names = [each.opname for each in dis.get_instructions(loop)]
TURN = names.index("JUMP_BACKWARD") - names.index("FOR_ITER") + 1

def read(spec, function, *args, **options):
    with pmutrace.count(spec, **options) as counts:
        function(*args)
    return counts[spec]

def extra(function=loop, **options):
    more, less = (read(BYTECODES, function, turns, **options).value for turns in (200_000, 100_000))
    return (more - less) / 100_000

def in_threads(turns):
    threads = [threading.Thread(target=loop, args=(turns,)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""
CASES = {
    "a loop costs what dis shows": """
        assert extra() == TURN
        assert len({read(BYTECODES, loop, 100).value for _ in range(20)}) == 1
        assert read(BYTECODES, int).value < 15
    """,
    "threads count only with inherit": """
        assert abs(extra(in_threads, inherit=True) - 3 * TURN) < 0.01
        assert abs(extra(in_threads)) < 0.01
    """,
    "an earlier thread is left out": """
        done = []
        def spin():
            while not done:
                pass
        threading.Thread(target=spin, daemon=True).start()
        assert extra(inherit=True) == TURN
        done.append(1)
    """,
    "a pool counts in later blocks": """
        from concurrent.futures import ThreadPoolExecutor
        counts = pmutrace.count(BYTECODES, inherit=True)
        with ThreadPoolExecutor(1) as pool:
            for _ in range(3):
                with counts:
                    pool.submit(loop, 100_000).result()
                assert 0 < counts[BYTECODES].value - 100_000 * TURN < 3000
    """,
    "threads have blocks of their own": """
        found = []
        threads = [threading.Thread(target=lambda: found.append(extra())) for _ in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert found == [TURN] * 3, found
    """,
    "blocks nest": """
        with pmutrace.count([BYTECODES, PEAK]) as outer:
            bytes(3_000_000)
            inner = read(PEAK, bytes, 1_000_000)
            loop(100_000)
        assert abs(inner.value - 1_000_000) < 5000, inner
        assert abs(outer[PEAK].value - 3_000_000) < 5000
        assert outer[BYTECODES].value > 100_000 * TURN
    """,
    "the peak is the most at one time": """
        assert 0 <= read(PEAK, lambda: [len(bytes(10**6)) for _ in range(9)]).value - 10**6 < 1000
        assert read(PEAK, int).value < 400
    """,
    "a generator's steps add up": """
        @pmutrace.count([BYTECODES, PEAK])
        def steps():
            for _ in range(3):
                yield loop(1000)
        for _ in steps():
            loop(5000)
        assert 0 < steps.counts[BYTECODES].value - 3000 * TURN < 200
        assert steps.counts[PEAK].value is None
    """,
    "other counters are marked": """
        with pmutrace.count(["duration_time", BYTECODES]) as counts:
            pass
        assert "disturbed by python/bytecodes/" in counts["duration_time"].note
        assert not any(name.startswith("python") for name in pmutrace.count())
    """,
    "the program's tracemalloc is left alone": """
        tracemalloc.start()
        bytes(10**6)
        reading = read(PEAK, int)
        assert reading.value is None and "tracemalloc" in reading.note
        assert tracemalloc.get_traced_memory()[1] > 10**6
        tracemalloc.stop()
        assert read(PEAK, tracemalloc.stop).value is None
        assert read(PEAK, bytes, 10**6).value > 10**6
    """,
    "a debugger sees what it would see anyway": """
        def debugged():
            seen = []
            def tracer(frame, event, argument):
                seen.append(event)
                return tracer
            sys._getframe().f_trace = tracer
            sys.settrace(tracer)
            loop(3)
            sys.settrace(None)
            logs.append(seen)
        logs = []
        debugged()
        reading = read(BYTECODES, debugged)
        assert logs[0] == logs[1], logs
        assert reading.value if sys.version_info >= (3, 12) else "debugger" in reading.note
    """,
    "beside coverage it is right or absent": """
        import coverage
        tool = coverage.Coverage(data_file=None)
        tool.start()
        if sys.version_info >= (3, 12):
            extra()  # Python leaves out the bytecode at which coverage turns a line's event off.
            assert extra() == TURN
        else:
            reading = read(BYTECODES, loop, 9)
            assert reading.value is None and "coverage" in reading.note
        assert read(PEAK, bytes, 10**6).value > 10**6
        tool.stop()
        assert loop.__code__.co_firstlineno + 2 in tool.get_data().lines(__file__)
    """,
    "nothing stays on after an exception": """
        try:
            with pmutrace.count([BYTECODES, PEAK]):
                1 / 0
        except ZeroDivisionError:
            assert not tracemalloc.is_tracing() and not sys._getframe().f_trace_opcodes
        assert sys.version_info < (3, 12) or not any(map(sys.monitoring.get_tool, range(6)))
    """,
    "threads that allocate without the GIL survive": """
        import zlib
        done, packed = [], zlib.compress(bytes(50_000))
        def unpack():
            while not done:
                zlib.decompress(packed)
        thread = threading.Thread(target=unpack)
        thread.start()
        sys.setswitchinterval(1e-5)
        for _ in range(100):
            read(PEAK, zlib.decompress, packed)
        done.append(1)
    """,
}


@pytest.fixture
def script(tmp_path):
    def write(source):
        (tmp_path / "program.py").write_text(PRELUDE + textwrap.dedent(source))
        return [sys.executable, str(tmp_path / "program.py")]

    return write


@pytest.mark.parametrize("case", CASES)
def test_in_count(script, case):
    assert run(*script(CASES[case] + "\n        print('checked')")).stdout == "checked\n"


def test_numpy_arrays_are_in_the_peak(script):
    source = "import numpy; print(read(PEAK, numpy.ones, 10**6).value)"
    assert int(run(*script(source)).stdout) == pytest.approx(8 * 10**6, abs=5000)


def test_a_recording_of_calls_does_not_change_the_bytecodes(script, tmp_path):
    command = script("print(extra() == TURN)")
    assert "True" in run(*PMUTRACE, "record", "-o", tmp_path / "trace", "--calls", "--", *command).stdout


def test_stat_says_where_the_gauges_are():
    result = run(*PMUTRACE, "stat", "-e", "python/bytecodes/,task-clock", "--", "true")
    assert "only pmutrace.count and the pytest plugin" in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("python/bytecode/", "did you mean 'bytecodes'"),
        ("python//", "no gauge"),
        ("python/bytecodes/k", "no modif"),
    ],
)
def test_a_wrong_spelling_gets_its_cause(spec, cause):
    with pytest.raises(pmutrace.Error, match=cause):
        pmutrace.count(spec)
