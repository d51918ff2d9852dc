"""Metrics of hardware counters, on a loop of known length."""

import json
import re
import shlex

import pytest

from support import pmutrace, python

LENGTHS = {"short": 20_000_000, "long": 60_000_000}


def spans(loop):
    return python(f"""
        {loop.source}
        import pmutrace
        loop(2)
        for name, length in {LENGTHS}.items():
            with pmutrace.span(name):
                loop(length)
    """)


def crowd(pmu):
    """More counters than any PMU has. The same event in other modes is another counter."""
    modes = [f"{place}{guest}" for place in ("u", "k", "uk") for guest in ("", "H")]
    events = ("instructions", "cycles", f"r{pmu.instructions:x}", f"r{pmu.cycles:x}")
    return [f"{event}:{mode}" for event in events for mode in modes]


def test_a_metric_of_each_span_matches_the_loops_instructions_and_cycles(pmu, loop, trace):
    pmutrace("record", "-o", trace, "-M", "ipc,instructions / 1e6", "--", *spans(loop))

    rows = json.loads(pmutrace("report", "--json", trace).stdout)["rows"]
    metrics = {row["name"]: row["metrics"] for row in rows}
    for name, length in LENGTHS.items():
        assert metrics[name]["instructions / 1e6"] * 1e6 == pmu.about(length)
        assert pmu.fits(length / metrics[name]["ipc"], length), metrics


def test_metrics_that_do_not_fit_are_refused_before_the_command_with_a_set_that_does(pmu, trace):
    ran = trace.parent / "ran"
    command = python(f"open({str(ran)!r}, 'w')")
    refused = pmutrace("record", "-o", trace, "-M", f"ipc,{' + '.join(crowd(pmu))}", "--", *command, check=1)
    assert "do not fit the PMU together" in refused.stderr and not ran.exists()

    fitting = shlex.split(re.search("these fit: (.*)", refused.stderr)[1])
    assert fitting == ["-M", "ipc"]
    pmutrace("record", "-o", trace, *fitting, "--", *command)
    assert ran.exists()


def test_stat_marks_a_metric_of_multiplexed_counts(pmu, loop):
    def metric(formula):
        lines = pmutrace("stat", "-j", "-M", formula, "--", loop.program, "400000000").stderr.splitlines()
        return json.loads(lines[-1])

    exact = metric("cpi")
    assert exact["status"] == "counted" and pmu.fits(exact["value"] * 1e8, 1e8)
    shared = metric(" + ".join(crowd(pmu)))
    assert (shared["status"], shared["note"]) == ("estimated", "from multiplexed counts")


def test_counters_of_both_domains_are_checked_together(pmu, trace):
    if not pmu.emulated:
        pytest.skip("it needs the guest's seven counters")
    specs = crowd(pmu)[:4]
    contexts = [word for spec in specs for word in ("-t", f"perf:{spec}")]
    refused = pmutrace("record", "-o", trace, "-e", "sched:sched_switch", *contexts, "--", "true", check=1)
    assert "the kernel's perf:cpu contexts share the PMU" in refused.stderr
