"""One script of commands, through lttng and through pmutrace."""

import os
import re
import shlex
import subprocess
import sys
import time

import pytest

from support import PMUTRACE, babeltrace, python, run, unprivileged

SCRIPT = """
    create same --output {output}
    enable-channel -u main
    enable-event -u -c main 'demo:*' --exclude demo:noise --filter 'n != 1'
    add-context -u -t vpid -t vtid -t procname -t vuid -t pid_ns -t perf:thread:page-fault
    add-context -u -c main -t perf:thread:task-clock
    start
    PROGRAM
    stop
    destroy
"""
PROVIDER = """
    #undef TRACEPOINT_PROVIDER
    #define TRACEPOINT_PROVIDER demo
    #undef TRACEPOINT_INCLUDE
    #define TRACEPOINT_INCLUDE "provider.h"
    #if !defined(PROVIDER_H) || defined(TRACEPOINT_HEADER_MULTI_READ)
    #define PROVIDER_H
    #include <lttng/tracepoint.h>
    TRACEPOINT_EVENT(demo, step, TP_ARGS(long, n), TP_FIELDS(ctf_integer(long, n, n) ctf_string(text, "a b")))
    TRACEPOINT_EVENT(demo, noise, TP_ARGS(long, n), TP_FIELDS(ctf_integer(long, n, n)))
    #endif
    #include <lttng/tracepoint-event.h>
"""
IN_C = """
    #define TRACEPOINT_CREATE_PROBES
    #define TRACEPOINT_DEFINE
    #include "provider.h"
    #include <stdio.h>
    #include <sys/mman.h>
    #include <unistd.h>
    int main(void) {
        long page = sysconf(_SC_PAGESIZE);
        for (long n = 0; n < 4; n++) {
            char *memory = mmap(0, 500 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise(memory, 500 * page, MADV_NOHUGEPAGE);
            for (int i = 0; i < 500; i++) memory[i * page] = 1;
            tracepoint(demo, step, n);
            tracepoint(demo, noise, n);
        }
        printf("%d", getpid());
    }
"""
IN_PYTHON = """
    import mmap, os, pmutrace
    with open("/proc/self/comm", "w") as comm: comm.write("program")
    step = pmutrace.tracepoint("demo:step", n=int, text=str)
    noise = pmutrace.tracepoint("demo:noise", n=int)
    for n in range(4):
        memory = mmap.mmap(-1, 500 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for i in range(500): memory[i * mmap.PAGESIZE] = 1
        step(n, "a b")
        noise(n)
    print(os.getpid())
"""


def play(tool, program, output, env):
    """Each event's name and fields, with the program's pid named and its counters set apart."""
    for line in SCRIPT.format(output=output).strip().splitlines():
        if line.strip() == "PROGRAM":
            pid = run(*unprivileged(), *program, env=env).stdout.strip()
        else:
            run(*unprivileged(), *tool, *shlex.split(line), env=env)
    events, counters = [], []
    for line in babeltrace(output):
        fields = re.findall(r'(\w+) = ("[^"]*"|\w+)', line)
        counters.append({name: int(value) for name, value in fields if name.startswith("perf_")})
        shown = [(k, "COUNT" if k in counters[-1] else "PID" if v == pid else v) for k, v in fields]
        events.append([re.search(r"demo:\w+", line)[0], *(each for each in shown if each[0] != "cpu_id")])
    return events, counters


@pytest.mark.needs("lttng", "lttng-sessiond", "babeltrace2", "cc")
def test_the_same_script_gives_the_same_contexts_fields_and_values(user_path):
    (user_path / "provider.h").write_text(PROVIDER)
    (user_path / "program.c").write_text(IN_C)
    run("cc", "-I.", "-o", "program", "program.c", "-llttng-ust", "-ldl", cwd=user_path)
    env = {**os.environ, "LTTNG_HOME": str(user_path), "HOME": str(user_path)}
    # By default, a program waits only 3 s for the daemon, and then runs untraced.
    env["LTTNG_UST_REGISTER_TIMEOUT"] = "-1"
    lttng = ["lttng", "--no-sessiond"]
    with subprocess.Popen(
        [*unprivileged(), "lttng-sessiond", "--no-kernel"], env=env, stderr=sys.stderr
    ) as daemon:
        try:
            deadline = time.monotonic() + 60
            while run(*unprivileged(), *lttng, "list", env=env, check=False).returncode:
                assert time.monotonic() < deadline
                time.sleep(0.1)
            theirs, their_counters = play(lttng, [user_path / "program"], user_path / "lttng", env)
        finally:
            daemon.terminate()
    ours, our_counters = play(PMUTRACE, python(IN_PYTHON), user_path / "pmutrace", env)
    assert len(theirs) == 3
    assert ours == theirs
    for *_, before, after in (our_counters, their_counters):
        assert after["perf_thread_page_fault"] - before["perf_thread_page_fault"] == pytest.approx(500, abs=5)
        assert after["perf_thread_task_clock"] > before["perf_thread_task_clock"]
