"""Whatever a program does to its process, each event is either in the trace or counted as lost."""

import keyword
import re
import sys
import textwrap
import time

import pytest
from user.accounts import COUNTERS, FULL_SIZE, IN_CHILD, assert_accounted_for

from pmutrace import open_trace

import support

pytestmark = pytest.mark.needs("babeltrace2")
root = pytest.mark.needs("root")

# `burst` writes more than a stream has mapped at first, and a new kind of event, so the files must grow.
TOOLS = """
import ctypes, resource, shutil, subprocess, threading, time
libc = ctypes.CDLL(None, use_errno=True)
NEWTIME, NEWNS, NEWUSER, NEWPID = 0x80, 0x20000, 0x10000000, 0x20000000
def unshare(flags):
    assert libc.unshare(flags) == 0, os.strerror(ctypes.get_errno())
def become(uid):
    os.setgroups([]); os.setgid(uid); os.setuid(uid)
def burst(name):
    event = pmutrace.tracepoint(f"test:{name}", n=int, padding=str)
    for n in range(100):
        event(n, "x" * 5000)
"""
BURST = 100


def program(*parts):
    return "".join(map(textwrap.dedent, [IN_CHILD, TOOLS, *parts]))


CHANGES = {
    "setuid": (True, "become(65534)"),
    "seteuid": (True, "os.seteuid(65534)"),
    "chroot": (True, "os.chroot('empty'); os.chdir('/')"),
    "chroot and setuid": (True, "os.chroot('empty'); os.chdir('/'); become(65534)"),
    "mount namespace": (
        True,
        "unshare(NEWNS); assert libc.mount(None, b'/', None, 0x44000, None) == 0; "  # MS_REC | MS_PRIVATE
        "assert libc.mount(b'none', os.getcwd().encode(), b'tmpfs', 0, None) == 0",
    ),
    "user namespace": (True, "unshare(NEWUSER)"),
    "umask": (False, "os.umask(0o777)"),
    "closerange": (False, "os.closerange(3, 1 << 20)"),
    "environment": (False, "os.environ.clear(); os.chdir('/')"),
    "home removed": (False, "shutil.rmtree(os.environ['PMUTRACE_HOME'], ignore_errors=True)"),
}


@pytest.mark.parametrize(
    "change",
    [pytest.param(code, id=name, marks=[root] * needs_root) for name, (needs_root, code) in CHANGES.items()],
)
def test_writing_goes_on_after_a_change_to_the_process(record, user_path, change):
    source = f"""
        def change_then_write(has_written):
            if has_written:
                burst("before")
            {change}
            burst("after")
            in_child(burst, "forked")
        in_child(change_then_write, False)
        in_child(change_then_write, True)
        change_then_write(False)
    """
    (user_path / "empty").mkdir()
    trace = record(program(source), contexts=COUNTERS)
    assert_accounted_for(trace, 7 * BURST)
    assert trace.lost == 0, trace.stderr


@root
def test_a_worker_that_drops_root_before_its_first_event_writes_them_all(record):
    trace = record(program("become(65534); ticks(500)"), contexts="vuid")
    assert (trace.values("n"), set(trace.values("vuid"))) == (list(range(500)), {support.NOBODY})
    assert_accounted_for(trace, 500)


def test_a_umask_does_not_hide_an_ordinary_users_trace_from_them(record):
    source = "os.umask(0o777); burst('parent'); in_child(burst, 'child')"
    trace = record(program(source), prefix=support.unprivileged())
    assert (trace.written, trace.lost) == (2 * BURST, 0)
    assert all(path.stat().st_mode & 0o400 for path in trace.path.rglob("*"))


def test_descriptors_that_the_program_replaces_are_left_alone(record, user_path):
    source = """
        burst("before")
        resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
        mine = os.open("mine", os.O_RDWR)
        replaced = [fd for fd in map(int, os.listdir("/proc/self/fd")) if fd > 2 and fd != mine]
        for fd in replaced:
            os.dup2(mine, fd)
        def check(name):
            burst(name)
            assert all(os.path.sameopenfile(fd, mine) for fd in replaced)
            assert os.lseek(mine, 0, os.SEEK_CUR) == 0
        check("after")
        in_child(check, "forked")
    """
    (user_path / "mine").write_text("mine" * 100)
    trace = record(program(source), contexts=COUNTERS + " perf:thread:major-faults")
    assert (user_path / "mine").read_text() == "mine" * 100
    assert_accounted_for(trace, 3 * BURST)
    assert trace.lost == 0


