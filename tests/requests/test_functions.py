"""Which function a row stands for, what a decorator covers, and which calls are recorded."""

import asyncio
import gc
import json
import subprocess
import sys
import textwrap
import warnings

import pytest

import pmutrace as product

from support import pmutrace, python, run, view

FAULTS = "perf_thread_page_faults"
TOUCH = """
import mmap

def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1
"""
CALLS = ("--calls", "--include", "__main__")


def record(folder, source, *options):
    folder.mkdir(exist_ok=True)
    (folder / "app.py").write_text(TOUCH + textwrap.dedent(source))
    command = ["record", "-o", folder / "trace", "-t", "perf:thread:page-faults", *options]
    return pmutrace(*command, "--", sys.executable, folder / "app.py").stderr


def rows_of(folder, *options):
    return {
        row["name"]: row for row in json.loads(pmutrace("report", folder, "--json", *options).stdout)["rows"]
    }


def test_functions_with_one_name_get_a_row_each_and_diff_follows_them(tmp_path):
    source = "small = lambda: touch(100)\nlarge = lambda: touch({})\nlarge(); small(); small()\n"
    record(tmp_path / "old", source.format(1000), *CALLS)
    record(tmp_path / "new", "\n" + source.format(3000), *CALLS)
    rows = rows_of(tmp_path / "old/trace")
    small, large = (rows[f"__main__.<lambda> (app.py:{line})"] for line in (9, 10))
    assert (small["calls"], large["calls"], small["line"]) == (2, 1, 9)
    assert rows["__main__.touch"]["file"] == str(tmp_path / "old/app.py")
    changes = json.loads(pmutrace("diff", tmp_path / "old/trace", tmp_path / "new/trace", "--json").stdout)
    faults = {row["name"]: (row["old"], row["new"]) for row in changes["rows"] if row["counter"] == FAULTS}
    assert faults["__main__.<lambda> (app.py:10)"] == pytest.approx((200, 200), abs=50)
    assert faults["__main__.<lambda> (app.py:11)"] == pytest.approx((1000, 3000), abs=50)
    assert len(rows_of(tmp_path / "old/trace", "--slowest", 10).keys() & rows.keys()) == len(rows)


def test_a_row_that_two_files_share_is_named_in_a_note(tmp_path):
    source = "for file in 'ab':\n    exec(compile('def work(): pass\\nwork()', file, 'exec'))\n"
    record(tmp_path, source, *CALLS)
    report = pmutrace("report", tmp_path / "trace")
    (note,) = [line for line in (report.stdout + report.stderr).splitlines() if "files differ" in line]
    assert "__main__.work" in note and "touch" not in note


@pytest.mark.needs("gcc")
def test_static_functions_with_one_name_get_a_row_each(tmp_path):
    (tmp_path / "a.c").write_text("void b(void);\nstatic void work(void) {}\nint main(void) { work(); b(); }")
    (tmp_path / "b.c").write_text("static void work(void) {}\nvoid b(void) { work(); work(); }")
    run("gcc", "-g", "-finstrument-functions", "a.c", "b.c", "-o", "app", cwd=tmp_path)
    pmutrace("record", "-o", tmp_path / "trace", "--calls", "--", tmp_path / "app")
    calls = {name: row["calls"] for name, row in rows_of(tmp_path / "trace").items() if "work" in name}
    assert {name.split("/")[-1].removeprefix("work ("): n for name, n in calls.items()} == {
        "a.c:2)": 1,
        "b.c:1)": 2,
    }


def test_a_function_has_one_name_however_its_process_was_started(tmp_path):
    source = """
    import multiprocessing

    if __name__ == "__main__":
        for method in ("fork", "spawn", "forkserver"):
            (child := multiprocessing.get_context(method).Process(target=touch, args=(1,))).start()
            child.join()
    """
    record(tmp_path, source, *CALLS)
    rows = rows_of(tmp_path / "trace")
    assert {name: row["calls"] for name, row in rows.items() if "touch" in name} == {"__main__.touch": 3}


