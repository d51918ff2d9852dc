"""Native stacks, filters and sessions of samples, as an ordinary user gets them."""

import re
import subprocess
import time
from pathlib import Path

import pytest

import pmutrace as library

from support import PMUTRACE, babeltrace, one_cpu, pmutrace, python, run, unprivileged

pytestmark = pytest.mark.needs("cc", "root")
SOURCE = Path(__file__).with_name("unwound.c")
FAULTS = 20


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("stacks") / "unwound"
    run("cc", "-O2", "-fomit-frame-pointer", "-pthread", "-o", path, SOURCE)
    return path


def record_faults(folder, *arguments):
    """Record each page fault as an ordinary user, with a ring so large that no sample can be lost."""
    user = [word.replace("+dac_read_search", "+dac_read_search,+ipc_lock") for word in unprivileged()]
    faults = ["-e", "page-faults:u", "-c", "1", "-d", "-m", "8M"]
    done = run(*user, *PMUTRACE, "record", "-o", folder, *faults, *arguments)
    first = int(done.stdout)
    planted = range(first, first + FAULTS * 4096)
    return done.stderr, [event for event in library.open_trace(folder) if event["addr"] in planted]


def names(event):
    return [frame["name"] for frame in event.stack]


@pytest.mark.needs("babeltrace2")
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("plain", r"touch middle outer main \S+ \S+ _start"),
        ("signal", r"touch handler .* main \S+ \S+ _start"),
        ("thread", r"touch worker [^ ]+ [^ ]+"),
        ("large", r"touch large_frame \[cut\]"),
    ],
)
def test_optimized_code_is_unwound_without_frame_pointers(program, user_path, case, expected):
    summary, events = record_faults(user_path, "--call-graph", "dwarf,8k", program, case)
    assert [event["addr"] - events[0]["addr"] for event in events] == list(range(0, FAULTS * 4096, 4096))
    for event in events:
        assert re.fullmatch(expected, " ".join(names(event)))
        assert "[broken]" not in names(event)
    if case == "large":
        assert int(re.search(r"stacks, (\d+) \([\d.]+%\) are cut", summary)[1]) >= FAULTS
    assert len(babeltrace(user_path)) == len(list(library.open_trace(user_path)))


def test_a_stack_that_is_too_deep_ends_in_a_mark(program, user_path):
    _, events = record_faults(user_path, "--call-graph", "dwarf,24k", program, "deep")
    assert [names(event) for event in events] == [["touch", *["recurse"] * 1022, "[cut]"]] * FAULTS


def test_the_loaders_own_stacks_are_whole(program, user_path):
    record_faults(user_path, "--call-graph", "dwarf,16k", program, "plain")
    events = [e for e in library.open_trace(user_path) if "/ld-" in (e.stack[0]["module"] or "")]
    assert len(events) > 10
    # Lazy binding keeps its frame in a register that is not followed.
    assert sum("[broken]" in names(event) for event in events) < len(events) / 3


def test_code_with_no_unwind_data_is_followed_by_its_frame_pointers(user_path, tmp_path):
    flags = ["-O0", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-pthread"]
    run("cc", *flags, "-o", tmp_path / "bare", SOURCE)
    _, events = record_faults(user_path, "-g", "--call-graph", "dwarf,8k", tmp_path / "bare", "plain")
    assert [names(event)[:4] + names(event)[-1:] for event in events] == [
        ["touch", "middle", "outer", "main", "_start"]
    ] * FAULTS


def test_code_with_neither_is_marked_as_broken(user_path, tmp_path):
    flags = ["-O2", "-fomit-frame-pointer", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
    run("cc", *flags, "-pthread", "-o", tmp_path / "bare", SOURCE)
    summary, events = record_faults(user_path, "--call-graph", "dwarf,8k", tmp_path / "bare", "plain")
    assert [names(event) for event in events] == [["touch", "[broken]"]] * FAULTS
    assert int(re.search(r"and (\d+) \([\d.]+%\) are broken", summary)[1]) >= FAULTS


def test_a_filter_chooses_among_samples(program, user_path):
    chosen = '$ctx.procname == "unw*" && tid != pid && addr & 0xfff == 0'
    command = ["sh", "-c", f"exec {program} thread"]
    _, planted = record_faults(user_path, "--filter", chosen, "--", *command)
    assert len(planted) == FAULTS
    for event in library.open_trace(user_path):
        assert (event["procname"], event["addr"] % 4096) == ("unwound", 0)
        assert event["tid"] != event["pid"]


@pytest.mark.parametrize("arguments", [["-F", "2000"], ["-c", "100000"], ["-e", "cycles:u"]])
def test_cycles_are_sampled_or_a_timer_with_a_notice(tmp_path, arguments):
    done = pmutrace("record", "-o", tmp_path, *arguments, "--", *python("sum(range(10**6))"))
    [name] = {event.name.partition(":")[0] for event in library.open_trace(tmp_path)}
    assert name == ("cpu-clock" if "sampling cpu-clock, as cycles cannot" in done.stderr else "cycles")


@pytest.mark.parametrize("kind", [[], ["--snapshot"]])
def test_a_session_samples_a_tracked_process_and_not_its_child(user_path, kind):
    def session(*arguments):
        return run(*unprivileged(), *PMUTRACE, *arguments).stdout

    source = """
        import subprocess, time
        def spin():
            end = time.process_time() + 0.1
            while time.process_time() < end:
                sum(range(1000))
        print(flush=True)
        while input():
            spin()
        subprocess.run(["sh", "-c", "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done"])
    """
    command = [*one_cpu(), *unprivileged(), *python(source)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as app:
        try:
            app.stdout.readline()
            session("create", "profile", "-o", user_path / "t", *kind)
            session("enable-event", "-k", "cpu-clock/freq=499/", "--filter", "period > 0")
            session("add-context", "-k", "-t", "stack")
            session("track", "-k", "--pid", app.pid)
            assert "sample" in session("status")
            session("start")
            deadline = time.monotonic() + 60
            while "TracerPid:\t0\n" in Path(f"/proc/{app.pid}/status").read_text():
                assert time.monotonic() < deadline
                time.sleep(0.01)
            app.communicate("go\n\n")
            if kind:
                session("snapshot", "record")
        finally:
            app.kill()
            session("destroy")
    events = list(library.open_trace(user_path / "t"))
    assert {event["pid"] for event in events} == {app.pid}
    assert sum("spin" in names(event) for event in events) > 10
