"""What a session cannot record exactly is said, by its snapshots and by its reports."""

import re

import pytest
from session.driving import Program

from support import pmutrace, python, run

# For each line of input, this makes a system call and page faults in a stack that is too deep to keep.
DEEP = """
    import mmap, os, sys
    def down(depth):
        if depth:
            return down(depth - 1)
        os.getpgid(0)
        mmap.mmap(-1, 1 << 16).write(bytes(1 << 16))
    print(flush=True)
    for line in sys.stdin:
        down(900)
        print(flush=True)
"""
CUT = r"of [\d,]+ stacks, [1-9][\d,]* \([\d.]+%\) are cut"
TRACED_AND_SAMPLED = ["syscalls:sys_enter_getpgid", "page-faults/period=1/"]


@pytest.mark.needs("bpf")
@pytest.mark.parametrize("event", TRACED_AND_SAMPLED)
def test_a_snapshot_tells_of_cut_stacks_and_still_succeeds(script, event):
    app = Program(DEEP, ())
    with app.process:
        script(f"create s --snapshot -o t; enable-event -k {event}; add-context -k -t stack")
        script(f"track -k --pid {app.pid}; start")
        app.send("")
        for command in ("snapshot record", "stop"):
            assert re.search(f"in the recording so far: {CUT}", script(command).stderr)


@pytest.mark.needs("bpf")
@pytest.mark.parametrize("event", TRACED_AND_SAMPLED)
def test_record_with_overwrite_tells_of_cut_stacks_once(tmp_path, event):
    done = pmutrace("record", "-o", tmp_path, "--overwrite", "-g", "-e", event, *python(DEEP), input="\n")
    assert len(re.findall(CUT, done.stderr)) == 1


def test_the_tracers_time_is_marked_in_a_session_that_ran_twice(script):
    script("create s -o t; enable-event -u python:call,python:return")
    for _ in range(2):
        script("start")
        run(*python("import pmutrace\ndef tiny(): pass\nfor _ in range(20000): tiny()"))
        script("stop")
    assert "the tracer's time is too low" in script("report t").stdout
