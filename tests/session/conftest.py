import pytest
from session.driving import Program, script  # noqa: F401

# Each line of input is "NAME COUNT". The program emits that many events, whose numbers keep counting up.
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


class Emitter(Program):
    def emit(self, names, count=1):
        for name in names.split():
            self.send(f"{name} {count}")


@pytest.fixture
def program():
    """Starts Python programs that emit events when told to."""
    started = []

    def start(prefix=()):
        started.append(Emitter(SERVER, prefix))
        return started[-1]

    yield start
    for each in started:
        each.process.communicate(timeout=30)
        assert each.process.returncode == 0
