"""Stacks on the guest's architecture: its registers, its unwind rules and its thread pointer."""

import pytest

import pmutrace as library

from support import PMUTRACE, pmutrace, python, run, unprivileged


def test_an_ordinary_user_gets_python_frames_among_native_ones(trace):
    program = python("""
        import time
        def key(_):
            sum(range(20000))
        while "TracerPid:\\t0\\n" in open("/proc/self/status").read():
            sum(range(10000))
        end = time.thread_time() + 0.05
        while time.thread_time() < end:
            sorted([1], key=key)
    """)
    run(*unprivileged(), *PMUTRACE, "record", "-o", trace, "-g", "--", *program)
    stacks = [[frame["name"] for frame in event.stack] for event in library.open_trace(trace)]
    inside = [stack for stack in stacks if "key" in stack]
    whole = [stack for stack in inside if "[broken]" not in stack and "__libc_start_main" in stack]
    assert len(whole) > max(10, 0.8 * len(inside))
    for stack in whole:
        assert stack.index("<module>") > stack.index("key") + 2


@pytest.mark.needs("bpf")
def test_bpf_gives_a_system_call_and_a_sample_their_python_and_native_frames(trace):
    program = python("""
        import mmap, os, threading
        def key(_):
            os.getpgid(0)
            for at in range(0, len(memory), mmap.PAGESIZE): memory[at] = 1
        memory = mmap.mmap(-1, 1000 * mmap.PAGESIZE)
        threading.Thread(target=lambda: sorted([1], key=key)).start()
    """)
    selection = "syscalls:sys_enter_getpgid,page-faults/period=200,name=faults/u"
    pmutrace("record", "-o", trace, "-e", selection, "-g", "--", *program)
    events = [event for event in library.open_trace(trace) if "key" in names(event)]
    assert [event.name for event in events] == ["syscall_entry_getpgid", *["faults"] * 5]
    for event in events:
        stack = names(event)
        assert stack.index("key") + 2 < stack.index("<lambda>") < stack.index("Thread.run")
        assert not {"[broken]", "[cut]"} & set(stack)


def names(event):
    return [frame["name"] for frame in event.stack]
