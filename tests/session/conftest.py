import shlex
import subprocess

import pytest

from support import pmutrace, python

# Each line of input is "NAME COUNT": emit so many events, numbered on from the last, then answer.
SERVER = """
    import logging, pmutrace, sys
    points = {name: pmutrace.tracepoint(f"app:{name}", n=int) for name in ("a", "b", "c")}
    db = logging.getLogger("db")
    points["log"] = lambda n: (db.warning("w%d", n), db.error("e%d", n))
    logging.getLogger().addHandler(logging.NullHandler())
    n = 0
    print(flush=True)
    for line in sys.stdin:
        name, count = line.split()
        for _ in range(int(count)):
            points[name](n)
            n += 1
        print(flush=True)
"""


class Program:
    def __init__(self, prefix):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([*prefix, *python(SERVER)], text=True, bufsize=1, **pipes)
        self.pid = self.process.pid
        assert self.process.stdout.readline() == "\n"

    def emit(self, names, count=1):
        for name in names.split():
            print(name, count, file=self.process.stdin)
            assert self.process.stdout.readline() == "\n"


@pytest.fixture
def program():
    """Starts Python programs that emit events when told to."""
    started = []
    yield lambda prefix=(): started.append(Program(prefix)) or started[-1]
    for each in started:
        each.process.communicate(timeout=30)
        assert each.process.returncode == 0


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
