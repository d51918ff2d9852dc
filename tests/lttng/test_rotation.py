import os
import random
import shutil
import signal
import subprocess
import time

import pytest

import pmutrace as api

from support import PMUTRACE, babeltrace, pmutrace, python, unprivileged, view

FULL = os.environ.get("PMUTRACE_PROOFS") == "1"


def chunks(folder):
    found = (folder / "archives").glob("*")
    return sorted(found, key=lambda chunk: int(chunk.name.rpartition("-")[2]))


def numbers(trace):
    return [event["n"] for event in api.open_trace(trace).events("app:*")]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.needs("babeltrace2")
def test_each_chunk_is_a_whole_trace_of_its_own_events_and_destroy_archives_the_last(
    script, program, tmp_path
):
    script("create s -o t; enable-event -u app:*; start")
    app = program()
    app("emit(3)")
    assert str(tmp_path / "t/archives") in script("rotate").stdout
    script("rotate")
    app("emit(2)")
    script("clear")
    app("emit(4)")
    assert len(babeltrace(tmp_path / "t")) == 7
    assert "9 events written, 0 lost" in script("destroy").stderr
    assert list(map(numbers, chunks(tmp_path / "t"))) == [[0, 1, 2], [], [5, 6, 7, 8]]
    assert [len(babeltrace(chunk)) for chunk in chunks(tmp_path / "t")] == [3, 0, 4]


def test_a_span_that_a_rotation_cuts_is_whole_in_the_whole_folder(script, program, tmp_path):
    script("create s -o t; enable-event -u -a; add-context -u -t perf:thread:page-faults; start")
    app = program()
    app("span = pmutrace.span('work'); span.__enter__(); touch(300)")
    script("rotate")
    app("touch(200); span.__exit__(None, None, None)")
    script("stop; rotate")
    assert "since it was last rotated" in script("rotate", check=1).stderr
    begin, end = (event["context"]["perf_thread_page_faults"] for event in view(tmp_path / "t"))
    assert 500 <= end - begin < 600
    assert str(end - begin) in script("report t --json").stdout


def test_a_loss_is_counted_in_exactly_one_chunk(script, program, tmp_path):
    script("create s -o t; enable-event -u app:*; start")
    app = program()
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (8192, -1))"
    app(f"{limit}; emit(1000)")
    script("rotate")
    app("emit(2000)")
    script("rotate")
    summary, listing = script("stop").stderr, script("--mi xml list s").stdout
    traces = [api.open_trace(chunk) for chunk in chunks(tmp_path / "t")]
    assert [len(list(trace.events())) + trace.lost_events for trace in traces] == [1000, 2000]
    lost = api.open_trace(tmp_path / "t").lost_events
    assert lost == sum(trace.lost_events for trace in traces) > 0
    assert f"{3000 - lost} events written, {lost} lost" in summary
    assert f"<discarded_events>{lost}<" in listing


@pytest.mark.parametrize("schedule", ["--timer 100ms", "--size 64k"])
def test_a_schedule_rotates_with_no_command(script, program, tmp_path, schedule):
    script(f"create s -o t; enable-event -u app:*; enable-rotation {schedule}; start")
    app = program()
    for count in (1, 2):
        app("emit(10_000)")
        wait_for(lambda count=count: len(chunks(tmp_path / "t")) >= count)
    script("destroy")
    assert [n for chunk in chunks(tmp_path / "t") for n in numbers(chunk)] == list(range(20_000))


@pytest.mark.needs("root")
def test_other_users_events_come_into_each_chunk_and_can_be_tracked(script, program, tmp_path):
    script("create s -o t; enable-event -u app:*; track -u --vuid nobody; start")
    app, untracked = program(unprivileged()), program()
    app("emit(2)"), untracked("emit(9)")
    script("rotate")
    app("emit(1)")
    script("destroy")
    assert list(map(numbers, chunks(tmp_path / "t"))) == [[0, 1], [2]]


def test_regenerated_metadata_has_the_time_of_day_as_it_is_now(script, program, tmp_path, home):
    script("create s -o t; enable-event -u app:*")
    [stored] = home.glob("*/s.session")
    stored.write_text(stored.read_text().replace('"offset": 1', '"offset": 2'))  # some thirty years on
    script("start")
    program()("emit(1)")
    assert view(tmp_path / "t")[0]["timestamp"] > time.time_ns() + 10**17
    script("regenerate metadata; stop")
    assert view(tmp_path / "t")[0]["timestamp"] == pytest.approx(time.time_ns(), abs=600e9)


