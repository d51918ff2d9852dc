import shlex
import subprocess

import pytest

from support import pmutrace, python

# Each line of input is a statement. `emit(N)` writes N events, numbered on from the last.
SERVER = """
    import asyncio, mmap, os, pmutrace, sys, time
    point, n = pmutrace.tracepoint("app:step", n=int), 0
    def emit(count):
        global n
        for n in range(n, n + count): point(n)
        n += 1
    def touch(pages):
        memory = mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for i in range(pages): memory[i * mmap.PAGESIZE] = 1
    print(flush=True)
    for line in sys.stdin:
        exec(line.replace("\\\\n", "\\n"))
        print(flush=True)
"""


class Program:
    def __init__(self, prefix):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([*prefix, *python(SERVER)], text=True, bufsize=1, **pipes)
        self.pid = self.process.pid
        assert self.process.stdout.readline() == "\n"

    def __call__(self, statement):
        print(statement.replace("\n", "\\n"), file=self.process.stdin)
        assert self.process.stdout.readline() == "\n"


@pytest.fixture
def program():
    """Starts Python programs that run the statements that they are given."""
    started = []
    yield lambda prefix=(): started.append(Program(prefix)) or started[-1]
    for each in started:
        each.process.kill()
        each.process.communicate()


@pytest.fixture
def script(home, tmp_path):
    """Runs the commands between ';' in a folder of the test's own. Gives the last one's outcome."""

    def run(text, check=True):
        *first, last = filter(str.strip, text.replace(";", "\n").splitlines())
        for line in first:
            pmutrace(*shlex.split(line), cwd=tmp_path)
        return pmutrace(*shlex.split(last), cwd=tmp_path, check=check)

    yield run
    pmutrace("destroy", "--all", check=False)
