"""Drive the kernel recorder as a session does."""

import contextlib
import os
import shutil
import subprocess
import threading
import time
from typing import NamedTuple

import pmutrace
from pmutrace.control import contexts
from pmutrace.control.settings import KERNEL, Channel, Rule, Run, Scope, Tally
from pmutrace.kernel.recorder import Recorder
from pmutrace.system.launch import Command
from pmutrace.trace import clock

DUMP = "lttng_statedump_process_state"


def parsed(*texts):
    return tuple(contexts.parse(text, KERNEL) for text in texts)


def channel(*rules, contexts=(), name="channel0", **settings):
    rules = tuple(Rule(rule, "spec") if isinstance(rule, str) else rule for rule in rules)
    return Channel(name, KERNEL, rules, parsed(*contexts), **settings)


def run_of(output, scope, *channels):
    return Run("token", "test", 1, str(output), clock.measure(), channels, scope)


def events(trace, *names):
    return [event for event in pmutrace.open_trace(str(trace)) if not names or event.name in names]


def lacks_a_switch(trace):
    """Whether a followed thread leaves a CPU twice, with no switch to it in between."""
    followed, off_cpu = {event["tid"] for event in events(trace, DUMP)}, set()
    for event in events(trace, "sched_switch"):
        if event["prev_tid"] in off_cpu & followed:
            return True
        off_cpu.add(event["prev_tid"])
        off_cpu.discard(event["next_tid"])
    return False


def with_every_switch(trace, make):
    """Call `make`, which records into `trace`, until the trace has every switch. Returns its last result.

    Some kernels fire no tracepoint while pid 1 runs, so a switch from pid 1 to our thread is missing. Such a
    trace cannot show that a figure is exact.
    """
    for _ in range(30):
        shutil.rmtree(trace, ignore_errors=True)
        result = make()
        if not lacks_a_switch(trace):
            return result
    raise AssertionError("every recording lacks a switch")


@contextlib.contextmanager
def draining(recorder):
    stop_fd, stop = os.pipe()
    thread = threading.Thread(target=recorder.drain, args=(stop_fd,))
    thread.start()
    try:
        yield
    finally:
        os.write(stop, b"!")
        thread.join()
        os.close(stop)
        os.close(stop_fd)


def _until_loss(buffers):
    deadline = time.monotonic() + 60
    while not any(map(buffers.lost, buffers.cpus)):
        assert time.monotonic() < deadline
        time.sleep(0.001)


def compiled(folder, source, *flags):
    """The path of a program built from C."""
    program = folder / "program"
    subprocess.run(["cc", "-O1", *flags, "-x", "c", "-o", program, "-"], input=source, text=True, check=True)
    return program


class Recorded(NamedTuple):
    pid: int
    tally: Tally
    warnings: list


def record(output, argv, *channels, drained=True, **scope):
    """Record a command, which must succeed. `scope` replaces parts of the scope that follows it.

    With `drained="once full"`, draining begins when the first channel has lost an event.
    """
    command = Command([str(word) for word in argv])
    try:
        following = Scope((command.pid,), descendants=True, from_exec=True)
        recorder = Recorder(run_of(output, following._replace(**scope), *channels))
        with contextlib.closing(recorder):
            recorder.start()
            with contextlib.ExitStack() as stack:
                if drained is True:
                    stack.enter_context(draining(recorder))
                command.release()
                if drained == "once full":
                    _until_loss(recorder._channels[0].buffers)
                    stack.enter_context(draining(recorder))
                assert command.wait() == 0
            return Recorded(command.pid, recorder.stop(), recorder.warnings)
    finally:
        command.abandon()
