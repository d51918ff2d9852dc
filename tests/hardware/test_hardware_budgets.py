"""Budgets on instructions, in a pytest of their own."""

import json

import pytest

RUNS = 7


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return lambda *arguments: pytester.runpytest_subprocess(
        "-ppmutrace.pytest_plugin", "--tb=line", *arguments
    )


def test_two_percent_more_instructions_is_caught_every_time(pmu, loop, pytester, run_pytest, monkeypatch):
    pytester.makepyfile(f"""
        {loop.source}
        import os, threading, pytest

        PERCENT = int(os.environ["PERCENT"])

        def native():
            loop(20_000 * PERCENT)

        def interpreted():
            return sum(len(str(n)) for n in range(1000, 1000 + 10 * PERCENT))

        def threaded():
            thread = threading.Thread(target=loop, args=(50_000 * PERCENT,))
            thread.start()
            thread.join()

        @pytest.mark.parametrize("run", range({RUNS}))
        @pytest.mark.parametrize("work", [native, interpreted, threaded])
        def test_it(counters, work, run):
            counters(work)
    """)
    monkeypatch.setenv("PERCENT", "100")
    run_pytest("--counters-save=base.json").assert_outcomes(passed=3 * RUNS)
    saved = json.loads((pytester.path / "base.json").read_text())["tests"]
    native = [figures["instructions:u"]["value"] for test, figures in saved.items() if "native" in test]
    assert native == pmu.about([2_000_000] * RUNS)

    monkeypatch.setenv("PYTHONHASHSEED", "12345")
    run_pytest("--counters-compare=base.json", "--counters-strict").assert_outcomes(passed=3 * RUNS)

    monkeypatch.setenv("PERCENT", "102")
    result = run_pytest("--counters-compare=base.json")
    result.assert_outcomes(failed=3 * RUNS)
    assert sum("instructions:u" in line and line.endswith("WORSE") for line in result.outlines) == 3 * RUNS


def test_an_absolute_limit_on_instructions_leaves_out_the_measuring(loop, pytester, run_pytest):
    pytester.makepyfile(f"""
        {loop.source}
        import pytest

        @pytest.mark.counter_budget({{"instructions:u": 5_000_000, "page-faults": 200}})
        @pytest.mark.parametrize("length", [4_950_000, 5_000_002])
        def test_it(length):
            loop(length)

        @pytest.mark.counter_budget({{"instructions:u": 500}})
        def test_nothing(counters):
            counters(lambda: None)
    """)
    result = run_pytest("--counters-strict")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*5000002*instructions:u*OVER BUDGET"])