def test_the_tracers_share_is_in_the_rows_that_make_many_calls(tmp_path):
    source = """
    def tiny(): pass

    def many():
        for _ in range(100_000):
            tiny()

    many()
    touch(5000)
    """
    record(tmp_path, source, *CALLS)
    rows = rows_of(tmp_path / "trace")
    many, tiny, touch = (rows[f"__main__.{name}"]["tracer"] for name in ("many", "tiny", "touch"))
    assert 200_000 * 5 < many["total"] <= rows["__main__.many"]["time"]["total"]
    assert min(many["self"], tiny["total"]) > 100_000 * 5
    assert many["self"] + tiny["total"] < 1.3 * many["total"]
    assert touch["total"] < many["total"] / 1000
    assert "tracer's time" in pmutrace("report", tmp_path / "trace").stdout


SHORT_AND_LONG = """
import time

def short():
    touch(1)
    return sum(n for n in range(3))

def slow():
    for _ in range(2000):
        short()
    time.sleep(0.5)

slow()
"""


@pytest.mark.needs("babeltrace2")
@pytest.mark.parametrize("context", ["vtid", "thread_name"])
def test_short_calls_are_dropped_and_their_counts_stay_in_their_caller(tmp_path, context):
    summary = record(tmp_path, SHORT_AND_LONG, *CALLS, "--min-duration", "0.45s", "-t", context)
    rows = rows_of(tmp_path / "trace")
    assert rows.keys() == {"__main__.<module>", "__main__.slow"}
    assert 2000 <= rows["__main__.slow"]["self"][FAULTS] < 2100
    assert "4 events written, 0 lost" in summary
    assert len(run("babeltrace2", tmp_path / "trace").stdout.splitlines()) == 4
    assert "calls under 450,000,000 ns were dropped" in pmutrace("report", tmp_path / "trace").stdout


def test_a_short_call_stays_if_it_holds_another_event(tmp_path):
    source = """
    import pmutrace

    def marked():
        with pmutrace.span("inner"):
            touch(1)

    marked()
    """
    record(tmp_path, source, *CALLS, "--min-duration", "1h")
    assert rows_of(tmp_path / "trace").keys() == {"__main__.<module>", "__main__.marked", "inner"}


@pytest.mark.needs("gcc")
def test_short_native_calls_are_dropped(tmp_path):
    (tmp_path / "app.c").write_text(
        "#include <unistd.h>\nvoid deep(int n) { if (n) deep(n - 1); }\n"
        "void slow(void) { for (int i = 0; i < 99; i++) deep(600); usleep(500000); }\nint main() { slow(); }"
    )
    run("gcc", "-finstrument-functions", "app.c", "-o", "app", cwd=tmp_path)
    pmutrace("record", "-o", tmp_path / "trace", "--calls", "--min-duration", "450ms", "--", tmp_path / "app")
    assert rows_of(tmp_path / "trace").keys() == {"main", "slow"}


def test_a_duration_needs_its_unit_and_calls():
    assert "20ms" in pmutrace("record", "--calls", "--min-duration", "5", "--", "true", check=False).stderr
    assert "add --calls" in pmutrace("record", "--min-duration", "5ms", "--", "true", check=False).stderr


def test_a_decorator_covers_the_work_of_any_callable(tmp_path):
    source = """
    import asyncio, functools
    from pmutrace import span

    async def work():
        await asyncio.sleep(0)
        touch(1000)

    class Handler:
        async def __call__(self):
            await work()

    def returns():
        touch(500)
        return work()

    def items():
        touch(1000)
        yield

    async def main():
        await span("instance")(Handler())()
        await span("partial")(functools.partial(Handler()))()
        await span("lambda")(lambda: work())()
        await asyncio.create_task(span("returns")(returns)())

    asyncio.run(main())
    list(span("generator")(functools.wraps(items)(lambda: items()))())
    """
    record(tmp_path, source)
    rows = rows_of(tmp_path / "trace")
    expected = dict.fromkeys(("instance", "partial", "lambda", "generator"), 1000) | {"returns": 1500}
    assert {name: row["total"][FAULTS] for name, row in rows.items()} == pytest.approx(expected, abs=80)
    assert {row["calls"] for row in rows.values()} == {1}


