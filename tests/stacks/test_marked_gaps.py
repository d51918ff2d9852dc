"""A stack with missing frames says so, and so do the summary and the report."""

import re
import shlex
import subprocess
import sys
import textwrap

import pytest

import pmutrace as library

from support import PMUTRACE, pmutrace, python, run, unprivileged


def while_the_recorder_is_stopped(source):
    """A command whose Python process has ended before the recorder can look at it."""
    program = shlex.join([sys.executable, "-IS", "-c", textwrap.dedent(source)])
    is_stopped = "grep -q '^State:.T' /proc/$PPID/status"
    script = f"kill -STOP $PPID; until {is_stopped}; do sleep 0.01; done; {program}; kill -CONT $PPID"
    return ["--", "sh", "-c", script]


def python_names(event):
    return [frame["name"] for frame in event.stack if frame["kind"] == "python"]


def broken_in(summary):
    return int(re.search(r"and ([\d,]+) \([\d.]+%\) are broken", summary)[1].replace(",", ""))


@pytest.mark.needs("bpf")
def test_a_process_whose_interpreter_bpf_cannot_find_has_marked_stacks(tmp_path, monkeypatch):
    # BPF starts its search at the program's headers, so the program makes their page unreadable. A forked
    # child often has not mapped that page either. With lazy binding, the loader would still need it.
    monkeypatch.setenv("LD_BIND_NOW", "1")
    source = """
        import ctypes, os
        libc, page, AT_PHDR = ctypes.CDLL(None), os.sysconf("SC_PAGESIZE"), 3
        libc.getauxval.restype = ctypes.c_ulong
        headers = libc.getauxval(ctypes.c_ulong(AT_PHDR)) // page * page
        assert libc.mprotect(ctypes.c_void_p(headers), ctypes.c_size_t(page), 0) == 0
        for _ in range(5):
            os.getpgid(0)
        os._exit(0)
    """
    command = while_the_recorder_is_stopped(source)
    summary = pmutrace("record", "-o", tmp_path, "-e", "syscalls:sys_enter_getpgid", "-g", *command).stderr
    events = [event for event in library.open_trace(tmp_path) if "getpgid" in event.name]
    assert [python_names(event) for event in events] == [["[broken]"]] * 5
    assert {event.stack[-1]["name"] for event in events} == {"_start"}
    assert broken_in(summary) == 5
    assert "0 are cut and 5 are broken" in pmutrace("report", tmp_path).stdout


def test_a_process_that_ends_before_it_can_be_paused_has_marked_stacks(user_path):
    source = """
        import time
        end = time.process_time() + 0.05
        while time.process_time() < end:
            sum(range(10000))
    """
    record = ["record", "-o", user_path, "-e", "cpu-clock", "-F", "500", "--call-graph", "dwarf,8k"]
    summary = run(*unprivileged(), *PMUTRACE, *record, *while_the_recorder_is_stopped(source)).stderr
    in_python = [
        event
        for event in library.open_trace(user_path)
        if any(frame["name"] == "_PyEval_EvalFrameDefault" for frame in event.stack)
    ]
    assert in_python
    assert {tuple(python_names(event)) for event in in_python} == {("[broken]",)}
    assert broken_in(summary) >= len(in_python)


def test_the_summary_counts_missing_python_frames_whatever_the_program_is_called(user_path):
    (user_path / "server").symlink_to(sys.executable)
    *shell, script = while_the_recorder_is_stopped("bytearray(10**7)")
    script = script.replace(shlex.quote(sys.executable), str(user_path / "server"))
    record = ["record", "-o", user_path / "t", "-e", "page-faults", "-c", "50", "--call-graph", "dwarf,8k"]
    summary = run(*unprivileged(), *PMUTRACE, *record, *shell, script).stderr
    assert "samples of Python programs lack their Python frames" in summary


@pytest.mark.needs("bpf")
def test_the_report_of_a_rotated_chunk_counts_its_cut_stacks(tmp_path):
    source = """
        import time
        def down(depth):
            if depth:
                return down(depth - 1)
            print(flush=True)
            input()
            end = time.process_time() + 0.1
            while time.process_time() < end:
                pass
            print(flush=True)
            input()
        down(900)
    """
    with subprocess.Popen(python(source), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as app:
        try:
            app.stdout.readline()
            pmutrace("create", "profile", "-o", tmp_path / "t")
            pmutrace("enable-event", "-k", "cpu-clock/freq=499/")
            pmutrace("add-context", "-k", "-t", "stack")
            pmutrace("track", "-k", "--pid", app.pid)
            pmutrace("start")
            app.stdin.write(b"\n")
            app.stdout.readline()
            pmutrace("rotate")
            [chunk] = (tmp_path / "t" / "archives").iterdir()
            assert re.search(r"stacks, [1-9]\d* are cut", pmutrace("report", chunk).stdout)
        finally:
            app.kill()
            pmutrace("destroy")
