"""The fixture and the marker, in a pytest of their own with real counters."""

import json
import shlex
import sys
import xml.etree.ElementTree as ElementTree

import pytest

from support import PMUTRACE, pmutrace, run, unprivileged

FAULTS = "page-faults"


def about(faults, slack=2):
    return pytest.approx(faults, abs=slack)


def test_the_fixture_returns_the_result_and_reports_each_call(project):
    project.write("""
        def test_two(counters):
            assert counters(touch, 300) == 300
            assert counters(touch, pages=40) == 40

        def test_first_result(counters):
            numbers = iter(range(1000))
            assert counters(next, numbers) == 0

        def test_keywords(counters):
            assert counters(dict, function=1, self=2) == {"function": 1, "self": 2}
    """)
    counts = project.run("--junitxml=report.xml", "-Werror", passed=3).counts
    assert counts["test_two", FAULTS] == about(300)
    assert counts["test_two #2", FAULTS] == about(40)
    assert counts["test_first_result", FAULTS] == 0
    case = ElementTree.parse(project.path / "report.xml").find(".//testcase[@name='test_two']")
    properties = {entry.get("name"): int(entry.get("value")) for entry in case.iter("property")}
    assert properties["counters.page-faults"] == counts["test_two", FAULTS]
    assert properties["counters.page-faults #2"] == counts["test_two #2", FAULTS]


def test_a_marker_limits_the_fixtures_calls_or_else_the_whole_test(project):
    project.write("""
        import unittest

        pytestmark = pytest.mark.counter_budget({"page-faults": 200})

        def test_within(counters):
            touch(1000)
            counters(touch, 190)

        def test_over(counters):
            counters(touch, 210)

        @pytest.mark.parametrize("pages", [190, 210])
        def test_body(pages, tmp_path):
            touch(pages)

        @pytest.mark.counter_budget({" page-faults ": 500})
        def test_own_marker_wins():
            touch(400)

        @pytest.mark.counter_budget({"page-faults": 0})
        def test_nothing_costs_nothing():
            pass

        class Case(unittest.TestCase):
            def test_method(self):
                touch(210)

        class AsyncCase(unittest.IsolatedAsyncioTestCase):
            async def test_method(self):
                touch(190)
    """)
    result = project.run("-rf", passed=5, failed=3)
    for test in ("test_over", "test_body[210]", "Case::test_method"):
        assert f"FAILED test_it.py::{test} - " in result.text
    result.stdout.re_match_lines([r"page-faults: 21\d per call \(noise \d\) is over the budget of 200"])
    assert result.counts["AsyncCase::test_method", FAULTS] == about(190)


def test_code_is_warmed_up_and_repeated_before_it_is_judged(project):
    project.write("""
        pytestmark = pytest.mark.counter_budget({"page-faults": 5})

        def costing(costs):
            return lambda costs=iter(costs): (pages := next(costs, 0)) and touch(pages)

        def test_cold_start(counters):
            counters(costing([257, 241]))

        def test_allocator(counters):
            counters(bytearray, 1 << 20)

        def test_rare_spikes(counters):
            counters(costing([0, 0, 0, 0, 900] * 20))

        def test_passing_disturbance(counters):
            counters(costing([300] * 20))
    """)
    project.run(passed=4)


def test_threads_and_children_that_the_code_starts_are_counted(project):
    project.write("""
        import subprocess, sys, threading
        from concurrent.futures import ThreadPoolExecutor

        def in_thread(pages):
            thread = threading.Thread(target=touch, args=(pages,))
            thread.start()
            thread.join()

        def in_child(pages):
            subprocess.check_call([sys.executable, "-Sc", f"import workloads; workloads.touch({pages})"])

        def test_thread(counters):
            counters(in_thread, 1000)

        def test_pool_that_outlives_the_first_call(counters):
            with ThreadPoolExecutor(1) as pool:
                counters(lambda: pool.submit(touch, 1000).result())

        def test_child(counters):
            counters(in_child, 1)
            counters(in_child, 1001)

        def test_earlier_pool(counters):
            with ThreadPoolExecutor(1, "earlier") as pool:
                pool.submit(int).result()
                counters(lambda: pool.submit(touch, 1000).result())
    """)
    result = project.run(passed=4)
    assert result.counts["test_thread", FAULTS] == about(1000, 10)
    assert result.counts["test_pool_that_outlives_the_first_call", FAULTS] == about(1000, 10)
    assert result.counts["test_child #2", FAULTS] - result.counts["test_child", FAULTS] == about(1000, 30)
    assert "the work of thread 'earlier_0' is not counted" in result.text


