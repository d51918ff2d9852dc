"""What spans cost in a server: to write, to use through the middleware, and to read back as a table."""

from __future__ import annotations

import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from harness import PMUTRACE, Row, Unavailable, medians

CONTEXTS = [f"-tperf:thread:{name}" for name in ("page-faults", "task-clock", "context-switches")]
CONNECTIONS, ROUNDS = 50, 6

SPANS = """
import sys, time
if sys.argv[1] == "otel":
    from opentelemetry.sdk.trace import TracerProvider
    span = TracerProvider().get_tracer("bench").start_as_current_span
else:
    from pmutrace import span

def measure(count):
    start = time.thread_time_ns()
    for _ in range(count):
        with span("request"):
            pass
    return (time.thread_time_ns() - start) / count

measure(1000)
print(measure(int(sys.argv[2])))
"""

SERVER = """
import os, sys, uvicorn
from fastapi import FastAPI, Response

app = FastAPI()

@app.get("/")
async def empty():
    return Response()

@app.get("/clock")
async def clock():
    import time
    return Response(headers={"clock": str(time.process_time_ns())})

if sys.argv[2] == "recorded":
    from pmutrace.integrations.asgi import Middleware
    app.add_middleware(Middleware)
uvicorn.run(app, fd=int(sys.argv[1]), access_log=False, log_level="error")
"""

# Each prints the CPU time of its second pass, which leaves out the imports.
READ = """
import sys, time, pmutrace
read = (lambda: pmutrace.open_trace(sys.argv[1]).spans()) if sys.argv[2] == "spans" else (
    lambda: pmutrace.report(sys.argv[1]))
read()
start = time.process_time()
read()
print(time.process_time() - start)
"""


def printed(*command: str | Path) -> float:
    return float(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def cpu_time(*command: str | Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def ask(connections: list[socket.socket], path: str) -> bytes:
    """Send one request on each connection at once, and return the last response. Responses have no body."""
    for connection in connections:
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n".encode())
    for connection in connections:
        response = b""
        while not response.endswith(b"\r\n\r\n"):
            response += (more := connection.recv(4096))
            assert more, "the server closed the connection"
    return response


class Server:
    def __init__(self, prefix: list[str | Path]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            fd, self._address = listener.fileno(), listener.getsockname()
            command = [*prefix, sys.executable, "-c", SERVER, str(fd), "recorded" if prefix else "plain"]
            # Both servers get the same CPU, since one may be slower than another.
            command = ["taskset", "-c", str(max(os.sched_getaffinity(0))), *command]
            self._process = subprocess.Popen(command, pass_fds=[fd], stderr=subprocess.DEVNULL)

    def rate(self) -> float:
        """Requests for each second of the server's CPU time, so that the client's own does not count."""
        connections = [socket.create_connection(self._address) for _ in range(CONNECTIONS)]
        ask(connections, "/")
        start = self._clock(connections)
        for _ in range(ROUNDS):
            ask(connections, "/")
        spent = self._clock(connections) - start
        for connection in connections:
            connection.close()
        return CONNECTIONS * ROUNDS * 1e9 / spent

    def _clock(self, connections: list[socket.socket]) -> int:
        return int(ask(connections[:1], "/clock").partition(b"clock: ")[2].split()[0])

    def close(self) -> None:
        os.kill(self._process.pid, signal.SIGTERM)
        self._process.wait()


def rows(scratch: Path) -> Iterator[Row]:
    if not all(map(find_spec, ("opentelemetry", "fastapi", "uvicorn", "pyarrow"))):
        raise Unavailable("needs opentelemetry-sdk, fastapi, uvicorn and pyarrow")
    folders = (scratch / str(number) for number in count())

    def recorded(folder: Path) -> list[str | Path]:
        return [PMUTRACE, "record", "-o", folder, *CONTEXTS, "--"]

    spans = [sys.executable, "-c", SPANS]
    ours, peer = medians(
        lambda: printed(*recorded(next(folders)), *spans, "ours", "200000"),
        lambda: printed(*spans, "otel", "10000"),
        rounds=3,
    )
    yield Row("A span with three counters", "an OpenTelemetry SDK span with none", ours, peer, "ns", 0.05)

    servers = [Server(recorded(next(folders))), Server([])]
    try:
        ours, peer = medians(*(server.rate for server in servers), rounds=61)
    finally:
        for server in servers:
            server.close()
    work = "An empty FastAPI route, recorded through the middleware"
    yield Row(work, "unrecorded", ours, peer, "requests/s", 0.95, higher_is_better=True)

    printed(*recorded(trace := next(folders)), *spans, "ours", "1000000")
    read = [sys.executable, "-c", READ, trace]
    ours, peer = medians(*(partial(printed, *read, what) for what in ("spans", "report")), rounds=3)
    yield Row("`trace.spans()`, a million spans", "`pmutrace.report()`", ours * 1e3, peer * 1e3, "ms", 2)
    whole = f"import pmutrace; pmutrace.open_trace({str(trace)!r}).spans()"
    commands = [sys.executable, "-c", whole], [PMUTRACE, "report", trace]
    ours, peer = medians(*(partial(cpu_time, *command) for command in commands), rounds=3)
    yield Row("The same, from start to exit", "`pmutrace report`", ours * 1e3, peer * 1e3, "ms", 2)
