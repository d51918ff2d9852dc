"""Budgets on a machine with no PMU, set-up functions, and fixtures under the marker."""

import json
import os
import subprocess
import sys

import pytest

SAVE, COMPARE, STRICT = "--counters-save=base.json", "--counters-compare=base.json", "--counters-strict"
BYTECODES, PEAK = "python/bytecodes/", "python/peak-bytes/"
WORK = """
    import math, threading, numpy

    def loop(size):
        total = 0
        for number in range(size):
            total += number

    def calls(size):
        for number in range(size):
            math.sqrt(number)

    def array(size):
        return numpy.ones(size * 10).sum()

    def thread(size):
        worker = threading.Thread(target=loop, args=(size * 2,))
        worker.start()
        worker.join()

    @pytest.mark.parametrize("work", [loop, calls, array, thread])
    def test_it(counters, work):
        counters(work, scaled(2000))
"""


@pytest.fixture(autouse=True)
def seed(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")


@pytest.mark.proof
def test_a_tenth_more_work_fails_and_the_same_passes_beside_a_busy_core(project, no_pmu, monkeypatch):
    project.write(WORK)
    project.run(SAVE, passed=4)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            for _ in range(100 if os.environ.get("PMUTRACE_PROOFS") else 1):
                assert "WARNING" not in project.run(COMPARE, STRICT, passed=4).text
        finally:
            hog.kill()
    monkeypatch.setenv("PERCENT", "110")
    result = project.run(COMPARE, failed=4)
    for name, gauge in (("loop", BYTECODES), ("calls", BYTECODES), ("array", PEAK), ("thread", BYTECODES)):
        result.stdout.re_match_lines([rf"test_it.py::test_it\[{name}\] +{gauge} .* WORSE"])
    assert "perf:thread:python" not in result.text


def test_gauges_have_calls_of_their_own_in_markers_and_in_the_option(project):
    project.write("""
        import tracemalloc

        def test_option(counters):
            counters(lambda: touch(500 if tracemalloc.is_tracing() else 100) and bytes(10**6))

        @pytest.mark.counter_budget({"python/bytecodes/": 1000, "python/peak-bytes/": 10**6})
        @pytest.mark.parametrize(("turns", "size"), [(10, 10), (1000, 10), (10, 2 * 10**6)])
        def test_marker(turns, size):
            for _ in range(turns):
                bytes(size)
    """)
    events = f"--counters-events={{page-faults,{PEAK}}},{BYTECODES}"
    counts = project.run(events, passed=2, failed=2).counts
    assert counts["test_option", "page-faults"] == pytest.approx(100, abs=2)
    assert counts["test_option", PEAK] == pytest.approx(10**6, abs=1000)


def test_the_default_needs_no_perf_event_open(project, no_pmu, monkeypatch):
    conftest = project.path / "conftest.py"
    conftest.write_text(conftest.read_text().replace("!= 1:", ">= 0:").replace("ENOENT", "EPERM"))
    project.write("def test_it(counters): counters(touch, scaled(100))")
    assert {event for _, event in project.run(SAVE, STRICT, passed=1).counts} == {BYTECODES, PEAK}
    monkeypatch.setenv("PERCENT", "110")
    project.run(COMPARE, failed=1)


def test_a_version_1_baseline_passes_and_seeds_and_zeros_get_warnings(project, no_pmu, monkeypatch):
    project.write("""
        def test_it(counters): counters(touch, 100)
        def test_free(counters): counters(sum, range(10))
    """)
    text = project.run(SAVE, "--counters-events=page-faults", passed=2).text
    assert "nothing guards test_it.py::test_free" in text
    assert text.count("WARNING") == 1
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    assert "PYTHONHASHSEED is 7, and was 0" in project.run(COMPARE, passed=2).text
    document = json.loads((project.path / "base.json").read_text())
    assert document.pop("hash_seed") == 0
    for figures in document["tests"].values():
        figures["page-faults"].pop("identity", None)
    (project.path / "base.json").write_text(json.dumps(document | {"version": 1}))
    monkeypatch.delenv("PYTHONHASHSEED")
    assert "PYTHONHASHSEED is unset" in project.run(COMPARE, STRICT, passed=2).text


def test_a_set_up_runs_uncounted_before_each_call(project):
    project.write("""
        def test_it(counters):
            items = []

            def prepare():
                items.append(touch(300))

            assert counters.with_setup(prepare)(lambda: touch(items.pop() // 3)) == 100
            assert items == []
            assert counters(dict, setup=len) == {"setup": len}
    """)
    assert project.run(passed=1).counts["test_it", "page-faults"] == pytest.approx(100, abs=2)


def test_the_marker_gives_each_call_new_fixtures(project):
    project.write("""
        import gc, logging, pytest_asyncio, tracemalloc

        pytestmark = pytest.mark.counter_budget({"page-faults": 150, "python/bytecodes/": 10**5})
        MADE, RUNS = [], []

        @pytest.fixture(scope="module")
        def shared():
            MADE.append(1)

        @pytest.fixture
        def stack(shared):
            yield [touch(300)]
            touch(300)

        @pytest_asyncio.fixture
        async def awaited():
            return [100]

        @pytest.fixture
        def breaks_later():
            yield
            RUNS.append(1)
            assert len(RUNS) < 12

        def test_files(tmp_path, monkeypatch):
            (tmp_path / "once").mkdir()
            monkeypatch.delenv("COLUMNS")

        def test_output(caplog, capsys, record_property):
            logging.getLogger().warning("once")
            print("once")
            record_property("mine", 1)
            assert len(caplog.records) == 1 and capsys.readouterr().out == "once\\n"

        class TestClass:
            @pytest.mark.parametrize("share", [3, 1])
            def test_own(self, stack, share):
                touch(stack.pop() // share)

        @pytest.mark.asyncio
        async def test_async(awaited):
            touch(awaited.pop())

        def test_teardown(breaks_later):
            pass

        def test_fails_later(stack):
            assert not tracemalloc.is_tracing() and gc.get_freeze_count() < 999

        def test_skips(stack):
            pytest.skip()

        def test_shared(shared):
            assert MADE == [1]
    """)
    result = project.run(
        "-rf", "--junitxml=out.xml", plugins=["asyncio"], passed=5, failed=2, errors=1, skipped=1
    )
    assert "FAILED test_it.py::TestClass::test_own[1]" in result.text
    assert "This was call 9" in result.text
    for test in ("TestClass::test_own[3]", "test_async"):
        assert result.counts[test, "page-faults"] == pytest.approx(100, abs=3)
    assert (project.path / "out.xml").read_text().count('name="mine"') == 1
