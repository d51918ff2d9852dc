import pytest
from session.driving import Program, script  # noqa: F401

# Each line of input is a statement. `emit(N)` writes N events, whose numbers keep counting up.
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


class Interpreter(Program):
    def __call__(self, statement):
        self.send(statement.replace("\n", "\\n"))


@pytest.fixture
def program():
    """Starts Python programs that run the statements that they are given."""
    started = []

    def start(prefix=()):
        started.append(Interpreter(SERVER, prefix))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.communicate()
