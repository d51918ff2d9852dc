"""Python frames on an ordinary user's timer samples, which are read while the thread is paused."""

import collections
import contextlib
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import pmutrace as library

from support import PMUTRACE, run, unprivileged

# Each test program begins with this, so it waits until the recorder has attached to its thread.
PRELUDE = """\
import os, signal, sys, time
def is_followed():
    return "TracerPid:\\t0\\n" not in open("/proc/thread-self/status").read()
def wait_until_followed():
    while not is_followed():
        sum(range(10000))
def for_seconds(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        yield
wait_until_followed()
"""
# The system's Python is stripped and linked statically. Its symbols are the quickest to read.
PYTHONS = [*map(str, Path("/usr/bin").glob("python3.1[1-5]")), sys.executable]
PYTHONS += map(str, sorted(Path("/opt/py").glob("3.*/bin/python3")))


def recording(folder, source, *options, interpreter=PYTHONS[0]):
    (folder / "app.py").write_text(PRELUDE + textwrap.dedent(source))
    record = ["record", "-o", folder / "t", "-g", *options, "--"]
    return [str(word) for word in (*unprivileged(), *PMUTRACE, *record, interpreter, folder / "app.py")]


def python_stacks(folder):
    """Each sample's Python functions, innermost first."""
    return [
        tuple(frame["name"] for frame in event.stack if frame["kind"] == "python")
        for event in library.open_trace(folder / "t")
    ]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def check_alternating_chains(folder, interpreter, seconds, rate):
    """Every fifth call passes through C. Returns the number of samples in the chains."""
    source = f"""
        for side in "aé":
            for depth in range(30):
                call = "list(map(%s, [0]))" if depth % 5 == 0 else "%s(0)"
                body = call % f"{{side}}{{depth + 1}}" if depth < 29 else "sum(range(200))"
                exec(f"def {{side}}{{depth}}(_):\\n    {{body}}")
        for _ in for_seconds({seconds}):
            for _ in range(20):
                a0(0)
                é0(0)
    """
    run(*recording(folder, source, "-F", rate, interpreter=interpreter), timeout=3600)
    possible = {
        (*(f"{side}{n}" for n in range(top, -1, -1)), "<module>") for side in "aé" for top in range(30)
    }
    found = collections.Counter(s for s in python_stacks(folder) if any(name[1:].isdigit() for name in s))
    assert set(found) <= possible
    assert {stack[0] for stack in found} >= {"a29", "é29"}
    return found.total()


@pytest.mark.proof
@pytest.mark.parametrize("interpreter", PYTHONS)
def test_two_chains_that_alternate_are_never_mixed_up(user_path, interpreter):
    is_full = os.environ.get("PMUTRACE_PROOFS") and interpreter == sys.executable
    seconds, least = (40, 100_000) if is_full else (0.2, 100)
    assert check_alternating_chains(user_path, interpreter, seconds, 4000) > least


def test_python_frames_stand_among_the_native_ones_with_their_lines(user_path):
    source = """
        import zlib
        data = os.urandom(100000)
        def key(_):
            zlib.compress(data)  # planted
        def main():
            for _ in for_seconds(0.2):
                sorted([1], key=key)
        main()
    """
    run(*recording(user_path, source))
    line = (user_path / "app.py").read_text().splitlines().index("    zlib.compress(data)  # planted") + 1
    stacks = [event.stack for event in library.open_trace(user_path / "t")]
    inside = [stack for stack in stacks if "libz" in (stack[0]["module"] or "")]
    # On a very busy machine the recorder may give up waiting for a pause, and mark that stack.
    inside = [stack for stack in inside if all(frame["name"] != "[broken]" for frame in stack)]
    assert len(inside) > 30
    for stack in inside:
        key, main, module = (place for place, frame in enumerate(stack) if frame["kind"] == "python")
        assert [stack[key][part] for part in ("name", "file", "line")] == ["key", f"{user_path}/app.py", line]
        assert (stack[main]["name"], stack[-1]["name"]) == ("main", "_start")
        assert (main > key + 2, module) == (True, main + 1)


