"""What Perfetto's own engine finds in an export."""

import random
import sys
from pathlib import Path

import pytest
from analysis import disorder
from analysis.switches import record_every_switch
from analysis.synthetic import CPU_FAULTS, FAULTS, Machine, Process, report
from exports.engine import ask
from reader import fuzzing

from pmutrace.symbols import stored as symbols

from support import pmutrace, run, view

pytestmark = pytest.mark.needs("node")

TESTS = Path(__file__).parents[1]
SLICES = """
    select s.name, s.dur, p.name, extract_arg(s.arg_set_id, 'debug.{counter}'),
           extract_arg(s.arg_set_id, 'debug.inexact')
    from slice s left join slice p on p.id = s.parent_id {where} order by s.ts, s.depth"""
SCHEDULED = "select cpu, tid, ts, dur, end_state from sched join thread using (utid) where tid order by ts"
SERVICE = """
import asyncio, mmap, pmutrace

def touch(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    for page in range(pages):
        memory[page * mmap.PAGESIZE] = 1

async def job(pages):
    async with pmutrace.span(f"job{pages}"):
        for _ in range(2):
            await asyncio.sleep(0.002)
            touch(pages)

async def main():
    await asyncio.gather(*(asyncio.create_task(job(n), name=f"worker-{n}") for n in (100, 1000)))

with pmutrace.span("serve"):
    asyncio.run(main())
"""


def slices(counter=FAULTS, where=""):
    return SLICES.format(counter=counter, where=where)


def export(tmp_path, *traces, **options):
    pmutrace("export", *traces, "--format", "perfetto", "-o", tmp_path / "out.pftrace", **options)
    return tmp_path / "out.pftrace"


@pytest.mark.needs("bpf")
def test_spans_tasks_scheduling_and_counters_share_one_timeline(tmp_path):
    (tmp_path / "service.py").write_text(SERVICE)
    trace = tmp_path / "trace"
    events = ["-e", "sched:sched_switch", "-e", "sched:sched_waking"]
    contexts = ["-t", "perf:thread:page-faults", "-t", "perf:cpu:page-faults"]
    calls = ["--calls", "--include", "__main__.*"]
    record_every_switch(trace, *events, *contexts, *calls, "--", sys.executable, tmp_path / "service.py")
    jobs, touches, states, counters, threads = ask(
        export(tmp_path, trace),
        f"""select s.name, t.name, extract_arg(arg_set_id, 'debug.{FAULTS}'), dur from slice s
            join track t on t.id = track_id where s.name glob 'job*' order by 1""",
        # Each call began while the kernel had its thread on a CPU.
        """select (select count(*) from sched r where tid = (select tid from thread where utid = r.utid)
                   and r.ts <= s.ts and (s.ts < r.ts + r.dur)) from slice s,
           (select tid from thread join thread_track using (utid) join slice on track_id = thread_track.id
            where slice.name = 'serve') where s.name = '__main__.touch'""",
        "select distinct state from thread_state",
        "select name, max(value) from counter join counter_track t on t.id = track_id group by name",
        "select distinct tid from sched join thread using (utid) where tid",
    )
    rows = {row["name"]: row for row in report(trace)["rows"]}
    assert [job[:2] for job in jobs] == [("job100", "worker-100"), ("job1000", "worker-1000")]
    for (name, _, faults, duration), pages in zip(jobs, (200, 2000), strict=True):
        assert pages <= faults == rows[name]["total"][FAULTS] < pages + 100
        assert duration == rows[name]["elapsed"]["total"]
    assert touches == [(1,)] * 4
    assert {("Running",), ("S",), ("R",)} <= set(states)
    recorded = view(trace)
    assert dict(counters)[FAULTS] == max(event["context"].get(FAULTS, 0) for event in recorded)
    assert any(name.startswith("CPU ") and name.endswith(CPU_FAULTS) for name, _ in counters)
    assert threads == [(event["fields"]["tid"],) for event in recorded if "statedump" in event["name"]]


