"""Fixtures that record a small program, with `record` or with a run that the test starts and stops."""

import itertools
import json
import re
import subprocess
import sys
import textwrap

import pytest
from posted import Posted

from pmutrace import open_trace
from pmutrace.control.settings import USER, Channel, Rule

import support

PRELUDE = """\
import mmap, os, sys
import pmutrace
tick = pmutrace.tracepoint("test:tick", n=int)
def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1
"""


class Recorded:
    """A finished `record`."""

    def __init__(self, path, done):
        self.path, self.stdout, self.stderr = path, done.stdout, done.stderr
        self.written, self.lost = (
            int(number.replace(",", ""))
            for number in re.search(r"([\d,]+) events? written, ([\d,]+) lost", done.stderr).groups()
        )

    def events(self, *names):
        return list(open_trace(self.path).events(*names))

    def thread_contexts(self):
        """From Python 3.14 on, starting a thread makes a context, and so an event."""
        return len(self.values("tid", "python:spawn")) if sys.version_info >= (3, 14) else 0

    def values(self, field, *names):
        return [event[field] for event in self.events(*names)]

    def report(self):
        rows = json.loads(support.pmutrace("report", self.path, "--json").stdout)["rows"]
        return {row["name"]: row for row in rows}


@pytest.fixture
def script(user_path):
    def write(source, name="app.py", prelude=PRELUDE):
        (user_path / name).write_text(prelude + textwrap.dedent(source))
        return user_path / name

    return write


@pytest.fixture
def record(user_path, script):
    """Record some source, or with None a `command`. Each word of `contexts` is given to -t."""
    numbers = itertools.count()

    def run(source, *options, contexts="vtid", prefix=(), command=None, prelude=PRELUDE, **keywords):
        path = user_path / f"trace{next(numbers)}"
        command = command or [sys.executable, script(source, prelude=prelude)]
        types = [word for context in contexts.split() for word in ("-t", context)]
        line = [*prefix, *support.PMUTRACE, "record", "-o", path, *types, *options, "--", *command]
        return Recorded(path, support.run(*line, cwd=user_path, **keywords))

    return run


@pytest.fixture
def post(user_path):
    """Start a run of these channels, or else of one channel with these settings."""
    numbers = itertools.count()

    started = []

    def start(*channels, rules=(Rule("*"),), **settings):  # noqa: B008
        channels = channels or [Channel("channel0", USER, tuple(rules), **settings)]
        started.append(Posted(user_path / f"run{next(numbers)}", channels))
        return started[-1]

    yield start
    for each in started:
        each.recorder.close()


@pytest.fixture
def program(script):
    """A running program. Call this with a line of Python to have the program run it, and to wait for it."""
    source = """
        for line in sys.stdin:
            exec(line)
            print(flush=True)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script(source, "line_runner.py")], **pipes) as process:

        def tell(line, wait=True):
            print(line, file=process.stdin, flush=True)
            assert not wait or process.stdout.readline() == "\n"

        tell.process = process
        tell("pass")
        yield tell
        process.kill()