# The count of started events is in a mapped file, so it survives SIGKILL. Each number is also passed to a
# system call, for the kernel's trace.
FLOOD = """
    import mmap, os, pmutrace, sys, time
    who = int(sys.argv[2])
    with open(sys.argv[1], "r+b") as file:
        begun = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
    point = pmutrace.tracepoint("app:step", who=int, n=int)
    for n in range(1 << 32):
        begun[who] = n + 1
        point(who, n)
        try: os.lseek(9876, who << 32 | n, 0)
        except OSError: pass
        if n % 500 == 0: time.sleep(0.01)
"""


@pytest.mark.proof
@pytest.mark.needs("bpf", "babeltrace2")
def test_under_a_flood_with_random_kills_written_plus_lost_equals_emitted(script, tmp_path):
    rounds, chance = 200 if FULL else 5, random.Random(20)
    (counts := tmp_path / "counts").write_bytes(bytes(4096))
    script("create s -o t; enable-event -u app:*; enable-channel -k small --subbuf-size 32k")
    ours = f"$ctx.vppid == {os.getpid()} && fd == 9876"
    script(f"enable-event -k -c small --syscall lseek --filter '{ours}'; start")
    floods = []

    def flood():
        floods.append(subprocess.Popen([*python(FLOOD), counts, str(len(floods))]))
        wait_for(lambda: memoryview(counts.read_bytes()).cast("Q")[len(floods) - 1])

    try:
        flood(), flood()
        for number in range(rounds):
            began = time.monotonic()
            assert pmutrace("rotate").stderr == ""
            if number % 3 == 0:
                with subprocess.Popen([*PMUTRACE, "rotate"], stdout=subprocess.DEVNULL) as rotating:
                    time.sleep((time.monotonic() - began) * chance.uniform(0.6, 1))
                    rotating.kill()
            if number % 4 == 0:
                (victim := chance.choice([each for each in floods if each.poll() is None])).kill()
                victim.wait(), flood()
    finally:
        for each in floods:
            each.send_signal(signal.SIGKILL), each.wait()
    summary = script("destroy").stderr
    assert len(chunks(tmp_path / "t")) > rounds
    following, calls, last_call, kernel_lost = [0] * len(floods), 0, [-1] * len(floods), 0
    events = 0
    for chunk in chunks(tmp_path / "t"):
        subprocess.run(["babeltrace2", "-o", "dummy", chunk], check=True, timeout=120)
        trace = api.open_trace(chunk)
        kernel_lost += trace.lost_events
        for event in trace.events():
            events += 1
            if event.name == "app:step":
                assert event["n"] == following[event["who"]]
                following[event["who"]] += 1
            elif event.name == "syscall_entry_lseek":
                who, n = divmod(event["offset"], 1 << 32)
                assert n > last_call[who]
                last_call[who], calls = n, calls + 1
    shutil.rmtree(tmp_path / "t")
    # Each program may have been killed between counting an event and writing it.
    begun = memoryview(counts.read_bytes()).cast("Q")[: len(floods)]
    assert all(0 <= count - found <= 1 for count, found in zip(begun, following, strict=True))
    assert 0 <= sum(begun) - (calls + kernel_lost) <= len(floods)
    assert f"user: {sum(following)} events written, 0 lost" in summary
    assert f"kernel: {events - sum(following)} events written, {kernel_lost} lost" in summary


@pytest.mark.needs("bpf")
def test_the_kernel_tracks_users_and_each_chunk_has_its_samples_names(script, program, tmp_path):
    app, untracked = program(unprivileged()), program()
    script(f"create s -o t; enable-event -k --syscall getppid; track -k --pid {app.pid},{untracked.pid}")
    script("track -k --uid nobody; start")
    app("os.getppid()"), untracked("os.getppid(), os.getppid()")
    script("untrack -k --uid nobody")
    app("os.getppid()")
    script("track -k --uid --all; enable-event -k cpu-clock")
    untracked("sum(range(5_000_000))")
    script("rotate; regenerate statedump; destroy")
    first, last = chunks(tmp_path / "t")
    assert len(view(first, "syscall_entry_getppid")) == 1
    assert any(not event["stack"][0]["name"].startswith(("0x", "[")) for event in view(first, "cpu-clock"))
    assert len(view(last, "lttng_statedump_process_state")) == 4


@pytest.mark.needs("babeltrace2")
def test_a_snapshot_with_a_size_limit_keeps_the_newest_events(script, program, tmp_path):
    script("create s --no-output; enable-channel -u c --subbuf-size 64k; enable-event -u -c c app:*; start")
    program()("emit(100_000)")
    script("snapshot record --max-size 100k t")
    kept = numbers(tmp_path / "t")
    assert kept == list(range(100_000 - len(kept), 100_000))
    assert 50_000 < sum(file.stat().st_size for file in tmp_path.rglob("c_0*")) <= 100 << 10
    assert len(babeltrace(tmp_path / "t")) == len(kept)