def test_slices_nest_with_their_counts_and_say_when_those_are_inexact(tmp_path):
    app = Process()
    outer = app.begin("outer")
    app.work(1)
    app.span("inner", 2, route="/a")
    app.emit("web:request", size=512, share=0.5)
    app.end(outer)
    first = app.begin("first")
    app.work(3)
    second = app.begin("second")
    app.work(4)
    app.end(first)
    app.work(5)
    app.end(second)
    gapped = app.begin("gapped")
    app.lose(7)
    app.work(6)
    app.end(gapped)
    unread = app.begin("unread")
    app.work(1)
    app.is_unread = True
    app.end(unread)
    app.is_unread = False
    app.begin("endless")
    app.work(8)
    app.emit("last", n=0)
    done = pmutrace("export", app.save(tmp_path / "t"), "--format", "perfetto", "-o", tmp_path / "out")
    assert "7 events were lost" in done.stderr
    found, arguments, values = ask(
        tmp_path / "out",
        slices(where="where s.dur"),
        "select key, display_value from args where key in ('debug.route', 'debug.size', 'debug.events')",
        "select min(value), max(value) from counter",
    )
    assert found == [
        ("outer", 30, None, 3, None),
        ("inner", 20, "outer", 2, None),
        ("first", 70, None, 7, "overlapped"),
        ("second", 90, None, 9, "overlapped"),
        ("gapped", 62, None, 6, "lost"),
        ("unread", 10, None, None, "unread"),
        ("endless", 80, None, None, "unfinished"),
    ]
    assert sorted(arguments) == [("debug.events", "7"), ("debug.route", "/a"), ("debug.size", "512")]
    assert values == [(7, 37)]


def test_scheduling_shows_only_what_the_trace_knows(tmp_path):
    kernel = Machine(scope="tasks", kernel_release="6.1.0")
    kernel.describe(10, 10)
    kernel.switch(0, 77, 10)  # at 1002
    kernel.emit(0, "syscall_entry_read", fd=3)
    kernel.work(0, 2)
    kernel.switch(0, 10, 77, state=2)  # at 1024
    kernel.work(0, 500)
    kernel.switch(1, 88, 10)  # at 6025
    kernel.work(1, 3)
    kernel.emit(1, "syscall_exit_read", ret=1)  # at 6056
    kernel.lose(stream=1)
    kernel.work(1, 100)
    kernel.switch(1, 99, 10)  # at 7059
    kernel.work(1, 1)
    kernel.switch(1, 10, 0, state=256)
    kernel.save(tmp_path / "t/channel")
    kernel.save(tmp_path / "t/the same again")
    samples = Machine()
    samples.emit(0, "cycles", ip=0x10, pid=10, tid=10, period=5)
    symbols.store(str(samples.save(tmp_path / "t/samples")), symbols.of_names({(10, 0x10): "main"}))
    scheduled, found = ask(
        export(tmp_path, tmp_path / "t"), SCHEDULED, slices(CPU_FAULTS, "where s.name != 'lost'")
    )
    assert scheduled == [(0, 10, 1002, 22, "D"), (1, 10, 6025, 31, "S"), (1, 10, 7059, 11, "R+")]
    assert found == [
        ("main", 0, None, 7, None),
        *[("read", 5053, None, 5, None)] * 2,
        ("state unknown from here", 0, None, None, None),
    ]


def test_hosts_keep_their_processes_apart_and_a_bad_trace_is_left_out(tmp_path):
    for host in ("a", "b"):
        app, kernel = Process(hostname=host), Machine(hostname=host, scope="machine")
        app.span(f"on {host}", 5)
        app.save(tmp_path / host / "ust")
        kernel.switch(0, 0, 100)
        kernel.switch(0, 100, 0)
        kernel.save(tmp_path / host / "kernel")
    (tmp_path / "empty").mkdir()
    spans, scheduled = ask(
        export(tmp_path, tmp_path / "a", tmp_path / "empty", tmp_path / "b", check=4),
        """select s.name, s.dur, utid from slice s join thread_track t on t.id = track_id
           join thread using (utid) where tid = 100 order by 1""",
        "select utid from sched join thread using (utid) where tid = 100",
    )
    assert [span[:2] for span in spans] == [("on a", 50), ("on b", 50)]
    assert sorted(scheduled) == sorted({span[2:] for span in spans})


def test_lttngs_trace_and_events_in_no_sensible_order_load_cleanly(tmp_path):
    for seed in range(20):
        dice = random.Random(seed)
        writer, moves = (disorder.process if seed % 2 else disorder.machine)(dice)
        writer.env["hostname"] = f"host{seed}"
        for _ in range(300):
            dice.choice(moves)()
        writer.save(tmp_path / "t" / str(seed))
    lttng = TESTS / "reader/samples/lttng-ust-counters"
    unended, theirs = ask(
        export(tmp_path, lttng, tmp_path / "t"),
        "select count(*) from slice where dur < 0",
        "select ts, name from slice where ts > 1e18 order by ts",
    )
    assert unended == [(0,)]
    assert theirs == [(event["timestamp"], event["name"]) for event in view(lttng)]


