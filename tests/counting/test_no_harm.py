"""A program behaves under `count` as it does without it. Each test has the first use in its process."""

import compileall
import shutil
import sys
import textwrap

import pytest

import pmutrace

from support import python, run

PRELUDE = """
import mmap, os, sys
import pmutrace

def pages(number, size=mmap.PAGESIZE):
    memory = mmap.mmap(-1, number * size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory, [*range(0, number * size, size)]

def touch(memory, offsets):
    for offset in offsets:
        memory[offset] = 1

FRESH = [pages(200) for _ in range(8)]

def use():
    '''Every way into our code. Gives the counts of 200 page faults, and an error's text.'''
    with pmutrace.count() as counts:
        touch(*FRESH.pop())
    f"{counts!r}", counts.items()
    decorated = pmutrace.count("{page-faults,cs},sof[t]war*/config=1/", inherit=True)(touch)
    decorated(*FRESH.pop())
    try:
        pmutrace.count("page-fautls")
    except pmutrace.Error as error:
        return counts["page-faults"].value, decorated.counts["page-faults"].value, f"{error}"

def check(result):
    assert 200 <= result[0] < 220 and 200 <= result[1] < 220 and "'page-faults'" in result[2], result
    print("right")
"""


def program(source):
    return PRELUDE + textwrap.dedent(source)


def is_right(source, times=1):
    done = run(*python(program(source)))
    return (done.stdout, done.stderr) == ("right\n" * times, "")


def test_no_replaced_function_is_called_in_any_thread_or_child():
    assert is_right(
        """
        import _thread, builtins, importlib
        names = '''builtins posix os os.path io _io time struct _struct errno resource re functools inspect
            collections warnings _warnings marshal zlib difflib types importlib _thread _imp'''.split()
        start, done, fork, wait = _thread.start_new_thread, _thread.allocate_lock(), os.fork, os.wait
        called, originals = [], []

        def spy(name, real):
            return lambda *args, **keywords: called.append(name) or real(*args, **keywords)

        for module in [*map(importlib.import_module, names)]:
            for name, real in vars(module).items():
                is_function = isinstance(real, (type(len), type(spy)))
                if is_function or real in (range, zip, map, enumerate, _thread._local):
                    originals.append((vars(module), name, real, spy(f"{module.__name__}.{name}", real)))
        for names, name, _, replacement in originals:
            names[name] = replacement

        results = [use()]
        done.acquire()
        start(lambda: (results.append(use()), done.release()), ())
        done.acquire()
        sys.modules["warnings"].filters.insert(0, ("ignore", None, DeprecationWarning, None, 0))
        before = called[:]
        child = fork()
        called[:] = before  # The library's own fork handlers are not ours.
        results.append(use())

        for names, name, real, _ in originals:
            names[name] = real
        assert not called, called
        if child:
            assert wait()[1] == 0
        for result in results if child else results[2:]:
            check(result)
        """,
        times=4,
    )


@pytest.mark.parametrize(
    ("imports", "manager"),
    [
        ("from unittest import mock", "mock.patch('builtins.open', mock.Mock(side_effect=SystemExit))"),
        ("from pyfakefs.fake_filesystem_unittest import Patcher", "Patcher()"),
        ("from freezegun import freeze_time", "freeze_time('2001-01-01')"),
    ],
    ids=["mock", "pyfakefs", "freezegun"],
)
def test_counts_are_right_under_a_library_of_fakes(imports, manager):
    source = f"""
        {imports}
        for _ in "first use", "when loaded":
            with {manager}:
                result = use()
            check(result)
    """
    assert is_right(source, times=2)


def test_modules_with_standard_names_stay_the_programs(tmp_path):
    for name in sys.stdlib_module_names - {"mmap", "__future__"}:
        (tmp_path / f"{name}.py").write_text(f"print('imported {name}')\nMINE = True")
    source = """
        import re
        before = set(sys.modules)
        check(use())
        assert re is sys.modules["re"] and re.MINE
        assert {name.partition(".")[0] for name in set(sys.modules) - before} == {"pmutrace"}
        import struct
    """
    # Without site, no .pth file imports anything first.
    setup = f"import sys; sys.path += {sys.path!r}\n"
    (tmp_path / "app.py").write_text(setup + program(source))
    assert run(sys.executable, "-S", tmp_path / "app.py").stdout == "imported re\nright\nimported struct\n"


def test_a_few_frames_under_the_recursion_limit_are_enough():
    assert is_right("""
        def room(depth=0):
            try:
                return room(depth + 1)
            except RecursionError:
                return depth

        def descend(depth):
            return descend(depth - 1) if depth else use()

        before = room(), sys.getrecursionlimit()
        check(descend(room() - 5))
        assert (room(), sys.getrecursionlimit()) == before
    """)


@pytest.mark.parametrize("kind", ["TimeoutError", "ValueError", "KeyError"])
def test_an_exception_from_a_signal_handler_is_never_swallowed(kind):
    # The first delays land in the loading, which starts again after each exception.
    assert is_right(f"""
        import signal
        raised = caught = 0

        def handler(*_):
            global raised
            raised += 1
            raise {kind}("from the handler")

        signal.signal(signal.SIGALRM, handler)
        for step in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, (1 + step % 150) * 2e-5)
                with pmutrace.count("cycles,software/config=2/,cs") as counts:
                    counts.values()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except {kind} as error:
                assert error.args == ("from the handler",)
                caught += 1
        assert raised == caught > 0, (raised, caught)
        check(use())
    """)


def test_an_exception_that_the_program_is_handling_does_not_disturb_ours():
    assert is_right("""
        try:
            (lambda: open("/no/such/file"))()
        except OSError:
            check(use())
    """)


def test_a_decorated_function_and_its_readings_go_to_another_process():
    assert is_right("""
        import cloudpickle, pickle, subprocess

        @pmutrace.count("page-faults")
        def job(size):
            return len(b"x" * size)

        @pmutrace.count("page-faults")
        def steps():
            yield 1

        worker = '''if True:
            import pickle, sys
            job, steps = pickle.load(sys.stdin.buffer)
            pickle.dump((job(1 << 26), list(steps()), job.counts["page-faults"]), sys.stdout.buffer)'''
        sent = cloudpickle.dumps((job, steps))
        answer = subprocess.check_output([sys.executable, "-c", worker], input=sent)
        size, items, reading = pickle.loads(answer)
        assert (size, items, reading.status) == (1 << 26, [1], "counted") and reading.value >= 32
        print("right")
    """)


def test_a_frozen_program_that_has_no_source_files_can_count_and_record(tmp_path):
    package = tmp_path / "pmutrace"
    shutil.copytree(pmutrace.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(package, legacy=True, quiet=1)
    for source in package.rglob("*.py"):
        source.unlink()
    (tmp_path / "app.py").write_text(
        PRELUDE
        + textwrap.dedent("""
            with pmutrace.recording("trace"), pmutrace.span("work"), pmutrace.count("page-faults") as counts:
                touch(*FRESH.pop())
            print(pmutrace.__file__, counts["page-faults"].value, len(list(pmutrace.open_trace("trace"))))
        """)
    )
    file, faults, events = run(sys.executable, "app.py", cwd=tmp_path).stdout.split()
    assert file == str(package / "__init__.pyc")
    assert (int(faults), events) == (pytest.approx(200, abs=10), "2")
