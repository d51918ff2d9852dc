"""Reports on a real Dask cluster on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from analysis.synthetic import FAULTS, Process

from pmutrace import Error
from pmutrace.analysis import fanout

from support import PMUTRACE, pmutrace

# This makes a worker wait inside its first task, so that the test can kill it in the middle of that task.
PRELOAD = """
import os, pathlib, time
from pmutrace.analysis import summary

def held(folder, reader=summary.Reader):
    here = pathlib.Path(__file__).parent
    (here / f"busy-{os.getpid()}").touch()
    while not (here / "go").exists():
        time.sleep(0.02)
    return reader(folder)

summary.Reader = held
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address and the two workers."""
    (tmp_path / "hold.py").write_text(PRELOAD)
    started = []

    def dask(*arguments):
        common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *common]
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
        with open(tmp_path / f"dask-{len(started)}.log", "w") as log:
            started.append(subprocess.Popen(command, stdout=log, stderr=log, env=environment))

    try:
        where = tmp_path / "scheduler.json"
        dask("scheduler", "--port", "0", "--scheduler-file", where)
        wait_for(lambda: where.exists() and where.read_text().rstrip().endswith("}"))
        address = json.loads(where.read_text())["address"]
        for _ in range(2):
            dask("worker", address, "--nthreads", "1", "--no-nanny", "--preload", "hold")
        logs = [tmp_path / f"dask-{number}.log" for number in (1, 2)]
        wait_for(lambda: all("Registered to" in log.read_text() for log in logs))
        yield address, started[1:]
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_result_though_a_worker_dies_and_a_trace_is_bad(cluster, tmp_path):
    address, workers = cluster
    traces = []
    for number in range(1, 7):
        app = Process(hostname=f"host{number}")
        app.span("shared", number)
        app.span(f"only{number}", 100)
        traces.append(app.save(tmp_path / f"trace{number}"))
    (traces[2] / "metadata").write_text("no metadata")
    local = pmutrace("report", *traces, "--json", check=4)

    command = [*PMUTRACE, "report", *traces, "--json", "--scheduler", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as remote:
        try:
            wait_for(lambda: all((tmp_path / f"busy-{worker.pid}").exists() for worker in workers))
            workers[0].send_signal(signal.SIGKILL)
            (tmp_path / "go").touch()
            output, errors = remote.communicate(timeout=120)
        finally:
            remote.kill()
    assert (remote.returncode, output, errors) == (4, local.stdout, local.stderr)
    assert f"left out {traces[2]}" in errors
    [shared] = [row for row in json.loads(output)["rows"] if row["name"] == "shared"]
    assert (shared["calls"], shared["total"]) == (5, {FAULTS: 18})


def test_a_scheduler_that_does_not_answer_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(fanout, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(Error, match="cannot reach a Dask scheduler"):
            list(fanout.each(len, ["trace"], f"tcp://127.0.0.1:{deaf.getsockname()[1]}"))