def test_code_objects_whose_addresses_are_used_again_keep_their_names(user_path):
    source = """
        for number, _ in enumerate(for_seconds(0.3)):
            names = {}
            exec(f"def inner{number}(): sum(range(20000))\\ndef outer{number}(): inner{number}()", names)
            names[f"outer{number}"]()
            names.clear()
    """
    run(*recording(user_path, source))
    numbers = [
        (int(stack[0].removeprefix("inner")), int(stack[1].removeprefix("outer")))
        for stack in python_stacks(user_path)
        if stack and stack[0].startswith("inner")
    ]
    assert all(inner == outer for inner, outer in numbers)
    assert numbers == sorted(numbers)
    assert len(set(numbers)) > max(20, len(numbers) // 4)


def test_threads_and_children_are_followed_and_no_time_counts_twice(user_path):
    source = """
        import threading
        def work():
            wait_until_followed()
            for _ in for_seconds(0.15):
                sum(range(10000))
        def in_thread(): work()
        def in_child(): work()
        thread = threading.Thread(target=in_thread)
        thread.start()
        thread.join()
        if (child := os.fork()) == 0:
            in_child()
            os._exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        os.execv(sys.executable, [sys.executable, "-c", "raise SystemExit(3)"])
    """
    run(*recording(user_path, source), check=3)
    events = list(library.open_trace(user_path / "t"))
    for name in ("in_thread", "in_child"):
        inside = [event for event in events if name in (frame["name"] for frame in event.stack)]
        assert len(inside) > 40
        # Two timers would put samples at every distance. One puts them a period apart, on each CPU.
        last, close = {}, 0
        for event in inside:
            close += event.timestamp - last.get(event["cpu_id"], 0) < event["period"] // 2
            last[event["cpu_id"]] = event.timestamp
        assert close < len(inside) // 5


@pytest.mark.parametrize(
    ("start", "is_privileged"),
    [
        ("os.execv('id', ['id', '-g'])", True),
        ("os.execve(os.open('id', os.O_RDONLY), ['id', '-g'], {})", True),
        ("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG]); os.execv('id', ['id', '-g'])", False),
    ],
)
def test_a_set_id_program_gets_its_privilege_or_the_summary_says_so(user_path, start, is_privileged):
    program = shutil.copy(shutil.which("id"), user_path)
    with contextlib.suppress(PermissionError):
        os.chown(program, -1, 54321)
    os.chmod(program, 0o2755)
    if run(*unprivileged(), program, "-g").stdout != "54321\n":
        pytest.skip("a set-group-id program cannot be made here")
    source = f"""
        import resource
        def wait_for_breakpoints():  # The breakpoints are set just after the attach, and before any pause.
            wait_until_followed()
            pauses = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            while resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw < pauses + 3:
                sum(range(10000))
        os.chdir({str(user_path)!r})
        signal.signal(signal.SIGURG, lambda *_: os._exit(9))
        wait_for_breakpoints()
        try:
            os.execv("missing", ["missing"])
        except FileNotFoundError:
            wait_for_breakpoints()
        {start}
    """
    # A sample at the very instant of the breakpoint would share its signal, so samples are rare here.
    done = run(*recording(user_path, source, "-F", "100"))
    assert (done.stdout == "54321\n") == ("got no privilege" not in done.stderr)
    assert done.stdout == "54321\n" or not is_privileged


def test_no_system_call_is_interrupted_and_no_signal_is_added_or_lost(user_path):
    source = """
        import ctypes, select
        libc, poller, caught = ctypes.CDLL(None), select.epoll(), []
        room = ctypes.create_string_buffer(64)
        for number in (signal.SIGURG, signal.SIGUSR1):
            signal.signal(number, lambda number, _: caught.append(number))
        for _ in for_seconds(0.1):
            sum(range(20000))
            assert libc.epoll_wait(poller.fileno(), room, 1, 1) == 0
            os.kill(os.getpid(), signal.SIGURG)
            signal.raise_signal(signal.SIGUSR1)
            assert sorted(caught) == [signal.SIGUSR1, signal.SIGURG], caught
            caught.clear()
        assert is_followed()
        os.kill(os.getpid(), signal.SIGTERM)
    """
    run(*recording(user_path, source, "-F", "4000"), check=128 + signal.SIGTERM)


def test_a_program_can_be_stopped_and_outlives_a_killed_recorder(user_path):
    source = """
        print(os.getpid(), flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        print("continued", flush=True)
        while is_followed():
            sum(range(10000))
        print(sum(range(10**6)), flush=True)
    """
    with subprocess.Popen(recording(user_path, source), stdout=subprocess.PIPE, bufsize=0) as recorder:
        pid = int(recorder.stdout.readline())
        try:
            # SIGCONT must come after the SIGSTOP. A pause at a sample looks like a stop, but is short.
            wait_for(lambda: all(time.sleep(0.002) or state_of(pid) in "tT" for _ in range(50)))
            while not select.select([recorder.stdout], [], [], 0)[0]:
                os.kill(pid, signal.SIGCONT)
                time.sleep(0.01)
            assert recorder.stdout.readline() == b"continued\n"
            recorder.kill()
            assert recorder.stdout.read() == b"499999500000\n"
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise


def test_deep_recursion_is_marked_as_cut(user_path):
    source = """
        def down(depth):
            return down(depth - 1) if depth else [sum(range(10000)) for _ in for_seconds(0.1)]
        down(900)
    """
    done = run(*recording(user_path, source))
    deep = [stack for stack in python_stacks(user_path) if stack.count("down") > 500]
    assert len(deep) > 20
    assert {stack[-1] for stack in deep} <= {"[cut]", "<module>"}
    assert "[cut]" in {stack[-1] for stack in deep}
    assert "are cut" in done.stderr
    stacks, cut = re.search(r"of (\S+) stacks, (\S+) ", done.stderr).groups()
    report = run(*PMUTRACE, "report", user_path / "t", "--by", "line").stdout
    assert f"{stacks} stacks, {cut} are cut" in report
    assert ("cpu-clock cover user space only" in report) == ("covers user space alone" in done.stderr)


def test_the_summary_says_which_samples_lack_python_frames(user_path):
    faults = ["-e", "page-faults", "-c", "50", "-g", "--", PYTHONS[0], "-c", "bytearray(10**7)"]
    done = run(*unprivileged(), *PMUTRACE, "record", "-o", user_path, *faults)
    assert "lack their Python frames: without BPF, only cpu-clock or task-clock" in done.stderr
    assert "and root for any event but" in run(*PMUTRACE, "report", user_path, "--by", "file").stdout or any(
        frame["file"] for event in library.open_trace(user_path) for frame in event.stack
    )


def test_a_thread_that_blocks_signals_keeps_its_native_stacks(user_path):
    source = """
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while is_followed():
            sum(range(10000))
        for _ in for_seconds(0.3):
            sum(range(10000))
    """
    done = run(*recording(user_path, source))
    assert "a thread blocks SIGURG" in done.stderr
    stacks = [[frame["name"] for frame in event.stack] for event in library.open_trace(user_path / "t")]
    assert sum("_start" in stack and "[broken]" in stack for stack in stacks) > 50


@pytest.mark.proof
def test_the_stacks_of_a_real_program_are_complete(user_path):
    seconds = 10 if os.environ.get("PMUTRACE_PROOFS") else 1.2
    service = [sys.executable, Path(__file__).with_name("service.py"), seconds]
    record = [*unprivileged(), *PMUTRACE, "record", "-o", user_path, "-g", "--"]
    run(*record, *service, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    stacks = [{frame["name"] for frame in event.stack} for event in library.open_trace(user_path)]
    # How soon the recorder attaches to the thread depends on the machine's load.
    followed = stacks[next(place for place, stack in enumerate(stacks) if "<module>" in stack) :]
    assert sum("_start" in s and not s & {"[cut]", "[broken]"} for s in followed) >= 0.95 * len(followed)
    assert any({"handle", "sqlite3_step"} <= stack for stack in stacks)