def test_async_tests_count_what_is_awaited(project):
    project.write("""
        import asyncio

        async def later(pages):
            await asyncio.sleep(0)
            return touch(pages)

        async def work(pages):
            return await asyncio.to_thread(touch, pages) + await later(pages)

        @pytest.mark.asyncio
        async def test_awaited(counters):
            assert await counters(work, 100) == 200
            assert await counters(lambda: asyncio.gather(later(100), later(100))) == [100, 100]
            assert counters(touch, 50) == 50

        def test_from_plain_code(counters):
            assert counters(work, 100) == 200

        @pytest.mark.asyncio
        @pytest.mark.counter_budget({"page-faults": 250})
        @pytest.mark.parametrize("pages", [100, 150])
        async def test_body(pages):
            await work(pages)

        @pytest.mark.asyncio
        async def test_forgotten_await(counters):
            counters(work, 100)
    """)
    result = project.run("-rf", plugins=["asyncio"], passed=3, failed=2)
    for test in ("test_awaited", "test_awaited #2", "test_from_plain_code", "test_body[100]"):
        assert result.counts[test, FAULTS] == about(200, 10)
    assert "FAILED test_it.py::test_body[150]" in result.text
    assert "write 'await counters(function)'" in result.text


def test_a_budget_on_a_lacking_counter_never_passes(project, no_pmu):
    project.write("""
        @pytest.mark.counter_budget({"instructions:u": 10**12})
        def test_lacking(counters):
            assert counters(touch, 1) == 1

        @pytest.mark.counter_budget({"no_such_pmu/event=1/": 10**12})
        def test_unknown_here():
            pass

        @pytest.mark.counter_budget({"instructions:u": 10**12, "page-faults": 10})
        def test_the_other_limit_still_holds():
            touch(50)

        def test_default(counters):
            counters(touch, 1)
    """)
    result = project.run(passed=1, skipped=2, failed=1)
    result.stdout.fnmatch_lines(["SKIPPED * test_it.py:*: cannot count instructions:u: *no hardware PMU*"])
    assert "(--counters-strict)" in project.run("--counters-strict", passed=1, failed=3).text
    project.run("-k", "default", "--counters-events", "cycles,page-faults", skipped=1)


def test_the_events_option_replaces_the_defaults(project):
    project.write("def test_it(counters): counters(touch, 100)")
    counts = project.run("--counters-events", "minor-faults,task-clock", passed=1).counts
    assert set(counts) == {("test_it", "minor-faults"), ("test_it", "task-clock")}
    assert counts["test_it", "minor-faults"] == about(100)


def test_an_ordinary_user_is_held_to_a_budget(project):
    project.write("""
        @pytest.mark.counter_budget({"page-faults": 100})
        def test_over():
            touch(110)
    """)
    command = [sys.executable, "-B", "-m", "pytest", "-ppmutrace.pytest_plugin", "-pno:cacheprovider"]
    assert "over the budget of 100" in run(*unprivileged(), *command, check=1).stdout


