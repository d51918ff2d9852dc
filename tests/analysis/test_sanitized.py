"""The C fold under ASan and UBSan."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest

from support import run

NATIVE = Path(__file__).parents[2] / "native"
ROUNDS = 30


@pytest.mark.needs("gcc")
def test_events_in_any_order_cause_no_sanitizer_error_and_the_sums_agree(tmp_path):
    flags = ["-shared", "-fPIC", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    includes = [f"-I{NATIVE / name}" for name in ("include", "core", "python")]
    includes += [f"-I{sysconfig.get_path('include')}", "-DPY_SSIZE_T_CLEAN"]
    run("gcc", *flags, *includes, *NATIVE.glob("fold/*.c"), "-o", tmp_path / "fold.so", timeout=600)
    runtime = run("gcc", "-print-file-name=libasan.so").stdout.strip()
    environment = os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    script = Path(__file__).with_name("disorder.py")
    done = run(sys.executable, script, tmp_path / "fold.so", tmp_path, ROUNDS, env=environment, timeout=600)
    assert len(done.stdout.splitlines()) == 3 * ROUNDS
