"""A short, seeded run of the fuzzer."""

import os
import sys
from pathlib import Path

import pytest

from support import run


@pytest.mark.proof
@pytest.mark.needs("gcc")
def test_mutated_files_cause_no_sanitizer_error():
    rounds = 20_000 if os.environ.get("PMUTRACE_PROOFS") else 400
    done = run(sys.executable, Path(__file__).with_name("fuzz.py"), "--rounds", rounds, timeout=1800)
    read, _, unwound, _ = done.stdout.split()
    assert rounds // 3 < int(read) < rounds < int(unwound)
