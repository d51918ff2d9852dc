"""The kernel domain on a second kernel and architecture, with an older verifier and with kprobes."""

import os

import pytest

from pmutrace.control.contexts import TASK_CONTEXTS

from support import pmutrace, python, view

pytestmark = pytest.mark.needs("bpf")

INEXACT = {"interruptible", "preemptible", "need_reschedule", "migratable"}


def test_system_calls_with_every_context_and_a_glob(trace):
    names = [name for name, homes in TASK_CONTEXTS.items() if "kernel" in homes and name not in INEXACT]
    names.append("perf:cpu:cpu-clock")
    path = "/no/" + "x" * 300 + ".txt"
    selection = ["-e", "syscalls:*", "--filter", 'filename == "/no/*.txt" && dfd < 0']
    program = python(f"import os; os.nice(3); os.path.exists({path!r}); os.path.exists('/no/other')")
    pmutrace("record", "-o", trace, *selection, *(f"--type={name}" for name in names), "--", *program)
    (event,) = (event for event in view(trace) if event["name"].startswith("syscall"))
    assert (event["fields"]["dfd"], event["fields"]["filename"]) == (-100, path)
    expected = {"nice": os.nice(0) + 3, "vuid": os.getuid(), "hostname": os.uname().nodename}
    expected |= {f"{kind}_ns": os.stat(f"/proc/self/ns/{kind}").st_ino for kind in ("pid", "mnt", "user")}
    assert {name: event["context"][name] for name in expected} == expected
    assert event["context"]["perf_cpu_cpu_clock"] > 0


def test_every_system_call_has_its_entry_and_exit(trace):
    program = python("import ctypes; ctypes.CDLL(None).lseek(999, ctypes.c_long(-5), 1)")
    pmutrace("record", "-o", trace, "-e", "syscalls:*,sched:sched_process_exec", "--", *program)
    events = view(trace)
    entry, exit_ = [event["fields"] for event in events if event["name"].endswith("_lseek")][-2:]
    assert (entry, exit_) == ({"fd": 999, "offset": -5, "whence": 1}, {"ret": -9})
    assert [e["fields"]["filename"] for e in events if e["name"] == "sched_process_exec"] == program[:1]
    assert not [event for event in events if "unknown" in event["name"]]


def test_a_user_probe_has_the_functions_argument(trace, loop):
    program = python(f"{loop.source}; loop(1234)")
    pmutrace("record", "-o", trace, "-e", f"{loop.library}:loop,{loop.library}:loop%return", "--", *program)
    entry, return_ = (event for event in view(trace) if event["name"].startswith("loop"))
    assert (entry["fields"]["arg1"], return_["name"]) == (1234, "loop__return")


def test_a_kernel_probe_has_arguments_and_a_result(trace):
    if not os.path.exists("/sys/bus/event_source/devices/kprobe"):
        pytest.skip("this kernel has no kprobes")
    program = python("import os; os.write(os.open('/dev/null', os.O_WRONLY), bytes(4321))")
    pmutrace("record", "-o", trace, "-e", "kprobe:vfs_write,kretprobe:vfs_write", "--", *program)
    assert view(trace, "vfs_write")[-1]["fields"]["arg3"] == 4321
    assert view(trace, "vfs_write__return")[-1]["fields"]["ret"] == 4321
    done = pmutrace("record", "-o", trace.with_name("other"), "-e", "kprobe:no_such_thing", "true", check=1)
    assert "cannot probe no_such_thing" in done.stderr
