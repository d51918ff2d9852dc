"""`pmutrace.recording()` and the program around it do not disturb each other."""

import gc
import inspect
import os
import sys
import textwrap
import warnings

import pytest

import pmutrace

import support

CONTEXTS = ["vtid", "perf:thread:page-faults"]
USE = f"""
def use(folder="trace"):
    with pmutrace.recording(folder, {CONTEXTS}):
        tick(1)
"""
tick = pmutrace.tracepoint("test:tick", n=int)


def numbers(path):
    return [event["n"] for event in pmutrace.open_trace(path).events("test:tick")]


@pytest.fixture
def run(script, user_path):
    """Run a program that records into `trace`, and give the numbers of its ticks."""

    def run(source, *flags, **keywords):
        path = script(USE + textwrap.dedent(source), **keywords)
        done = support.run(sys.executable, *flags, path, cwd=user_path)
        assert (done.stdout, done.stderr) == ("", "")
        return numbers(user_path / "trace")

    return run


def test_modules_with_standard_names_stay_the_programs(run, user_path):
    for name in sys.stdlib_module_names - {"__future__"}:
        (user_path / f"{name}.py").write_text(f"print('imported {name}')")
    # Without site, no .pth file imports anything first.
    prelude = f"import sys; sys.path += {sys.path!r}\nimport pmutrace\n"
    source = """
        tick = pmutrace.tracepoint("test:tick", n=int)
        before = set(sys.modules)
        use()
        assert {name.partition(".")[0] for name in set(sys.modules) - before} == {"pmutrace"}
    """
    assert run(source, "-S", prelude=prelude) == [1]


def test_no_mock_of_a_standard_function_is_called(run):
    source = """
        import builtins, contextlib, fcntl, io, json, re, struct, time, types, warnings
        called, kinds = [], (types.FunctionType, types.BuiltinFunctionType)
        modules = os, os.path, io, time, struct, re, json, fcntl, contextlib, warnings, builtins
        found = [(vars(m), k, v) for m in modules for k, v in vars(m).items() if isinstance(v, kinds)]
        for names, name, _ in found:
            names[name] = lambda *_, name=name, **__: called.append(name)
        use()
        for names, name, function in found:
            names[name] = function
        assert called == [], called
    """
    assert run(source) == [1]


@pytest.mark.parametrize(
    ("imports", "manager"),
    [
        ("from pyfakefs.fake_filesystem_unittest import Patcher", "Patcher()"),
        ("from freezegun import freeze_time", "freeze_time('2001-01-01')"),
    ],
    ids=["pyfakefs", "freezegun"],
)
def test_the_trace_is_real_under_a_library_of_fakes(run, user_path, imports, manager):
    source = f"""
        {imports}
        for folder in "trace", "second":
            with {manager}:
                use(folder)
    """
    assert run(source) == numbers(user_path / "second") == [1]


def test_a_recording_needs_little_room_on_the_stack(run):
    source = """
        def room(depth=0):
            try:
                return room(depth + 1)
            except RecursionError:
                return depth
        def descend(depth):
            return descend(depth - 1) if depth else use()
        descend(room() - 5)
    """
    assert run(source) == [1]


@pytest.mark.needs("root")
def test_checking_another_users_events_leaves_the_programs_warnings_alone(run):
    child = support.python("import pmutrace; pmutrace.tracepoint('test:tick', n=int)(2)")
    source = f"""
        import subprocess, warnings
        warnings.simplefilter("always")
        before = list(warnings.filters)
        with pmutrace.recording("trace"):
            subprocess.run({[*map(str, [*support.unprivileged(), *child])]}, check=True)
        assert warnings.filters == before
    """
    assert run(source, "-W", "ignore::UserWarning") == [2]


def test_the_programs_environment_is_read_and_changed(tmp_path, monkeypatch):
    with pmutrace.recording(tmp_path / "first"):
        pass
    monkeypatch.setenv("HOME", str(tmp_path))
    with pmutrace.recording("~/second"):
        assert os.environ["PMUTRACE_BOARDS"].startswith(os.environ["PMUTRACE_HOME"])
        tick(1)
    assert "PMUTRACE_BOARDS" not in os.environ
    assert numbers(tmp_path / "second") == [1]


@pytest.mark.parametrize("kind", [OSError, StopIteration, GeneratorExit, KeyboardInterrupt, pmutrace.Error])
def test_the_blocks_exception_is_passed_on_untouched(tmp_path, kind):
    error = kind("mine")
    with pytest.raises(kind) as caught, pmutrace.recording(tmp_path):
        tick(1)
        raise error
    assert caught.value is error
    assert (error.__context__, error.__cause__, len(caught.traceback)) == (None, None, 1)
    assert numbers(tmp_path) == [1]


def test_a_decorated_function_is_recorded_and_warns_at_its_caller(tmp_path):
    @pmutrace.recording(tmp_path, contexts="vtid")
    def job(n, *, wrong):
        """Its text."""
        tick(n)
        tick(wrong)
        return n + 1

    assert (job.__name__, job.__doc__, str(inspect.signature(job))) == ("job", "Its text.", "(n, *, wrong)")
    gc.collect()  # Otherwise an earlier test's garbage could add a ResourceWarning.
    with pytest.warns(RuntimeWarning) as warned:
        result, line = job(1, wrong="text"), sys._getframe().f_lineno
    assert {(each.filename, each.lineno) for each in warned} == {(__file__, line)}
    assert (result, numbers(tmp_path)) == (2, [1])


def test_a_filter_of_the_programs_makes_a_loss_an_error_after_the_trace_is_finished(tmp_path):
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(RuntimeWarning, match="1 events were lost"),
        pmutrace.recording(tmp_path),
    ):
        tick(1)
        tick("text")
    assert numbers(tmp_path) == [1]


def test_a_decorated_function_goes_to_another_process(run):
    source = """
        import cloudpickle, subprocess
        @pmutrace.recording("trace")
        def job():
            tick(3)
        worker = "import pickle, sys; pickle.load(sys.stdin.buffer)()"
        subprocess.run([sys.executable, "-c", worker], input=cloudpickle.dumps(job), check=True)
    """
    assert run(source) == [3]
