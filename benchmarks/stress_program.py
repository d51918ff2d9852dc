"""The Python program that stress.py records. stress_program.c does the same work in C.

It waits for a line, then emits events from new threads and children until its standard input ends.
At the end it prints how many events of each kind it emitted.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import sys
import threading

import pmutrace

BAD_FD = 987  # A system call on this descriptor is easy to tell from all others.
EVENTS_PER_WORKER = 200

tick = pmutrace.tracepoint("stress:tick", n=int, text=str)


def python_worker(with_syscalls: bool) -> None:
    with pmutrace.span("stress:work"), mmap.mmap(-1, 1 << 16) as memory:
        for n in range(EVENTS_PER_WORKER):
            memory[n * 256] = 1
            tick(n, "x" * (n % 50))
            if with_syscalls:
                os.closerange(BAD_FD, BAD_FD + 1)
    if with_syscalls:
        with contextlib.suppress(OSError):
            os.fchdir(BAD_FD)


def main() -> None:
    sys.stdin.readline()
    done = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), done.set())).start()
    threads = children = 0
    print("ready", flush=True)
    while not done.wait(0.01):
        batch = [threading.Thread(target=python_worker, args=(True,)) for _ in range(4)]
        for thread in batch:
            thread.start()
        if threads % 80 == 0:
            if (child := os.fork()) == 0:
                python_worker(False)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            children += 1
        for thread in batch:
            thread.join()
        threads += len(batch)
    user = (threads + children) * (EVENTS_PER_WORKER + 2)
    print(json.dumps({"user": user, "syscalls": threads * EVENTS_PER_WORKER, "stacks": threads}))


if __name__ == "__main__":
    main()
