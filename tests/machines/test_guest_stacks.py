"""The programs that capture stacks, on each kernel, for the whole machine."""

import contextlib
import subprocess

import pytest
from kernel.driving import channel, events, parsed, run_of

from pmutrace.control.settings import Context, Rule, Scope
from pmutrace.session.kernel_run import KernelRun
from pmutrace.symbols import modules

SOURCE = """\
import mmap, os, time
def inner(_):
    os.sync()
    time.sleep(0.5)
    for at in range(0, len(memory), 4096): memory[at] = 1
memory = mmap.mmap(-1, 3000 * 4096); max([0], key=inner)
"""


def lines(event):
    return [(frame["name"], frame["line"]) for frame in event.stack if frame["kind"] == "python"]


@pytest.mark.needs("/usr/bin/python3")
def test_every_source_has_python_native_and_kernel_frames(tmp_path, monkeypatch):
    # Under emulation it takes minutes to read symbol tables, and those are the same on any kernel.
    monkeypatch.setattr(modules.Module, "find", lambda self, offset: None)
    switch = Rule("sched_switch", filter='prev_comm == "python3"', contexts=(Context(*["wait"] * 4),))
    # A timer would leave a slow guest no time for anything else.
    faults = Rule("page-faults/period=500,name=faults/", "spec", filter='$ctx.procname == "python3"')
    settings = channel("syscall_entry_sync", switch, faults, buffer_size=1 << 22)._replace(
        contexts=parsed("stack")
    )
    with contextlib.closing(KernelRun(run_of(tmp_path, Scope(), settings))) as run:
        run.start()
        subprocess.run(["/usr/bin/python3", "-ISc", SOURCE], check=True)
        assert not [note for note in run.stop().notes if "Python frames are missing" in note]
    recorded = [event for event in events(tmp_path) if event.stack]
    [call] = [event for event in recorded if event.name == "syscall_entry_sync"]
    [sleep] = [event for event in recorded if event.name == "sched_switch" and event["wait"] == 4]
    sample = next(event for event in recorded if event.name == "faults" and ("inner", 5) in lines(event))
    for event, line in ((call, 3), (sleep, 4), (sample, 5)):
        assert lines(event) == [("inner", line), ("<module>", 6)]
        assert [frame["module"].rpartition("/")[2][:4] for frame in event.stack[-3:]] == [
            "libc",
            "libc",
            "pyth",
        ]
    assert call.stack[0]["kind"] == sleep.stack[0]["kind"] == "kernel"