@pytest.mark.parametrize("limit", ["NOFILE", "FSIZE", "AS"])
def test_writing_resumes_at_the_first_event_after_a_limit_is_raised(record, limit):
    source = f"""
        import signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        limit, padding = resource.RLIMIT_{limit}, "x" * 5000
        usual = resource.getrlimit(limit)
        limited = pmutrace.tracepoint("test:limited", padding=str)
        def squeezed(has_written, lifted=True):
            if has_written:
                burst("before")
            resource.setrlimit(limit, (0, usual[1]))
            for _ in range(100):
                limited(padding)
            if not lifted:
                os._exit(0)
            resource.setrlimit(limit, usual)
            ticks(100)
        in_child(squeezed, False)
        in_child(squeezed, True)
        in_child(squeezed, False, False)
        squeezed(False)
    """
    trace = record(program(source), contexts=COUNTERS)
    assert trace.values("n", "test:tick") == list(range(100)) * 3
    assert_accounted_for(trace, 8 * 100)


def test_a_child_that_is_killed_with_no_descriptor_left_has_its_loss_counted(record):
    source = """
        tick(0)
        if not os.fork():
            os.closerange(3, 1 << 20)
            resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
            ticks(100)
            os.kill(os.getpid(), 9)
        os.wait()
    """
    assert_accounted_for(record(program(source)), 101)


@root
def test_processes_with_the_same_pid_in_different_namespaces_are_all_recorded(record):
    source = """
        def contained():
            unshare(NEWPID)
            in_child(first)
        def first():
            ticks(100)
            in_child(ticks, 100)
        for _ in range(3):
            in_child(contained)
    """
    trace = record(program(source), contexts="vpid")
    assert trace.values("vpid") == ([1] * 100 + [2] * 100) * 3
    assert_accounted_for(trace, 600)


@root
@pytest.mark.needs("/proc/self/ns/time", "unshare")
@pytest.mark.parametrize("way", ["fork", "exec", "setns"])
def test_timestamps_in_a_time_namespace_stay_on_the_recordings_clock(record, way):
    source = f"""
        if sys.argv[1:]:
            tick(int(sys.argv[1]))
            sys.exit()
        def shifted(offset, n):
            if {way!r} == "exec":
                options = ["--time", "--fork", f"--monotonic={{offset}}", f"--boottime={{offset}}"]
                subprocess.run(["unshare", *options, sys.executable, __file__, str(n)], check=True)
                return
            if {way!r} == "setns":
                tick(-1)
            unshare(NEWTIME)
            with open("/proc/self/timens_offsets", "w") as offsets:
                offsets.write(f"monotonic {{offset}} 0")
            if {way!r} == "fork":
                in_child(tick, n)
            else:
                assert libc.setns(os.open("/proc/self/ns/time_for_children", os.O_RDONLY), NEWTIME) == 0
                tick(n)
        tick(0)
        # The kernel refuses an offset that would make the clock negative.
        for n, offset in [(1, 10_000_000), (3, -int(time.monotonic() * 0.9))]:
            in_child(shifted, offset, n)
            tick(n + 1)
    """
    began = time.time_ns()
    trace = record(program(source))
    ended = time.time_ns()
    assert [n for n in trace.values("n") if n >= 0] == [0, 1, 2, 3, 4]
    assert all(began <= event.timestamp <= ended for event in trace.events())
    assert_accounted_for(trace, 7 if way == "setns" else 5)


def on_small_disk(record, user_path, source):
    commands = 'mkdir trace0 && mount -t tmpfs -o size=1m none trace0 && "$@" && cp -a trace0 copy'
    trace = record(program(source), prefix=["unshare", "-m", "sh", "-c", commands, "sh"])
    trace.path = user_path / "copy"
    return trace


