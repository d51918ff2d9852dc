"""Task contexts agree with /proc."""

import json
import os
import re

import pytest
from kernel.driving import DUMP, channel, compiled, events, parsed, record

from pmutrace import Error
from pmutrace.control.contexts import TASK_CONTEXTS
from pmutrace.control.settings import KERNEL, Rule
from pmutrace.kernel import recorder

from support import babeltrace, python

pytestmark = pytest.mark.needs("bpf")

REFUSED = ["interruptible", "preemptible", "need_reschedule", "migratable"]
EXACT = [name for name, homes in TASK_CONTEXTS.items() if KERNEL in homes and name not in REFUSED]

# Each `look` makes an event, and writes down what /proc and the C library say at that moment.
LOOKING = """
import ctypes, json, os, socket, sys, threading
libc, log, proc = ctypes.CDLL(None), open(sys.argv[1], "a"), os.open("/proc", os.O_RDONLY)
def read(name):
    with open(os.open(f"thread-self/{name}", os.O_RDONLY, dir_fd=proc)) as file:
        return file.read()
def look():
    status = dict(line.split(":\\t", 1) for line in read("status").splitlines() if ":\\t" in line)
    stat = read("stat").rpartition(")")[2].split()
    seen = dict(procname=status["Name"], prio=int(stat[15]), nice=int(stat[16]))
    seen |= dict(hostname=socket.gethostname(), vpid=os.getpid(), vtid=libc.gettid(), vppid=os.getppid())
    seen |= dict(zip(("vuid", "veuid", "vsuid", "vgid", "vegid", "vsgid"), os.getresuid() + os.getresgid()))
    seen |= dict(pid=int(status["Tgid"]), tid=int(status["Pid"]), ppid=int(status["PPid"]))
    for kind in "cgroup ipc mnt net pid time user uts".split():
        seen[f"{kind}_ns"] = os.stat(f"thread-self/ns/{kind}", dir_fd=proc).st_ino
    print(json.dumps(seen), file=log, flush=True)
    libc.getpgid(0)
def in_child(work):
    if not (child := os.fork()):
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
def in_thread():
    thread = threading.Thread(target=look)
    thread.start()
    thread.join()
"""


def compare(tmp_path, steps):
    log, trace = tmp_path / "log", tmp_path / "trace"
    wanted = channel("syscall_entry_getpgid", contexts=EXACT)
    record(trace, [*python(LOOKING + steps), log], wanted)
    seen = [json.loads(line) for line in log.read_text().splitlines()]
    recorded = events(trace, "syscall_entry_getpgid")
    assert [{name: event.context[name] for name in seen[0]} for event in recorded] == seen
    return recorded


def test_contexts_follow_a_rename_a_renice_and_new_namespaces(tmp_path):
    steps = """
look()
libc.prctl(15, b"renamed"); look()
os.nice(7); look()
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(99)); look()
os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0)); in_thread()
assert libc.unshare(0x20000000 | 0x04000000 | 0x08000000 | 0x40000000) == 0
socket.sethostname("h" * 64); look()
def first():
    look(); in_thread(); in_child(look)
    os.setresgid(4, 5, 6); os.setresuid(1, 0, 3); look()
in_child(first)
"""
    recorded = compare(tmp_path, steps)
    assert len(recorded) == 10
    expected = {"vpid": 1, "uid": 1, "euid": 0, "suid": 3, "gid": 4, "egid": 5, "sgid": 6}
    assert {name: recorded[-1][name] for name in expected} == expected


@pytest.mark.parametrize("extents", [1, 5, 6, 100])
def test_ids_in_a_user_namespace(tmp_path, extents):
    steps = f"""
ready, go = os.pipe(), os.pipe()
if not (child := os.fork()):
    assert libc.unshare(0x10000000) == 0
    look()
    os.write(ready[1], b"!"); os.read(go[0], 1)
    for at in range({extents}):
        os.setresgid(10 * at, 10 * at + 1, 10 * at + 2); look()
    os.setresuid(2, 1, 0); look()
    os._exit(0)
os.read(ready[0], 1)
for kind in "uid", "gid":
    with open(f"/proc/{{child}}/{{kind}}_map", "w") as file:
        file.write("".join(f"{{10 * at}} {{9000 - 7 * at}} 3\\n" for at in range({extents})))
os.write(go[1], b"!")
assert os.waitpid(child, 0)[1] == 0
"""
    last = compare(tmp_path, steps)[-1]
    assert (last["uid"], last["vuid"]) == (9002, 2)


@pytest.mark.needs("cc", "nm")
def test_callstacks_hold_the_callers(tmp_path):
    source = """
        #include <sched.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        __attribute__((noinline)) void inner(void) { usleep(2000); asm(""); }
        __attribute__((noinline)) void outer(void) { inner(); asm(""); }
        int main(void) { outer(); }
    """
    program = compiled(tmp_path, source, "-no-pie", "-fno-omit-frame-pointer")
    wanted = channel("sched:sched_switch", contexts=["callstack-kernel", "callstack-user", "procname"])
    record(tmp_path / "trace", [program], wanted)
    switches = events(tmp_path / "trace", "sched_switch")
    asleep = next(e for e in switches if e["procname"] == "program" and e["prev_state"] == 1)
    with os.popen(f"nm -S {program}") as listing:
        start, size = (int(word, 16) for word in re.search(r"(\w+) (\w+) T outer", listing.read()).groups())
    assert any(start < address <= start + size for address in asleep["callstack_user"])
    with open("/proc/kallsyms") as symbols:
        schedule = next(int(line.split()[0], 16) for line in symbols if line.endswith(" schedule\n"))
    assert any(0 < address - schedule < 512 for address in asleep["callstack_kernel"])


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_exact_is_refused_by_name(name):
    with pytest.raises(Error, match=f"'{name}' is not offered, because it cannot be exact"):
        recorder.check(channel(contexts=[name]))


@pytest.mark.needs("babeltrace2")
def test_a_context_for_one_event_is_on_that_event_alone(tmp_path):
    own = Rule("sched_process_exit", contexts=parsed("nice", "perf:cpu:page-faults", "tid"))
    record(tmp_path, ["true"], channel(own, "sched_process_exec", contexts=["tid", "perf:cpu:cpu-clock"]))
    fields = {event.name: list(event.context) for event in events(tmp_path)}
    assert fields["sched_process_exec"] == fields[DUMP]
    assert fields["sched_process_exit"] == [*fields[DUMP], "nice", "perf_cpu_page_faults"]
    assert len(babeltrace(tmp_path)) == 3


@pytest.mark.needs("babeltrace2")
def test_every_context_fits_on_every_system_call(tmp_path):
    wanted = channel(Rule("*", "syscall"), contexts=[*EXACT, "perf:cpu:page-faults:u"])
    tally = record(tmp_path, ["true"], wanted).tally
    assert len(babeltrace(tmp_path)) == tally.written > 10
