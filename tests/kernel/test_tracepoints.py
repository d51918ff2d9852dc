"""Every tracepoint can be chosen, and its payload is the kernel's."""

import collections
import os
import re

import pytest
from kernel.driving import DUMP, channel, events, record, run_of

from pmutrace import Error
from pmutrace.control.settings import Rule, Scope
from pmutrace.kernel import formats, selection, spelling, tracepoints
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.recorder import Recorder
from pmutrace.system import tracefs

import support
from support import babeltrace, perf, python

pytestmark = pytest.mark.needs("bpf")


def names(*rules):
    return sorted(choice.source.name for choice in selection.select(channel(*rules), []))


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("sched_switch", ["sched_switch"]),
        (" SCHED:Sched_Switch\r\n", ["sched_switch"]),
        ("sched:sched_switch, sched_switch", ["sched_switch"]),
        ("irq:softirq_entry", ["irq_softirq_entry"]),
        ("timer_hrtimer_start", ["timer_hrtimer_start"]),
        ("irq_softirq_e*", ["irq_softirq_entry", "irq_softirq_exit"]),
        ("sch*:sched_wakeup*", ["sched_wakeup", "sched_wakeup_new"]),
        ("{sched:sched_switch,sched:sched_waking}", ["sched_switch", "sched_waking"]),
        ("syscalls:sys_enter_openat", ["syscall_entry_openat"]),
        ("syscall_exit_openat", ["syscall_exit_openat"]),
        ("syscalls:sys_*_getppid", ["syscall_entry_getppid", "syscall_exit_getppid"]),
        (Rule("uname", "syscall"), ["syscall_entry_newuname", "syscall_exit_newuname"]),
        (Rule("sched_wakeup*", exclude=("*_new",)), ["sched_wakeup"]),
        (Rule("sched_switch", enabled=False), []),
    ],
)
def test_spellings(rule, expected):
    assert names(rule) == expected


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("sched:sched_swich", "did you mean 'sched_switch'"),
        (Rule("sched_swich"), "did you mean 'sched_switch'"),
        (Rule("../sched:sched_switch"), "no tracepoint matches"),
        (Rule("opnat", "syscall"), "did you mean 'openat'"),
        ("nothing_like_it*", "nothing_like_it"),
        ("page-faults", "is no tracepoint"),
    ],
)
def test_a_wrong_name_gets_its_cause(rule, message):
    with pytest.raises(Error, match=message):
        names(rule)


def test_a_term_that_is_not_honoured_warns():
    selection.select(channel("sched:sched_switch/max-stack=2/"), warnings := [])
    assert "every hit is recorded" in warnings[0]


@pytest.mark.parametrize(("events", "count"), [("sched_switch", 1), ("sched_switch,cpu-clock", 0)])
def test_a_rate_warns_once_and_only_if_nothing_is_sampled(tmp_path, events, count):
    result = support.pmutrace("record", "-o", tmp_path / "t", "-e", events, "-F", "99", "--", "true")
    assert result.stderr.count("every hit") == count


def test_commas_split_only_between_events():
    pieces = ["cpu/event=1,umask=2/u", "{a,b}:S", "mem:0x10/8:w", "/bin/sh:main", "./a:b", "sched:x"]
    assert spelling.split(",".join(pieces)) == pieces


@pytest.mark.needs("babeltrace2")
def test_the_program_for_every_tracepoint_loads(tmp_path, monkeypatch):
    # Detaching takes the kernel a tenth of a second each, so these are only loaded.
    monkeypatch.setattr(objects.Objects, "attach_event", lambda *_: None)
    wanted = channel("*:*", contexts=["tid", "perf:cpu:page-faults"])
    recorder = Recorder(run_of(tmp_path, Scope(()), wanted))
    recorder.start()
    recorder.stop()
    recorder.close()
    assert recorder.warnings == []
    declared = set(
        re.findall(r'^\tname = "(.*)";', (tmp_path / "kernel/channel0/metadata").read_text(), re.M)
    )
    listed = [pair for pair in tracefs.tracepoints() if pair[0] != "syscalls"]
    assert {tracepoints.event_name(*pair) for pair in listed} <= declared
    assert babeltrace(tmp_path) == []


def test_formats_that_this_kernel_may_lack():
    text = """name: x\nID: 7\nformat:\n\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n
\tfield:__rel_loc char[] text;\toffset:8;\tsize:4;\tsigned:0;
\tfield:__data_loc cpumask_t cpus;\toffset:12;\tsize:4;\tsigned:0;
\tfield:__u8 address[sizeof(struct in6_addr)];\toffset:16;\tsize:16;\tsigned:0;
\tfield:const char *const * argv;\toffset:32;\tsize:8;\tsigned:0;\n\nprint fmt: "field:%s"
"""
    assert [(f.name, f.location, f.size) for f in formats.parse(text).fields] == [
        ("text", "__rel_loc", 4),
        ("cpus", "__data_loc", 4),
        ("address", "", 16),
        ("argv", "", 8),
    ]


