"""A short, seeded run of the fuzzer."""

import sys
from pathlib import Path

import pytest

from support import run


@pytest.mark.needs("gcc")
def test_mutated_traces_cause_no_sanitizer_error():
    done = run(sys.executable, Path(__file__).with_name("fuzz.py"), "--rounds", 600, timeout=600)
    inputs, _, decoded, _ = done.stdout.split()
    assert int(inputs) // 2 < int(decoded) < int(inputs)
