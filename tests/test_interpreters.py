"""The extensions outside the tracer work in subinterpreters, and in threads that no GIL keeps apart."""

import importlib.util
import sysconfig
import textwrap
from pathlib import Path

import pytest

from support import python, run

IMPORT_ALL = "from pmutrace._native import btf, decode, drain, fold, heap, samples, syscalls"
SAMPLE = Path(__file__).with_name("reader") / "samples" / "format-1"
EVENTS = len(SAMPLE.with_suffix(".jsonl").read_text().splitlines())
USE_ALL = f"""
{IMPORT_ALL}
import os
from pmutrace.analysis.opening import open_trace
assert len([event.fields for event in open_trace({str(SAMPLE)!r})]) == {EVENTS}
assert drain.Stream(-1, 0, 0, 0).is_empty()
assert syscalls.address_of(b"x")
heap.level()
heap.release()
os.write(1, b"used ")
"""
IN_SUBINTERPRETERS = """
    import sys
    source, kind = sys.argv[1:]
    if sys.version_info >= (3, 13):
        import _interpreters as interpreters
        create = lambda: interpreters.create(kind)
    else:
        import _xxsubinterpreters as interpreters
        create = lambda: interpreters.create(isolated=kind == "isolated")
    def use():
        interpreter = create()
        failure = interpreters.run_string(interpreter, source)
        interpreters.destroy(interpreter)
        assert failure is None, failure
    for _ in range(2):
        use()
        exec(source)
"""
SHARED_TRACE = """
    import sys, threading
    sys.path.insert(0, sys.argv[1])
    import handmade
    from pathlib import Path
    from pmutrace.analysis.opening import open_trace
    sys.setswitchinterval(1e-5)
    folder = handmade.describe(Path(sys.argv[2]))
    packets = [handmade.packet([handmade.tick(1000 * p + n) for n in range(1000)], p) for p in range(100)]
    (folder / "stream").write_bytes(b"".join(packets))
    reader = open_trace(folder)._reader
    def in_threads(*works):
        threads = [threading.Thread(target=work) for work in works]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
"""


def with_shared_trace(tmp_path, source):
    program = python(textwrap.dedent(SHARED_TRACE) + textwrap.dedent(source))
    done = run(*program, Path(__file__).with_name("reader"), tmp_path)
    assert done.stderr == ""
    return done.stdout


@pytest.mark.parametrize("kind", ["legacy", "isolated"])
def test_a_subinterpreter_that_uses_them_and_ends_leaves_the_main_one_whole(kind):
    done = run(*python(IN_SUBINTERPRETERS), USE_ALL, kind)
    assert (done.stdout, done.stderr) == ("used " * 4, "")


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded build")
def test_importing_them_leaves_the_gil_off():
    done = run(*python(f"import sys; {IMPORT_ALL}; print(sys._is_gil_enabled())"))
    assert (done.stdout, done.stderr) == ("False\n", "")


def test_threads_that_share_a_cursor_get_each_event_once(tmp_path):
    source = """
        import json
        cursor, numbers = reader.cursor(), []
        def taking(step):
            def work():
                while True:
                    try:
                        if not (taken := step()):
                            return
                        numbers.extend(taken)
                        cursor.losses()
                    except RuntimeError as error:
                        assert "being read already" in str(error)
            return work
        one = taking(lambda: [event["n"]] if (event := next(cursor, None)) is not None else [])
        many = taking(lambda: [json.loads(line)["fields"]["n"] for line in cursor.json().splitlines()])
        in_threads(one, one, one, many)
        print(sorted(numbers) == list(range(100_000)))
    """
    assert with_shared_trace(tmp_path, source) == "True\n"


@pytest.mark.skipif(not importlib.util.find_spec("pyarrow"), reason="needs pyarrow")
def test_threads_make_tables_at_once(tmp_path):
    source = """
        import pyarrow.compute
        from pmutrace.trace import arrow
        sums = []
        def work():
            for _ in range(20):
                sums.append(pyarrow.compute.sum(arrow.batches(reader, "tick", None, None).read_all()["n"]))
        in_threads(work, work, work)
        print(len(sums), {each.as_py() for each in sums})
    """
    assert with_shared_trace(tmp_path, source) == f"60 {{{sum(range(100_000))}}}\n"


def test_a_cursor_that_is_being_folded_refuses_other_readers(tmp_path):
    source = """
        from pmutrace._native.fold import fold
        cursor, refusals = reader.cursor(), []
        def progress(events):
            try:
                next(cursor)
            except RuntimeError as error:
                refusals.append(str(error))
        fold(cursor, (), 0, 2, 0, False, False, False, False, (), False, 0, None, progress)
        print(set(refusals), cursor.finished())
    """
    assert with_shared_trace(tmp_path, source) == "{'the cursor is being read already'} [0]\n"