@pytest.mark.needs("babeltrace2")
@pytest.mark.parametrize(("element", "size"), [("u8", 1), ("u32", 4)])
@pytest.mark.parametrize("slashes", [1, 600])
def test_a_dynamic_array_has_all_its_elements(tmp_path, monkeypatch, element, size, slashes):
    # No tracepoint with a dynamic array fires at will, so exec's file name is declared to be one.
    real = formats.read("sched", "sched_process_exec")
    fields = (real.fields[0]._replace(type=element), *real.fields[1:])
    monkeypatch.setattr(formats, "read", lambda *_: real._replace(fields=fields))
    path = "/" * slashes + "bin/true"
    data = path.encode() + b"\0"
    expected = [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data) - size + 1, size)]
    passes = Rule("sched_process_exec", filter=f"filename[1] == {expected[1]}")
    past_the_end = Rule("sched_process_exec", filter=f"filename[{len(expected)}] >= 0")
    pid = record(tmp_path, [path], channel(passes), channel(past_the_end, name="other")).pid
    (event,) = events(tmp_path, "sched_process_exec")
    assert (event["filename"], event["tid"]) == (expected, pid)
    assert len(babeltrace(tmp_path)) == 3


BUSY = """
    import mmap, os, signal, socket, subprocess, sys, time, fcntl
    def rename(name):
        with open("/proc/self/comm", "w") as file:
            file.write(name)
    rename("compared")
    signal.signal(signal.SIGUSR1, lambda *_: None)
    os.kill(os.getpid(), signal.SIGUSR1)
    time.sleep(0.002)
    with open("/proc/self/oom_score_adj", "w") as file:
        file.write("123")
    with open(sys.argv[1], "wb") as file:
        file.write(bytes(5000))
        fcntl.lockf(file, fcntl.LOCK_EX)
    mmap.mmap(-1, 1 << 20)[0] = 1
    server = socket.create_server(("127.0.0.1", 0))
    socket.create_connection(server.getsockname()).send(b"hello")
    os.execv("/" * 300 + "bin/true", ["true"])
"""
# For each tracepoint: a pattern for what perf prints, and the fields that its groups hold.
PRINTED = {
    "sched:sched_process_exec": (r"filename=(\S+) pid=(\d+) old_pid=(\d+)", "filename tid old_tid"),
    "task:task_rename": (
        r"pid=(\d+) oldcomm=(\S+) newcomm=(\S+) oom_score_adj=(\d+)",
        "pid oldcomm newcomm oom_score_adj",
    ),
    "signal:signal_generate": (
        r"sig=(10) errno=(\d+) code=(\d+) comm=(\S+) pid=(\d+)",
        "sig errno code comm pid",
    ),
    "timer:hrtimer_start": (r"hrtimer=(\S+) function=hrtimer_wakeup expires=(\d+)", "hrtimer expires"),
    "oom:oom_score_adj_update": (r"pid=(\d+) comm=(\S+) oom_score_adj=(\d+)", "pid comm oom_score_adj"),
    "filelock:posix_lock_inode": (r"fl=(\S+) .*ino=(\S+) .*fl_end=(\d+)", "fl i_ino fl_end"),
    "mmap:vm_unmapped_area": (r"addr=(\S+) .* len=(\S+)", "addr length"),
    "sock:inet_sock_set_state": (r"sport=(\d+) dport=(\d+) saddr=(\S+)", "sport dport saddr"),
    "net:net_dev_queue": (r"dev=(\S+) skbaddr=(\S+) len=(\d+)", "name skbaddr len"),
    "kmem:mm_page_alloc": (r"pfn=(\S+) order=(\d+) migratetype=(\d+)", "pfn order migratetype"),
    "raw_syscalls:sys_exit": (r"NR (\d+) = (\S+)", "id ret"),
    "syscalls:sys_enter_read": (r"fd: (\w+), buf: (\w+), count: (\w+)", "fd buf count"),
}


def _plain(text):
    if re.fullmatch(r"-?\d+|0x[0-9a-f]+", text):
        return int(text, 0)
    return tuple(map(int, text.split("."))) if re.fullmatch(r"[\d.]+", text) else text


@pytest.mark.needs("perf")
def test_payloads_agree_with_perf_script_on_the_same_run(tmp_path):
    data, trace = tmp_path / "perf.data", tmp_path / "trace"
    command = ["unshare", "-m", "perf", "record", "-q", "-N", "-B", "--no-bpf-event", "-m8M", "-o", data]
    command += ["-e", ",".join(PRINTED), "--", *python(BUSY), tmp_path / "file"]
    record(trace, command, channel(*PRINTED, contexts=["vtid"]))
    ours = collections.defaultdict(list)
    for event in events(trace):
        ours[event.name].append(event)
    lines = perf("script", "-i", data, "-F", "tid,event,trace").stdout.splitlines()
    for spec, (pattern, fields) in PRINTED.items():
        matches = [re.match(rf"\s*(\d+)\s+{spec}: .*?{pattern}", line) for line in lines]
        theirs = collections.Counter(tuple(map(_plain, match.groups())) for match in matches if match)
        rows = ([event[field] for field in ["vtid", *fields.split()]] for event in ours[names(spec)[0]])
        mine = collections.Counter(tuple(tuple(v) if isinstance(v, list) else v for v in row) for row in rows)
        assert theirs, spec
        assert not theirs - mine, spec
    assert os.getpid() not in {event["vpid"] for event in ours[DUMP]}
