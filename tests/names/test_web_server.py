"""Attach to a running gunicorn, and find a planted slow line and a planted sleep."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys

import pytest
from names.programs import rows

from support import pmutrace, python

pytestmark = [pytest.mark.needs("bpf"), pytest.mark.proof]
REQUESTS = 1000 if os.environ.get("PMUTRACE_PROOFS") else 15
# A request sleeps for 20 ms and computes for longer than that, so the time for the load grows with its size.
TIMEOUT = 120 + REQUESTS

APPLICATION = """import os, time
def price(items):
    items = sorted(items)
    sum(range(1_000_000))
    return items
def lookup():
    time.sleep(0.02)
def application(environ, start_response):
    price([2, 1])
    lookup()
    start_response("200 OK", [])
    return [b"%d" % os.getpid()]
"""
LOAD = """
    import http.client, sys
    for _ in range(int(sys.argv[2])):
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=60)
        connection.request("GET", "/")
        worker = connection.getresponse().read().decode()
    print(worker)
"""


@contextlib.contextmanager
def gunicorn(folder):
    """Run the application in gunicorn. Yields the port, and the pid of the worker."""
    (folder / "shop.py").write_text(APPLICATION)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", "gunicorn", f"--bind=fd://{fd}", "shop:application"]
        server = subprocess.Popen(command, pass_fds=[fd], cwd=folder, env=os.environ | {"HOME": str(folder)})
    try:
        yield port, int(subprocess.check_output([*python(LOAD), str(port), "1"]))
    finally:
        server.terminate()
        server.wait()


def test_a_slow_line_and_a_sleep_are_found(tmp_path):
    source = tmp_path / "shop.py"
    least_sleep = REQUESTS * 0.02e9 / 2  # The thread is on its CPU for the first and last moments of a sleep.
    with gunicorn(tmp_path) as (port, worker):
        load = ["-p", worker, "--", *python(LOAD), port, REQUESTS]
        pmutrace("record", "-o", tmp_path / "cpu", "-g", "-e", "cpu-clock", "-F", 999, *load, timeout=TIMEOUT)
        # Some kernels fire no tracepoint while pid 1 runs. A sleep whose end this hides is left out, and the
        # row is marked. If too much was left out, record again.
        for _ in range(10):
            shutil.rmtree(tmp_path / "waits", ignore_errors=True)
            pmutrace("record", "-o", tmp_path / "waits", "--off-cpu", *load, timeout=TIMEOUT)
            sleep = rows(tmp_path / "waits", "--by", "line")[f"{source}:7"]
            if sleep["self"]["off-cpu"] >= least_sleep or "unseen-switch" not in str(sleep["inexact"]):
                break
    lines = rows(tmp_path / "cpu", "--by", "line")
    assert next(iter(lines)) == f"{source}:4"
    assert list(rows(tmp_path / "cpu", "--callers", "price")) == ["application"]
    assert sleep["self"]["off-cpu"] >= least_sleep
    folded = pmutrace("export", tmp_path / "waits", "--format", "folded", "--kinds", "-o", "-").stdout
    slept = [line for line in folded.splitlines() if ";application_[p];lookup_[p];" in line]
    assert any("nanosleep_[k]" in line for line in slept)
    assert sum(int(line.rpartition(" ")[2]) for line in slept) == sleep["self"]["off-cpu"]
