"""Stacks without BPF on the guest's architecture: its registers, its unwind rules and its thread pointer."""

import pmutrace as library

from support import PMUTRACE, python, run, unprivileged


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
