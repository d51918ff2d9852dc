"""Runs start, change and stop while a program keeps running."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import pmutrace
from pmutrace.agent import rings
from pmutrace.control import contexts
from pmutrace.control.settings import USER, Channel, Rule, Run
from pmutrace.session import programs
from pmutrace.trace import clock

import support


def parsed(*texts):
    return tuple(contexts.parse(text, USER) for text in texts)


def test_a_program_joins_and_leaves_runs_while_it_runs(post, program):
    program("tick(0)")
    first = post()
    program("tick(1)")
    second = post(contexts=parsed("perf:thread:page-faults"))
    program("tick(2)")
    assert first.stop() == (2, 0, ())
    program("tick(3)")
    assert second.stop() == (2, 0, ())
    program("tick(4)")
    assert (first.values(), second.values()) == ([1, 2], [2, 3])
    assert not [*first.path.rglob(".*")]


def test_runs_leave_no_descriptor_or_mapping_behind(post, program):
    def held():
        proc = f"/proc/{program.process.pid}"
        with open(f"{proc}/maps") as maps:
            return len(os.listdir(f"{proc}/fd")), sum(
                "/ust/" in line or "perf_event" in line for line in maps
            )

    before = held()
    for _ in range(10):
        run = post(contexts=parsed("perf:thread:page-faults", "perf:thread:task-clock"))
        program("tick(1)")
        assert run.stop().written == 1
    program("tick(0)")
    assert held() == before


@pytest.mark.needs("babeltrace2")
def test_a_trace_is_final_when_stop_returns_in_a_flood(post, program):
    program("while True: tick(1)", wait=False)
    for _ in range(5):
        run = post(max_size=1 << 20)
        while not [*run.path.rglob("channel0_0")]:
            pass
        tally = run.stop()
        trace = pmutrace.open_trace(run.path)
        assert (sum(1 for _ in trace), trace.lost_events) == tally[:2]
        assert len(support.run("babeltrace2", run.path).stdout.splitlines()) == tally.written


def test_a_span_that_began_before_a_run_does_not_end_in_it(post, program):
    earlier = post()
    program("span = pmutrace.span('long'); span.__enter__()")
    earlier.stop()
    program("tick(0)")
    run = post()
    program("tick(1); span.__exit__(None, None, None)")
    assert run.stop().written == 1


def test_rules_and_channels_change_while_a_run_goes_on(post, program):
    channel = Channel("one", USER, (Rule("other:*"),))
    run = post(channel)
    program("tick(0)")
    run.change(channel := channel._replace(rules=(Rule("test:*"), Rule("*tick"))))
    program("tick(1)")
    run.change(channel, Channel("two", USER, (Rule("*"),)))
    program("tick(2)")
    run.change(
        channel._replace(rules=(Rule("*", enabled=False),)), Channel("two", USER, (Rule("*"),), enabled=False)
    )
    program("tick(3)")
    assert run.stop().written == 3
    assert run.values() == [1, 2, 2]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (Rule("*", exclude=("web:*y", "parse")), ["web:request", "db:*"]),
        (Rule("*:*q*"), ["web:request"]),
        (Rule(r"*\*"), ["db:*"]),
        (Rule("par*"), ["span:begin", "span:end"]),
        (Rule("span:*"), ["span:begin", "span:end"]),
        (Rule("*", filter="size == 2"), ["span:begin", "span:end"]),
        (Rule("*", filter="size == 1"), ["web:request", "web:reply", "db:*"]),
    ],
)
def test_globs_and_exclusions_choose_tracepoints_and_spans(post, program, rule, expected):
    run = post(rules=[rule])
    program("[pmutrace.tracepoint(name, size=int)(1) for name in ('web:request', 'web:reply', 'db:*')]")
    program("with pmutrace.span('parse', size=2): pass")
    run.stop()
    assert [event.name for event in pmutrace.open_trace(run.path)] == expected


@pytest.mark.needs("babeltrace2")
def test_a_rules_contexts_go_on_its_events_alone(post, program):
    own = Rule("test:tick", contexts=parsed("perf:thread:page-faults", "vtid", "vpid"))
    run = post(rules=[Rule("*"), own], contexts=parsed("vtid"))
    program("other = pmutrace.tracepoint('test:other'); touch(1)")
    program("tick(0); touch(300); other(); tick(1)")
    run.stop()
    first, other, last = (event["context"] for event in support.view(run.path))
    assert ([*first], [*other]) == (["vtid", "perf_thread_page_faults", "vpid"], ["vtid"])
    assert last["perf_thread_page_faults"] - first["perf_thread_page_faults"] == pytest.approx(300, abs=5)
    assert len(support.babeltrace(run.path)) == 3


FILTERS = {
    "n > 1 && n != 3": [2],
    "n == -1 || ratio >= 1.5": [-1, 3],
    "n < 0xffffffffffffffff && !ok": [-1, 1, 3],
    "n & 2 == 2 && n >= 0": [2, 3],
    "(1 << n) == 4 || ~n == 0": [2],
    'path == "/a*"': [1, 2],
    'path != "*b*b"': [-1, 1, 3],
    r'path == "/\*"': [3],
    "data[1] == 0x62": [1, 2],
    '$app.web:user == "u2" || $app.web:user == "u3"': [2, 3],
    "$app.web:shard == 1": [-1, 1, 3],
    "$ctx.vtid == $ctx.vpid && $ctx.perf_thread_task_clock > 0 && n == +1": [1],
    '$ctx.thread_name == "Main*" && -n == 1': [-1],
    "path == 1 || n == 1": [],
    "missing == 1 || n == 1": [],
    "$app.web:unknown == 1 || n == 1": [],
}


def test_filters_keep_the_events_for_which_they_hold(post, script):
    source = """
        event = pmutrace.tracepoint("test:event", n=int, ratio=float, ok=bool, path=str, data=bytes)
        pmutrace.provide_context("web:user", lambda: f"u{n}")
        pmutrace.provide_context("web:shard", lambda: n % 2)
        for n, path in ((-1, ""), (1, "/ab"), (2, "/abab"), (3, "/*")):
            event(n, n / 2, n == 2, path, path[1:].encode())
    """
    counter = parsed("perf:thread:task-clock")
    started = {text: post(rules=[Rule("*", filter=text)], contexts=counter) for text in FILTERS}
    either = post(
        rules=[Rule("*", filter=text) for text in ("path == 1", "n == 1", "missing", "n > 0 && n < 3")]
    )
    support.run(sys.executable, script(source))
    assert {text: run.values() if run.stop().written else [] for text, run in started.items()} == FILTERS
    assert either.values() == [1, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("$ctx.vtld == 1", "did you mean 'vtid'"), ("$ctx.perf_thread_cycles", "add the counter")],
)
def test_a_filter_on_an_unknown_context_is_refused(text, cause):
    with pytest.raises(pmutrace.Error, match=cause):
        programs.check(Channel("one", USER, (Rule("*", filter=text),)))


@pytest.mark.needs("babeltrace2")
@pytest.mark.parametrize("count", [0, 3])
def test_files_rotate_and_the_oldest_are_removed(post, program, count):
    run = post(tracefile_size=64 << 10, tracefile_count=count)
    program("[tick(n) for n in range(50_000)]")
    assert run.stop()[:2] == (50_000, 0)
    sizes = [file.stat().st_size for file in run.path.rglob("channel0_*")]
    assert max(sizes) <= 64 << 10 and len(sizes) == (count or 14)
    numbers = run.values()
    assert numbers == list(range(numbers[0] if count else 0, 50_000))
    assert len(support.babeltrace(run.path)) == len(numbers)


@pytest.mark.needs("babeltrace2")
def test_a_snapshot_holds_the_newest_events_even_of_a_program_that_was_killed(post, program, user_path):
    run = post(overwrite=True, buffer_size=128 << 10)
    program("[tick(n) for n in range(10)]")
    run.snapshot(user_path / "early")
    program("[tick(n) for n in range(10, 100_000)]")
    assert sum(file.stat().st_size for file in run.path.rglob(".*") if file.is_file()) < 140 << 10
    program.process.kill()
    program.process.wait()
    run.stop()
    run.snapshot(user_path / "late")
    early, late = (
        [event["n"] for event in pmutrace.open_trace(user_path / name)] for name in ("early", "late")
    )
    assert early == list(range(10))
    assert late == list(range(late[0], 100_000)) and len(late) > 6000
    assert len(support.babeltrace(user_path / "late")) == len(late)


def test_only_the_newest_rings_of_ended_programs_are_kept(post, program, user_path):
    run = post(overwrite=True, buffer_size=8 << 10)
    program("tick(-1)")
    program("for n in range(40): os.wait() if os.fork() else os._exit(tick(n) or 0)")
    run.snapshot(user_path / "snapshot")
    assert [event["n"] for event in pmutrace.open_trace(user_path / "snapshot")] == [-1, *range(7, 40)]


@pytest.mark.needs("babeltrace2")
def test_snapshots_of_a_ring_in_flood_have_no_torn_or_missing_event(post, program, user_path):
    run = post(overwrite=True, buffer_size=256 << 10)
    program("tick(0)")
    program("for n in range(1, 10**12): tick(n)", wait=False)
    for attempt in range(10):
        run.snapshot(user_path / str(attempt))
        numbers = [event["n"] for event in pmutrace.open_trace(user_path / str(attempt))]
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
        assert len(support.babeltrace(user_path / str(attempt))) == len(numbers)


def test_the_unfinished_files_of_a_version_1_writer_become_a_trace(tmp_path):
    shutil.copytree(Path(__file__).with_name("remains-v1"), tmp_path / "run")
    run = Run("sample", "test", 1, str(tmp_path / "run"), clock.measure(), ())
    recorder = programs.ProgramRecorder.for_session(run)
    assert recorder.stop()[:2] == (3, 2)
    recorder.snapshot(str(tmp_path / "snapshot"))
    for name in ("run", "snapshot"):
        assert [event["n"] for event in pmutrace.open_trace(tmp_path / name)] == [1, 2, 3]


def test_finishing_follows_no_link_and_survives_damage(post, program, user_path):
    run = post()
    program("tick(0)")
    program.process.kill()
    program.process.wait()
    (stream,) = run.path.rglob("channel0_0")
    outside = stream.rename(user_path / "outside")
    stream.symlink_to(outside)
    content = outside.read_bytes()
    for name, make in {"pipe": os.mkfifo, "junk": lambda path: path.write_bytes(b"\xff" * 100)}.items():
        (stream.parent.parent / name).mkdir()
        make(stream.parent.parent / name / f".state-{run.run.token}")
    assert len(run.stop().notes) == 2
    assert outside.read_bytes() == content


def test_a_ring_that_is_overwritten_during_every_copy_is_named(post, program, user_path, monkeypatch):
    run = post(overwrite=True, buffer_size=16 << 10)
    program("tick(0)")
    read_slot = rings._read_slot

    def overtaken(*arguments):
        program("for n in range(5000): tick(n)")
        return read_slot(*arguments)

    monkeypatch.setattr(rings, "_ATTEMPTS", 3)
    monkeypatch.setattr(rings, "_read_slot", overtaken)
    [note] = rings.snapshot(run.run, str(user_path / "snapshot"))
    assert "overwritten faster than it could be copied" in note