@root
def test_ten_children_on_a_full_disk_have_every_event_accounted_for(record, user_path):
    source = """
        import multiprocessing
        for _ in range(10):
            child = multiprocessing.get_context("fork").Process(target=ticks, args=[10_000])
            child.start()
            child.join()
    """
    trace = on_small_disk(record, user_path, source)
    assert_accounted_for(trace, 100_000)
    assert trace.written > 0 and trace.lost > 0 and "is full" in trace.stderr


@root
def test_writing_resumes_at_the_first_event_after_the_disk_is_freed(record, user_path):
    source = """
        def squeezed(has_written):
            if has_written:
                tick(-1)
            with open("trace0/ballast", "wb", buffering=0) as ballast:
                try:
                    while True:
                        ballast.write(bytes(4096))
                except OSError:
                    pass
            burst("full")
            os.unlink("trace0/ballast")
            ticks(100)
        in_child(squeezed, False)
        squeezed(True)
    """
    trace = on_small_disk(record, user_path, source)
    assert trace.values("n", "test:tick") == [*range(100), -1, *range(100)]
    assert trace.lost > 0
    assert_accounted_for(trace, 2 * BURST + 201)


def test_a_child_started_without_the_recordings_environment_is_named_in_the_summary(record, script):
    script("tick(1)", "stray_worker.py")
    script("tick(2)", "followed_worker.py")
    source = """
        tick(0)
        environment = {name: value for name, value in os.environ.items() if name != "PMUTRACE_BOARDS"}
        subprocess.run([sys.executable, "stray_worker.py"], env=environment, check=True)
        subprocess.run([sys.executable, "followed_worker.py"], check=True)
    """
    trace = record(program(source))
    assert trace.values("n") == [0, 2]
    assert "stray_worker.py" in trace.stderr and "followed_worker.py" not in trace.stderr


@pytest.mark.parametrize("mapped", ["1", "0"], ids=["mapped", "read"])
def test_counters_that_the_program_disables_are_unread_and_not_zero(record, monkeypatch, mapped):
    source = """
        PR_TASK_PERF_EVENTS_DISABLE = 31
        with pmutrace.span("counted"):
            touch(1000)
        with pmutrace.span("disabled"):
            assert libc.prctl(PR_TASK_PERF_EVENTS_DISABLE, 0, 0, 0, 0) == 0
            touch(1000)
    """
    monkeypatch.setenv("PMUTRACE_MAPPED_READS", mapped)
    trace = record(program(source), contexts="vtid perf:thread:page-faults")
    first, second, third, last = trace.values("perf_thread_page_faults")
    assert second - first == pytest.approx(1000, abs=20)
    assert last is None or last - third >= 1000


def test_a_thread_that_leaves_a_shared_span_ends_no_other_threads(script, user_path):
    source = """
        shared = pmutrace.span("shared")
        entered, leave = threading.Event(), threading.Event()
        def early():
            with shared:
                entered.set()
                leave.wait()
        thread = threading.Thread(target=early)
        thread.start()
        entered.wait()
        with pmutrace.recording("block", contexts=["vtid"]), shared:
            leave.set()
            thread.join()
            tick(0)
    """
    support.run(sys.executable, script(program(source)), cwd=user_path)
    events = list(open_trace(user_path / "block"))
    assert [event.name for event in events] == ["span:begin", "test:tick", "span:end"]
    assert len({event["vtid"] for event in events}) == 1


TSDL_WORDS = """align callsite const char clock double enum env event floating_point float integer int long
    short signed stream string struct trace typealias typedef unsigned variant void Bool Complex Imaginary
    _Bool _Complex _Imaginary uint8_t uint32_t uint64_t int64_t"""