def test_an_old_lttngs_task_flags_become_states(tmp_path):
    kernel = Machine(scope="machine", kernel_release="4.15.0-65-generic")
    for state in (0, 1, 2, 128, 258, 1026, 4096):
        kernel.switch(0, 0, 10 + state)
        kernel.switch(0, 10 + state, 0, state=state)
    metadata = kernel.save(tmp_path / "t") / "metadata"
    metadata.write_text(metadata.read_text().replace("tracer_minor = 13", "tracer_minor = 10"))
    [scheduled] = ask(export(tmp_path, tmp_path / "t"), SCHEDULED)
    assert [row[-1] for row in scheduled] == ["R", "S", "D", "X", "D", "I", "R+"]


def test_resumes_late_fields_and_awkward_values_are_drawn(tmp_path):
    app = Process()
    span = app.begin("é" * 200, status=0, path="x" * 20_000)
    app.python("call", "numbers")
    app.work(1)
    app.python("yield")
    app.work(50)
    app.python("resume", "numbers")
    app.work(2)
    app.python("return")
    app.emit("odd", items=[1, 2], negative=-5, text="BAD")
    app.emit("span:end", span_name="", span_id=span, tid=app.tid, status="failed")
    app.streams[0] = [packet.replace(b"BAD", b"\xffAD") for packet in app.streams[0]]
    found, arguments = ask(
        export(tmp_path, app.save(tmp_path / "t")),
        slices(where="where s.dur") + ", s.dur desc",
        f"select key, display_value from args where key glob 'debug.*' and key != 'debug.{FAULTS}'",
    )
    assert [(name, time, count) for name, time, _, count, _ in found] == [
        ("é" * 200, 530, 53),
        ("numbers", 10, 1),
        ("numbers", 20, 2),
    ]
    assert sorted(arguments) == [
        ("debug.items", "[1, 2]"),
        ("debug.negative", "-5"),
        ("debug.path", "x" * 20_000),
        ("debug.resumed", "1"),
        ("debug.status", "failed"),
        ("debug.text", "\ufffdAD"),
    ]


def test_a_window_cuts_the_slices_at_its_edges(tmp_path):
    app = Process()
    app.span("before", 10)
    app.task(1)
    first = app.begin("first")
    app.work(10)
    app.span("inside", 10)  # from 200 ns
    app.work(1)
    app.end(first)
    app.work(1)
    last = app.begin("last")
    app.work(1)
    app.emit("tick", n=0)
    app.work(100)
    app.end(last)
    output = export(tmp_path, app.save(tmp_path / "t"), "--begin", "150ns", "--end", "400ns")
    [found] = ask(output, slices(where="where s.dur and s.name not glob 'task*'"))
    assert found == [
        ("first", 160, None, None, "unfinished"),
        ("inside", 100, "first", 10, None),
        ("last", 10, None, None, "unfinished"),
    ]


def test_a_damaged_trace_gives_all_that_is_intact(tmp_path):
    app = Process()
    for number in range(10):
        app.span(f"span {number}", number + 1)
    packets = app.streams[0]
    packets[7] = bytes(len(packets[7]))  # the end of span 3
    packets[19] = packets[19][:-5]
    output = export(tmp_path, app.save(tmp_path / "t"), check=4)
    [found] = ask(output, slices(where="where s.name glob 'span*'"))
    assert [(name, count, inexact) for name, _, _, count, inexact in found] == [
        (f"span {n}", *{3: (None, "lost, unfinished"), 9: (None, "unfinished")}.get(n, (n + 1, None)))
        for n in range(10)
    ]


@pytest.mark.needs("gcc")
def test_damaged_and_disordered_traces_cause_no_sanitizer_error(tmp_path):
    fuzzing.build("perfetto", tmp_path)
    script = Path(__file__).with_name("sanitized.py")
    done = run(sys.executable, script, tmp_path, 30, env=fuzzing.environment(), timeout=600)
    drawn = list(map(int, done.stdout.split()))
    assert len(drawn) == 60 and sum(drawn) > 3000