def test_a_returned_coroutine_warns_as_it_would_without_the_span():
    async def work():
        return 5

    decorated = product.span("a")(lambda: work())
    gc.collect()  # Otherwise an earlier test's garbage could add a ResourceWarning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert asyncio.run(decorated()) == 5
        decorated().close()
        assert caught == []
        decorated()
    assert [f"{work.__qualname__}' was never awaited" in str(each.message) for each in caught] == [True]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("python:*", {"call", "return", "gc_begin", "gc_end"}),
        ("python:call", {"call", "return"}),
        ("*", set()),
    ],
)
def test_a_session_records_calls_when_a_rule_names_them(tmp_path, pattern, names):
    pmutrace("create", "calls", f"--output={tmp_path}")
    try:
        pmutrace("enable-event", "-u", pattern)
        pmutrace("start")
        run(*python("import gc, pmutrace\npmutrace.tracepoint('a:b')()\n(lambda: gc.collect())()"))
    finally:
        pmutrace("destroy")
    found = {event["name"].removeprefix("python:") for event in view(tmp_path)}
    assert found - {"a:b", "resume", "yield"} == names
    assert not any("pmutrace.cli" in str(event) for event in view(tmp_path))


@pytest.mark.parametrize("has_tracer", [False, True])
def test_record_names_the_process_that_did_not_join(tmp_path, has_tracer):
    source = "import pmutrace\n" * has_tracer + "print(flush=True)\nimport sys\nsys.stdin.read()"
    with subprocess.Popen(python(source), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        said = pmutrace("record", "-o", tmp_path, "-p", server.pid, "--calls", "--", *python("pass")).stderr
    assert (f"process {server.pid} did not join" in said) == (not has_tracer)


@pytest.mark.parametrize("kept", ["PYTHONPATH", "PMUTRACE_BOARDS"])
def test_record_names_a_worker_whose_environment_was_trimmed(tmp_path, kept):
    source = f"""
    import os, subprocess, sys
    subprocess.run([sys.executable, "-c", "pass"], env={{"{kept}": os.environ["{kept}"]}})
    """
    assert "-c pass' was started" in record(tmp_path, source, *CALLS)


def test_a_counted_function_can_be_sent_to_joblib():
    source = """
    import joblib, pmutrace

    @pmutrace.count("page-faults")
    @pmutrace.span("square")
    def square(n):
        return n * n

    print(joblib.Parallel(n_jobs=2)(joblib.delayed(square)(n) for n in range(3)))
    """
    assert run(*python(source)).stdout == "[0, 1, 4]\n"


def test_a_notebook_cell_can_be_run_twice_and_shows_a_table(tmp_path):
    source = f"""
    import pmutrace

    for pages in (3000, 1000):
        with pmutrace.recording({str(tmp_path)!r}, ["perf:thread:page-faults"], calls=True, overwrite=True):
            with pmutrace.span("<b>"):
                touch(pages)
    rows = pmutrace.report({str(tmp_path)!r})
    assert [(row["name"], row["calls"]) for row in rows] == [("__main__.touch", 1), ("<b>", 1)], rows
    assert 1000 <= rows[0]["total"]["{FAULTS}"] < 1100 and rows.lost == 0
    assert "&lt;b&gt;</td>" in rows._repr_html_() and "__main__.touch" in repr(rows)
    """
    run(*python(TOUCH + textwrap.dedent(source)))


def test_overwrite_spares_other_files_and_a_recording_that_runs(tmp_path):
    source = f"""
    import os, pmutrace, pytest

    os.chdir({str(tmp_path)!r})
    for kept in ("a/thesis.txt", "b/kernel/sched.c"):
        os.makedirs(os.path.dirname(kept))
        open(kept, "w").close()
        with pytest.raises(pmutrace.Error, match="no part of a trace"):
            pmutrace.recording(kept[0], overwrite=True).__enter__()
        assert os.path.exists(kept)
    with pmutrace.recording("c"), pytest.raises(pmutrace.Error, match="still being recorded"):
        pmutrace.recording("c", overwrite=True).__enter__()
    """
    run(*python(source))