def test_mistakes_fail_with_their_cause(project):
    project.write("""
        budget = pytest.mark.counter_budget

        @pytest.mark.parametrize("_", [pytest.param(0, marks=mark) for mark in [
            budget(), budget({}), budget(page_faults=1), budget({"page-faults": "9"}), budget({1: 1}),
            budget({"page-faults": float("nan")}), budget({"page-faults": -1}), budget({"cs,faults": 1}),
            budget({"{cs": 1}),
        ]])
        def test_marker(_):
            pass

        @budget({"page-faults": 10})
        def test_unused(counters):
            pass

        def test_called_too_soon(counters):
            counters(touch(1))

        def test_generator(counters):
            counters(lambda: (touch(1) for _ in range(3)))

        def test_nested(counters):
            counters(counters, touch, 1)

        def test_swallowed(counters):
            with pytest.raises(ZeroDivisionError):
                counters(divmod, 1, 0)

        def test_not_repeatable(counters, tmp_path):
            counters((tmp_path / "once").mkdir)
    """)
    text = project.run("-rN", errors=9, failed=6).text
    for cause in (
        "takes one dictionary",
        "the limit for 'page-faults' is '9'",
        "names several events",
        "never called counters",
        "not counters(f(x))",
        "returns a generator",
        "cannot nest",
        "the function raised an exception",
        "This was call 2",
    ):
        assert cause in text


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--counters-tolerance=-1", "not a percentage"),
        ("--counters-tolerance=1,5", "not a percentage"),
        ("--counters-tolerance=nan", "not a percentage"),
        ("--counters-events=page-fualts", "did you mean 'page-faults'"),
        ("--counters-compare=absent.json", "absent.json: No such file"),
        ("--counters-compare=", "needs a file's name"),
        ("--counters-save=.", "not a regular file"),
        ("--counters-save=workloads.py/base.json", "not a writable folder"),
    ],
)
def test_a_bad_option_stops_the_run_before_any_test(project, option, cause):
    project.write("def test_it(counters): open('ran', 'w')")
    result = project.run(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert cause in result.text
    assert "Traceback" not in result.text
    assert not (project.path / "ran").exists()


def test_measuring_leaves_the_process_as_it_was(project):
    project.write("""
        import gc

        def state():
            huge_pages = [line for line in open("/proc/self/status") if "THP" in line]
            return sorted(os.listdir("/proc/self/fd")), huge_pages, gc.get_freeze_count() > 999

        def test_it(counters):
            before, calls = state(), iter(range(13))
            counters(touch, 1)
            assert state() == before
            with pytest.raises(StopIteration):
                counters(next, calls)
            assert state() == before
            open("checked", "w").close()
    """)
    project.run(failed=1)
    assert (project.path / "checked").exists()


@pytest.mark.parametrize("allocator", ["malloc", "debug"])
def test_other_allocators_are_left_alone(project, monkeypatch, allocator):
    monkeypatch.setenv("PYTHONMALLOC", allocator)
    project.write("def test_it(counters): counters(touch, 100)")
    assert project.run(passed=1).counts["test_it", FAULTS] == about(100)


def test_a_project_that_does_not_use_it_loads_only_the_hooks(project):
    project.write("def test_it(): pass")
    project.pytester.makeconftest("""
        import sys

        def pytest_unconfigure():
            ours = ("pmutrace.pytest_plugin", "pmutrace.isolation", "pmutrace.counting", "pmutrace.events")
            print("loaded:", sorted(name for name in sys.modules if name.startswith(ours)))
    """)
    result = project.run(passed=1)
    assert "loaded: ['pmutrace.pytest_plugin']" in result.outlines
    assert "counters" not in str(result.stdout)


def test_the_command_in_a_failure_leads_diff_to_the_function(project, monkeypatch):
    project.write("""
        def steady():
            with mmap.mmap(-1, 500 * mmap.PAGESIZE) as memory:
                memory[:: mmap.PAGESIZE] = bytes(500)

        def culprit():
            with mmap.mmap(-1, scaled(500) * mmap.PAGESIZE) as memory:
                memory[:: mmap.PAGESIZE] = bytes(scaled(500))

        @pytest.mark.counter_budget({"page-faults": 1010})
        @pytest.mark.parametrize("text", ["it's $HOME"])
        def test_it(text):
            steady()
            culprit()
    """)
    monkeypatch.setenv("PYTEST_ADDOPTS", "-ppmutrace.pytest_plugin")
    monkeypatch.setenv("PERCENT", "120")
    failure = project.run(failed=1).outlines
    line = next(line for line in failure if line.startswith("  pmutrace record "))
    assert "1 skipped" in run(*PMUTRACE, *shlex.split(line)[1:]).stdout
    monkeypatch.setenv("PERCENT", "100")
    run(*PMUTRACE, *shlex.split(line.replace("trace-new", "trace-old"))[1:])

    def own_faults(trace):
        rows = json.loads(pmutrace("report", trace, "--json").stdout)["rows"]
        return {row["name"]: (row["calls"], row["self"]["perf_thread_page_faults"]) for row in rows}

    old, new = own_faults("trace-old"), own_faults("trace-new")
    culprit = next(name for name in new if "culprit" in name)
    assert new[culprit][0] == old[culprit][0]
    assert new[culprit][1] - old[culprit][1] == about(100 * new[culprit][0], 20)
    diff = next(line for line in failure if line.startswith("  pmutrace diff "))
    assert "culprit" in pmutrace(*shlex.split(diff)[1:]).stdout.splitlines()[1]


def test_a_name_that_no_machine_can_count_is_an_error_and_not_a_skip(project):
    causes = {
        "python/peak_bytes/": "did you mean 'peak-bytes'?",
        "python/bytecodes/u": "a gauge takes no modifiers",
        "bytecodes": "'bytecodes': did you mean the gauge 'python/bytecodes/'?",
        "python/bytecodes": "'python/bytecodes': did you mean the gauge",
        "Python:Peak_Bytes": "did you mean the gauge 'python/peak-bytes/'?",
        "page-fualts": "did you mean 'page-faults'?",
        "instrutions:u": "did you mean 'instructions'?",
        "IPC": "'IPC' is a metric",
    }
    project.write(f"""
        def limited(*specs):
            return [pytest.param(s, marks=pytest.mark.counter_budget({{s: 1e6}})) for s in specs]

        @pytest.mark.parametrize("spec", limited(*{list(causes)}, "other_cpus.event", "page-faults"))
        def test_it(spec):
            pass
    """)
    text = project.run(errors=len(causes), skipped=1, passed=1).text
    assert [cause for cause in causes.values() if cause not in text] == []
    assert "1,000,000  ok" in text
