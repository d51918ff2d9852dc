"""Counters and other contexts, and the filters that read them."""

import os

import pytest
from core.driving import PAGE, channel, contexts

from pmutrace.control.settings import Rule


@pytest.mark.parametrize("mapped", ["1", "0"])
def test_a_counter_has_the_programs_faults_and_none_of_the_cores(post, launch, monkeypatch, mapped):
    monkeypatch.setenv("PMUTRACE_MAPPED_READS", mapped)
    run, driver = post(contexts=contexts("perf:thread:page-faults")), launch("plain")
    driver.emit(5000, PAGE // 10)
    driver("touch", 0, 1)
    driver("touch", 0, 300)
    assert run.stop().notes == ()
    faults = run.values("perf_thread_page_faults")
    assert faults[-1] - faults[-2] == 300
    assert faults[4999] - faults[0] < 10  # The stream took 500 pages meanwhile.


def test_contexts_are_those_of_the_process(post, launch):
    run, driver = post(contexts=contexts("vpid", "procname", "vuid", "vgid", "pid_ns")), launch()
    driver.emit()
    run.stop()
    (event,) = run.events()
    found = [event[field] for field in ("vpid", "procname", "vuid", "vgid", "pid_ns")]
    assert found == [
        driver.process.pid,
        "address",
        os.getuid(),
        os.getgid(),
        os.stat("/proc/self/ns/pid").st_ino,
    ]


FILTERS = {
    "n < 3": [0, 1, 2],
    "n & 1 && !(n > 5)": [1, 3, 5],
    "n == 2 || n >= 8": [2, 8, 9],
    'text == "xxxxxxx*"': [7, 8, 9],
    'text != "x*"': [0],
    "n > 7.5": [8, 9],
    "absent == 1 || n == 1": [],
    '$ctx.procname == "addr*" && n == 4': [4],
    "$ctx.vtid == 0": [],
}


def test_each_run_gets_what_its_filter_passes(post, launch):
    runs = {text: post(rules=[Rule("*", filter=text)]) for text in FILTERS}
    driver = launch()
    for size in range(10):
        driver.emit(1, size)
    assert [run.stop().lost for run in runs.values()] == [0] * len(FILTERS)
    assert {text: run.values() for text, run in runs.items()} == FILTERS


def test_an_event_that_two_rules_pass_is_written_once_to_each_channel(post, launch):
    rules = [Rule("test:*", filter="n < 2"), Rule("*", filter="n < 3"), Rule("*", exclude=("test:tick",))]
    run, driver = post(channel("one", rules), channel("two", rules[:1])), launch()
    driver.emit(5)
    assert run.stop().written == 5
    assert run.values() == [0, 0, 1, 1, 2]
