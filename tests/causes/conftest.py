"""Record a small program, and give its report."""

import json
import sys
import textwrap

import pytest

import support

PRELUDE = """\
import mmap, sys, threading, time
import pmutrace
from pmutrace import span
def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1
def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
"""
FIELD = "perf_thread_page_faults"


class Recorded:
    def __init__(self, path, done):
        self.path, self.stdout, self.stderr = path, done.stdout, done.stderr
        self.json = json.loads(self.text("--json"))
        self.rows = {row["name"]: row for row in self.json["rows"] if row["kind"] in ("span", "function")}

    def text(self, *options):
        return support.pmutrace("report", self.path, *options).stdout

    def faults(self, figure):
        return {name: row[figure][FIELD] for name, row in self.rows.items()}


@pytest.fixture
def record(tmp_path):
    def run(source, *options):
        (tmp_path / "app.py").write_text(PRELUDE + textwrap.dedent(source))
        line = ["record", "-o", tmp_path / "trace", "-t", "perf:thread:page-faults", *options]
        return Recorded(
            tmp_path / "trace", support.pmutrace(*line, "--", sys.executable, tmp_path / "app.py")
        )

    return run
