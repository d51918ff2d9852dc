"""Each source on each kernel, in few processes, since one takes seconds to start under emulation."""

import contextlib
import mmap
import os
import resource
import struct

import pytest
from kernel.driving import DUMP, channel, events, record

import pmutrace as library
from pmutrace.control.settings import Rule
from pmutrace.kernel import contexts, features, host_ids
from pmutrace.kernel.bpf.objects import Objects
from pmutrace.kernel.loader import Loader

VERSION = os.environ["PMUTRACE_GUEST_KERNEL"]


def test_probing_finds_what_this_kernel_is_known_to_have():
    assert features.has_typed_task() == (VERSION != "5.10")
    assert features.counts_skipped_hits() == (VERSION == "6.12")


def test_every_context_has_its_value_with_little_locked_memory(tmp_path):
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
    names = [name for name in contexts.NAMES if name not in (*contexts._REFUSED, "stack")]
    command = ["nice", "-n3", "unshare", "-Upf", "--map-user=7", "--map-group=8", "sync"]
    names += ["perf:cpu:page-faults", "perf:cpu:cpu-clock"]
    record(tmp_path, command, channel("syscall_entry_sync", contexts=names))
    (event,) = events(tmp_path, "syscall_entry_sync")
    child = events(tmp_path, DUMP)[-1]
    expected = {"procname": "sync", "nice": 3, "prio": 23, "hostname": os.uname().nodename}
    expected |= {"tid": child["tid"], "pid": child["pid"], "ppid": child["ppid"]}
    expected |= {"vpid": 1, "vtid": 1, "vppid": 0, "uid": 0, "vuid": 7, "vegid": 8}
    expected |= {"net_ns": os.stat("/proc/self/ns/net").st_ino}
    assert {name: event[name] for name in expected} == expected
    assert event["pid_ns"] not in (0, os.stat("/proc/self/ns/pid").st_ino)
    assert event["callstack_kernel"] and event["perf_cpu_page_faults"] > 0 and event["perf_cpu_cpu_clock"] > 0
    assert resource.getrlimit(resource.RLIMIT_MEMLOCK) == (65536, 65536)


def test_tracepoints_and_kernel_probes(tmp_path):
    probe = Rule("kprobe:ksys_sync", "spec", filter='$ctx.procname == "sy*c"')
    record(
        tmp_path, ["sh", "-c", "sync; sync; true"], channel("sched_process_fork,sched_process_exec", probe)
    )
    names = [event.name for event in events(tmp_path) if event.name != DUMP]
    assert names == ["sched_process_exec", *["sched_process_fork", "sched_process_exec", "ksys_sync"] * 2]
    assert {event["parent_comm"] for event in events(tmp_path, "sched_process_fork")} == {"sh"}


def test_a_cgroup(tmp_path):
    os.makedirs("/sys/fs/cgroup/outer/inner")
    script = "sync; echo $$ > /sys/fs/cgroup/outer/inner/cgroup.procs; sync; sync"
    scope = {"pids": None, "from_exec": False, "cgroup": "outer"}
    record(tmp_path, ["sh", "-c", script], channel("syscall_entry_sync"), **scope)
    assert len(events(tmp_path, "syscall_entry_sync")) == 2


def test_the_table_of_host_ids_follows_new_tasks(monkeypatch):
    monkeypatch.setattr(host_ids, "_FIRST_NAMESPACE", 0)
    with contextlib.closing(Objects()) as owner:
        table = host_ids.track(owner, Loader(owner))
        child = os.posix_spawn("/bin/true", ["true"], {})
        os.waitpid(child, 0)
        pids = [os.getpid(), child, child + 1000]
        assert [struct.unpack_from("I", table, 4 * pid)[0] for pid in pids] == [os.getpid(), child, 0]


@pytest.mark.parametrize("inherit", [False, True])
def test_fresh_pages_are_counted(inherit):
    memory = mmap.mmap(-1, 1000 * mmap.PAGESIZE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    with library.count("page-faults", inherit=inherit) as counts:
        for at in range(0, len(memory), mmap.PAGESIZE):
            memory[at] = 1
    assert 1000 <= counts["page-faults"].value <= 1010