FIELD_NAMES = [
    *(dict.fromkeys(names, "int") for names in (["_id", "id"], ["id", "_id"], ["_", "__", "___"])),
    *(dict.fromkeys(names, "str") for names in (["a", "_a", "__a"], ["__a", "_a", "a"], ["a", "A", "a_"])),
    {"data": "bytes", "data_length": "int"},
    {"data_length": "int", "data": "bytes"},
    {"data": "bytes", "_data": "bytes"},
    {"_": "bytes", "length": "int", "_length": "int"},
    {"struct": "bytes", "Bool": "bytes"},
    {"x" * 255: "bytes"},
    dict.fromkeys(["timestamp", "vtid", "name", "fields", "context", "packet_size", "self"], "int"),
    dict.fromkeys(keyword.kwlist, "int"),
    dict.fromkeys(TSDL_WORDS.split(), "int"),
    *({word: "str"} for word in TSDL_WORDS.split()),
]


def test_any_field_names_that_a_declaration_takes_are_read_back_by_both_readers(record):
    source = f"""
        for number, fields in enumerate({FIELD_NAMES}):
            types = {{name: eval(kind) for name, kind in fields.items()}}
            values = [bytes([n]) if kind is bytes else kind(n) for n, kind in enumerate(types.values())]
            pmutrace.tracepoint(f"test:e{{number}}", **types)(*values)
    """
    trace = record(source)
    lines = support.babeltrace(trace.path)
    for fields, event, line in zip(FIELD_NAMES, trace.events(), lines, strict=True):
        for n, (name, kind) in enumerate(fields.items()):
            value = event.fields[name]
            assert (list(value) if kind == "bytes" else value) == {"int": n, "str": str(n), "bytes": [n]}[
                kind
            ]
            printed = {"int": n, "str": f'"{n}"', "bytes": f"[ [0] = {n} ]"}[kind]
            assert re.search(re.escape(f" {name} = {printed}") + "[, ]", line), line


@pytest.mark.proof
def test_very_many_wide_tracepoints_are_readable_or_counted_as_lost(record):
    count = 8000 if FULL_SIZE else 100
    source = f"""
        fields = {{f"field_number_{{n}}": int for n in range(60)}}
        for n in range({count}):
            pmutrace.tracepoint(f"test:wide{{n}}", **fields)(*range(n, n + 60))
    """
    trace = record(source, timeout=600)
    assert_accounted_for(trace, count)
    assert trace.written >= min(count, 1000)
    assert all(event.name == f"test:wide{event['field_number_59'] - 59}" for event in trace.events())


def packets(path):
    """For each stream, each packet as [its number of events, whether it reports a loss], by babeltrace2."""
    compact = ["-c", "sink.text.details", "--params", "compact=true,with-metadata=false,color=never"]
    streams, lost = {}, {}
    for line in support.run("babeltrace2", path, *compact).stdout.splitlines():
        if match := re.search(r"\{(\d+ \d+ \d+)\} (.*)", line):
            stream, message = match.groups()
            if message.startswith("Discarded events"):
                lost[stream] = True
            elif message.startswith("Packet beginning"):
                streams.setdefault(stream, []).append([0, lost.pop(stream, False)])
            elif message.startswith("Event"):
                streams[stream][-1][0] += 1
    return list(streams.values())


def test_only_the_first_packet_of_a_stream_may_be_empty_and_come_before_an_event_or_a_loss(record):
    """Trace Compass stops reading a stream at an empty packet."""
    source = """
        def lose():
            for _ in range(10):
                tick("no number")
        def mixed():
            lose(); burst("first"); lose(); lose()
            usual = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, usual[1]))
            burst("limited")
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
            large = pmutrace.tracepoint("test:large", first=str, second=str)
            for _ in range(10):
                large("x" * 65_000, "y" * 65_000)
            lose()
        in_child(lose)
        in_child(mixed)
        thread = threading.Thread(target=mixed)
        thread.start()
        thread.join()
        tick(0)
    """
    trace = record(program(source))
    streams = packets(trace.path)
    assert sum(events for stream in streams for events, _ in stream) == trace.written
    for stream in streams:
        for index, (events, _) in enumerate(stream):
            if index and not events:
                assert all(later == [0, False] for later in stream[index + 1 :]), stream
    assert_accounted_for(trace, 10 + 2 * (2 * BURST + 50) + 1)
