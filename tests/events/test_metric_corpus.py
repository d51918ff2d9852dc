"""Vendor metrics have the values that perf 6.12 gives for the same counts."""

import json
from pathlib import Path

import pytest

import pmutrace

CASES = [
    json.loads(line) for line in (Path(__file__).parent / "corpus/metrics.jsonl").read_text().splitlines()
]


def encoding(event):
    return [event.type, event.config, event.config1, event.exclude_user, event.exclude_kernel]


def count(kind, config, config1, exclude_user, exclude_kernel):
    mixed = kind * 7919 + config % 1000003 * 104729 + config1 % 1000003 * 31
    return 1000000 + (mixed + exclude_user * 1299709 + exclude_kernel * 15485863) % 9000011


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['cpuid']}-{case['metric']}")
def test_a_metric_has_perfs_value_from_events_that_perf_opens(case, machines):
    metric = pmutrace.metric(case["metric"], sysfs=machines[case["machine"]], cpuid=case["cpuid"])
    opened = [encoding(event) for event in metric.events]
    assert [event for event in opened if event not in case["opened"]] == []
    assert metric.evaluate([count(*event) for event in opened]) == pytest.approx(case["value"], abs=1e-6)
    assert metric.unit == case["unit"]
