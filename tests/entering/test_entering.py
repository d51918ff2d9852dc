"""`record -p PID --calls` enters a running Python, or says why that did not join."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import PMUTRACE, pmutrace, run, unprivileged

TARGET = os.environ.get("PMUTRACE_TEST_TARGET_PYTHON", sys.executable)
# It reads commands. A signal or a short timeout lets its main thread run Python code meanwhile.
SERVER = """
import os, select, sys
def handle(): pass
def state():
    tools = [sys.monitoring.get_tool(n) for n in range(6)] if hasattr(sys, "monitoring") else []
    descriptors = os.listdir("/proc/self/fd")
    return sorted(sys.modules), sys.path, dict(os.environ), len(sys.meta_path), tools, descriptors
print("ready", flush=True)
while True:
    if select.select([0], [], [], eval(sys.argv[1]))[0]:
        if not (command := os.read(0, 100)):
            break
        print(eval(command), flush=True)
"""


@functools.cache
def can_be_entered():
    return run(TARGET, "-c", "import sys; print(hasattr(sys, 'remote_exec'))").stdout == "True\n"


@pytest.fixture
def new_python():
    if not can_be_entered():
        pytest.skip("the target must be Python 3.14 or later")


@contextlib.contextmanager
def server(*options, timeout=0.01, prefix=(), preamble=""):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*prefix, TARGET, *options, "-c", preamble + SERVER, repr(timeout)]
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
            assert (*process.communicate(timeout=60), process.returncode) == ("", "", 0)
        finally:
            process.kill()


def ask(process, command):
    process.stdin.write(command)
    process.stdin.flush()
    return process.stdout.readline()


def has_joined(process):
    return "ledger" in Path(f"/proc/{process.pid}/maps").read_text()


def record_ten_calls(process, trace):
    command = [*PMUTRACE, "record", "-o", trace, "-p", str(process.pid), "--calls", "sh", "-c", "echo; cat"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as recorder:
        recorder.stdout.readline()
        while not has_joined(process) and recorder.poll() is None:
            ask(process, "0")
        ask(process, "[handle() for _ in range(10)]")
        said = recorder.communicate(timeout=60)[1]
    assert recorder.returncode == 0 and "did not join" not in said, said
    rows = json.loads(pmutrace("report", trace, "--json").stdout)["rows"]
    return next(row["calls"] for row in rows if row["name"].endswith("handle"))


def test_a_process_is_entered_twice_and_left_as_it_was(new_python, tmp_path, home):
    with server() as process:
        before = ask(process, "state()")
        for name in "ab":
            assert record_ten_calls(process, tmp_path / name) == 10
            while has_joined(process):
                ask(process, "handle()")
            assert ask(process, "state()") == before
    assert not list(home.glob("*/enter-*"))


@pytest.mark.needs("root")
def test_root_enters_another_users_process_that_has_another_home(new_python, tmp_path):
    if run(*unprivileged()[:4], TARGET, "-c", "", check=False).returncode:
        pytest.skip("the target's Python is out of other users' reach")
    with server(prefix=["env", "-u", "PMUTRACE_HOME", *unprivileged()[:4]]) as process:
        assert record_ten_calls(process, tmp_path) == 10


def test_a_process_that_sleeps_is_named_and_its_late_entry_does_nothing(new_python, tmp_path):
    with server(timeout=None) as process:
        before = ask(process, "state()")
        while "S" not in Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0]:
            pass
        said = pmutrace("record", "-o", tmp_path, "-p", process.pid, "--calls", "true").stderr
        assert f"process {process.pid} did not join" in said and "did not answer" in said
        assert ask(process, "state()") == before
        assert "pmutrace/_native" not in Path(f"/proc/{process.pid}/maps").read_text()


@pytest.mark.parametrize(
    ("options", "preamble", "remedy"),
    [
        (["-X", "disable-remote-debug"], "", "start it without"),
        ([], "import sys; sys.modules['pmutrace'] = None", "install pmutrace for that interpreter"),
    ],
)
def test_a_process_that_cannot_be_entered_ends_the_recording(new_python, tmp_path, options, preamble, remedy):
    with server(*options, preamble=preamble) as process:
        done = pmutrace("record", "-o", tmp_path / "t", "-p", process.pid, "--calls", check=False)
    assert done.returncode and remedy in done.stderr and "nothing to record" in done.stderr


def test_an_older_python_is_named_beside_the_calls_of_the_command(tmp_path):
    if can_be_entered():
        pytest.skip("the target must be older than Python 3.14")
    with server() as process:
        load = [sys.executable, "-c", "(lambda: 0)()"]
        said = pmutrace("record", "-q", "-o", tmp_path, "-p", process.pid, "--calls", "--", *load).stderr
    assert f"process {process.pid} did not join" in said and "3.14 and later" in said


def test_a_program_that_is_not_python_is_named(tmp_path):
    with subprocess.Popen(
        ["sh", "-c", "echo; read line"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as shell:
        shell.stdout.readline()
        said = pmutrace("record", "-o", tmp_path, "-p", shell.pid, "--calls", "true").stderr
        shell.send_signal(signal.SIGTERM)
    assert f"process {shell.pid} did not join" in said and "no Python program" in said
    assert "no process joined" in said and "PYTHONPATH" not in said
