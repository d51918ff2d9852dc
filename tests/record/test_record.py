"""`pmutrace record` from the outside: its input, its command, and what it leaves behind."""

import os
import re
import signal
import subprocess
import time

import pytest

from support import NOBODY, PMUTRACE, babeltrace, pmutrace, python, run, unprivileged, view

PAGES = 3000
TOUCH = f"""
    import mmap, os, pmutrace
    mark = pmutrace.tracepoint("app:mark", step=int)
    memory = mmap.mmap(-1, {PAGES} * mmap.PAGESIZE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    mark(0)
    mark(1)
    with pmutrace.span("touch"):
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1
    mark(2)
    os.sched_yield()
"""
FOREVER = """
    import pmutrace, time
    tick = pmutrace.tracepoint("app:tick", n=int)
    for n in range(10**6):
        tick(n)
        print(n, flush=True)
        time.sleep(0.01)
"""
# Its arguments are pipes from FOREVER programs. It ends when each has emitted a new event: the first read
# empties the pipe, and the second may get the line of an event that had already begun.
WAIT_FOR_TICKS = """
    import os, sys
    for fd in sys.argv[1:]:
        for _ in range(3):
            assert os.read(int(fd), 1 << 20)
"""
COUNTERS = ["-t", "vtid", "-t", "perf:thread:page-faults", "-t", "perf:thread:task-clock"]
SWITCHES = ["-e", "sched:sched_switch", "-t", "prio", "-t", "procname", "-t", "perf:cpu:page-faults"]


def numbers(lines, event, field):
    return [int(re.search(rf"\b{field} = (\d+)", line)[1]) for line in lines if f" {event}: " in line]


@pytest.mark.needs("babeltrace2")
def test_an_ordinary_user_sees_the_faults_between_two_events(user_path):
    run(*unprivileged(), *PMUTRACE, "record", "-o", user_path / "t", *COUNTERS, "--", *python(TOUCH))
    faults = numbers(babeltrace(user_path / "t"), "app:mark", "perf_thread_page_faults")
    assert faults[2] - faults[1] == pytest.approx(PAGES, abs=5)


@pytest.mark.needs("bpf", "babeltrace2")
def test_both_domains_share_one_folder_and_one_clock(tmp_path):
    program = """
        import pmutrace, time
        mark = pmutrace.tracepoint("app:mark", wall=int)
        mark(time.time_ns())
        for _ in range(25):  # Many sleeps, since some kernels fire no tracepoint for a switch from pid 1.
            time.sleep(0.002)
        mark(time.time_ns())
    """
    pmutrace("record", "-o", tmp_path, *SWITCHES, *COUNTERS, "--", *python(program))
    switch = next(line for line in babeltrace(tmp_path) if " sched_switch: " in line)
    contexts = r'\{ prio = -?\d+, procname = "[^"]*", perf_cpu_page_faults = \d+, vtid = \d+ \}'
    assert re.search(rf"sched_switch: \{{ cpu_id = \d+ \}}, {contexts}, \{{ prev_comm = ", switch)
    events = view(tmp_path)
    first, last = (event for event in events if event["name"] == "app:mark")
    assert last["timestamp"] == pytest.approx(last["fields"]["wall"], abs=10**9)
    asleep = [
        e["fields"] for e in events[events.index(first) : events.index(last)] if e["name"] == "sched_switch"
    ]
    assert first["context"]["vtid"] in [fields["prev_tid"] for fields in asleep]
    assert first["context"]["vtid"] in [fields["next_tid"] for fields in asleep]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-t", "vtdi"], "did you mean 'vtid'"),
        (["-t", "prio"], "context of kernel events"),
        (["-t", "vtid", "-t", " VTID "], "duplicate context"),
        (["-t", "perf:thread:page-fualts"], "page-faults"),
        (["-t", "perf:thread:page-faults", "-t", "perf:thread:999999:1"], "999999"),
        (["--filter", "size = 1"], "compare with '=='"),
        (["--include", "x"], "add --calls"),
        (["--user", "no-such-user"], "no user"),
        (["-p", "4194303"], "no process"),
        (["-C", "0"], "name some with -e"),
        (["-e", "cpu-clock", "--buffer-size", "128"], "give bytes"),
        (["-e", "cpu-clock", "--call-graph", "lbr"], "give fp or dwarf"),
    ],
)
def test_bad_input_stops_the_recording_before_the_command_starts(tmp_path, arguments, message):
    done = pmutrace("record", "-o", tmp_path / "t", *arguments, "--", "touch", tmp_path / "ran", check=1)
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("command", "message"), [([], "nothing to record"), (["no-such-x"], "not found")])
def test_a_missing_command_is_an_error(tmp_path, command, message):
    assert message in pmutrace("record", "-o", tmp_path / "t", "--", *command, check=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_command_that_cannot_exec_leaves_the_folder_free(tmp_path):
    (tmp_path / "junk").write_text("no interpreter line")
    (tmp_path / "junk").chmod(0o755)
    assert "cannot run" in pmutrace("record", "-o", tmp_path / "t", "--", tmp_path / "junk", check=1).stderr
    pmutrace("record", "-o", tmp_path / "t", "--", "true")


def test_a_trace_is_never_overwritten(tmp_path):
    pmutrace("record", "-o", tmp_path / "t", "--", *python(TOUCH))
    before = view(tmp_path / "t")
    done = pmutrace("record", "-o", tmp_path / "t", "--", "touch", tmp_path / "ran", check=1)
    assert "already holds a trace" in done.stderr
    assert view(tmp_path / "t") == before
    assert not (tmp_path / "ran").exists()


def test_an_unwritable_folder_is_refused(user_path):
    (user_path / "locked").mkdir(0o555)
    record = [*unprivileged(), *PMUTRACE, "record", "-o", user_path / "locked/t"]
    assert "not writable" in run(*record, "--", "touch", user_path / "ran", check=1).stderr
    assert not (user_path / "ran").exists()


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_the_exit_status_is_the_commands(tmp_path, script, status):
    pmutrace("record", "-o", tmp_path, "--", "sh", "-c", script, check=status)


def test_the_command_keeps_its_signals_and_descriptors(tmp_path):
    probe = ["sh", "-c", "grep -E 'SigBlk|SigIgn' /proc/self/status; ls /proc/self/fd"]
    # With a `cwd`, subprocess never uses posix_spawn, which leaves glibc's own two signals ignored.
    recorded = pmutrace("record", "-o", tmp_path, "--", *probe, cwd=tmp_path)
    assert recorded.stdout == run(*probe, cwd=tmp_path).stdout


@pytest.mark.needs("babeltrace2")
@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("kernel", [[], pytest.param(SWITCHES, marks=pytest.mark.needs("bpf"))])
def test_ctrl_c_leaves_a_whole_trace(tmp_path, send, kernel):
    with subprocess.Popen(
        [*PMUTRACE, "record", "-o", tmp_path, *kernel, "--", *python(FOREVER)],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as recording:
        recording.stdout.readline()
        send(recording.pid, signal.SIGINT)
        printed = 1 + len(recording.stdout.readlines())
    assert recording.returncode == 130
    ticks = numbers(babeltrace(tmp_path), "app:tick", "n")
    assert ticks in (list(range(printed)), list(range(printed + 1)))


def test_view_finds_the_last_default_folder(tmp_path):
    pmutrace("record", "--", *python(TOUCH), cwd=tmp_path)
    pmutrace("record", "--", *python("import pmutrace; pmutrace.tracepoint('app:second')()"), cwd=tmp_path)
    assert len(list((tmp_path / "pmutrace-traces").iterdir())) == 2
    shown = pmutrace("view", cwd=tmp_path).stdout
    assert "app:second" in shown
    assert "perf_thread_page_faults" in shown


@pytest.fixture
def ticking():
    """Starts programs that emit events until the test ends."""
    started = []

    def start():
        started.append(subprocess.Popen(python(FOREVER), stdout=subprocess.PIPE))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for each in started:
        each.kill()
        each.communicate()


def test_a_running_program_is_recorded_by_pid(tmp_path, ticking):
    chosen, other = ticking(), ticking()
    with subprocess.Popen([*PMUTRACE, "record", "-o", tmp_path, "-p", str(chosen.pid)]) as recording:
        try:
            deadline = time.monotonic() + 60
            while not list(tmp_path.glob("ust/*/[!.]*/metadata")):
                assert time.monotonic() < deadline
                time.sleep(0.05)
            fds = [chosen.stdout.fileno(), other.stdout.fileno()]
            run(*python(WAIT_FOR_TICKS), *fds, pass_fds=fds)
        finally:
            chosen.kill()
        recording.wait(60)
    assert {event["context"]["vpid"] for event in view(tmp_path)} == {chosen.pid}


@pytest.mark.needs("root")
def test_under_sudo_the_trace_belongs_to_the_user(tmp_path):
    env = {**os.environ, "SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
    pmutrace("record", "--", *python(TOUCH), cwd=tmp_path, env=env)
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {NOBODY}


@pytest.mark.needs("root")
def test_user_runs_the_command_as_another_user(tmp_path):
    assert pmutrace("record", "-o", tmp_path, "--user", "nobody", "--", "id", "-u").stdout == f"{NOBODY}\n"


@pytest.mark.needs("root")
def test_a_child_that_drops_root_is_still_recorded(tmp_path):
    pmutrace("record", "-o", tmp_path, "-t", "vuid", "--", *unprivileged(), *python(TOUCH))
    assert [event["context"]["vuid"] for event in view(tmp_path, "app:mark")] == [NOBODY] * 3


def test_an_unknown_option_exits_2():
    assert "--bogus" in pmutrace("record", "--bogus", "--", "true", check=2).stderr
    assert "did you mean 'record'" in pmutrace("recrod", check=2).stderr


def test_programs_that_already_run_are_recorded_while_a_command_does(tmp_path, ticking):
    programs = ticking(), ticking(), ticking()
    first, second, third = (program.pid for program in programs)
    fds = [program.stdout.fileno() for program in programs]
    chosen = ["-p", first, "-p", second]
    pmutrace("record", "-o", tmp_path / "p", *chosen, "--", *python(WAIT_FOR_TICKS), *fds, pass_fds=fds)
    assert {event["context"]["vpid"] for event in view(tmp_path / "p")} == {first, second}
    pmutrace("record", "-o", tmp_path / "a", "-a", "--", *python(TOUCH + WAIT_FOR_TICKS), *fds, pass_fds=fds)
    assert {event["context"]["vpid"] for event in view(tmp_path / "a", "app:tick")} == {first, second, third}
    assert len(view(tmp_path / "a", "app:mark")) == 3


@pytest.mark.needs("babeltrace2")
@pytest.mark.parametrize("owner", ["same", pytest.param("another", marks=pytest.mark.needs("root"))])
def test_a_killed_recording_keeps_its_events_and_leaves_nothing_behind(tmp_path, home, owner):
    program = [*unprivileged() * (owner == "another"), *python(FOREVER)]
    record = [*PMUTRACE, "record", "-o", tmp_path, "-a", "--", *program]
    with subprocess.Popen(record, stdout=subprocess.PIPE, start_new_session=True) as recording:
        recording.stdout.readline()
        [token] = {path.name.partition(".")[0] for path in home.rglob("*.run")}
        os.killpg(recording.pid, signal.SIGKILL)
    deadline = time.monotonic() + 30
    while os.path.exists(f"/var/tmp/pmutrace-{token}") or any(
        token in name for name in os.listdir(home / str(os.geteuid()))
    ):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not list(home.rglob("*.run"))
    assert numbers(babeltrace(tmp_path), "app:tick", "n")[0] == 0


def test_recordings_that_begin_together_get_folders_of_their_own(tmp_path):
    started = [subprocess.Popen([*PMUTRACE, "record", "-q", "true"], cwd=tmp_path) for _ in range(4)]
    assert [each.wait() for each in started] == [0] * 4
    assert len(list((tmp_path / "pmutrace-traces").iterdir())) == 4


def test_a_tilde_that_the_shell_left_is_the_home_folder(tmp_path):
    pmutrace("record", "--output=~/t", "true", cwd="/", env={**os.environ, "HOME": str(tmp_path)})
    assert (tmp_path / "t").is_dir()


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_command_keeps_its_locale(tmp_path, locale):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
    shown = pmutrace("record", "-o", tmp_path, "--", "sh", "-c", "echo $LC_CTYPE", env=env | locale).stdout
    assert shown.strip() == locale.get("LC_CTYPE", "")


def test_the_status_is_known_even_if_sigchld_is_ignored(tmp_path):
    def ignore():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    pmutrace("record", "-o", tmp_path, "--", "sh", "-c", "exit 7", check=7, preexec_fn=ignore)


def test_a_script_with_windows_line_ends_is_explained(tmp_path):
    (tmp_path / "script").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (tmp_path / "script").chmod(0o755)
    assert "carriage return" in pmutrace("record", "-o", tmp_path / "t", tmp_path / "script", check=1).stderr


@pytest.mark.needs("root", "unshare", "pgrep")
def test_a_signal_from_outside_the_container_reaches_the_command(tmp_path):
    record = ["unshare", "--pid", "--kill-child", *PMUTRACE, "record", "-o", tmp_path, *python(FOREVER)]
    with subprocess.Popen(record, stdout=subprocess.PIPE) as container:
        try:
            container.stdout.readline()
            os.kill(int(run("pgrep", "-P", container.pid).stdout), signal.SIGTERM)
            assert container.wait(30) == 128 + signal.SIGTERM
        finally:
            container.kill()


def test_a_command_that_removes_the_trace_is_reported(tmp_path):
    said = pmutrace("record", "-o", tmp_path / "t", "--", "rm", "-r", tmp_path / "t").stderr
    assert "was removed" in said
    assert "no program within reach" not in said


def test_a_program_whose_environment_was_cleared_is_named(tmp_path, home):
    (tmp_path / "stray.py").write_text("import pmutrace; pmutrace.tracepoint('app:tick')()")
    cleared = ["env", "-i", f"PMUTRACE_HOME={home}", python("")[0], tmp_path / "stray.py"]
    said = pmutrace("record", "-o", tmp_path / "t", "--", "sh", "-c", '"$@"; true', "sh", *cleared).stderr
    assert "stray.py' was started out of the recording's reach" in said
    assert not list(home.rglob("*.run"))


def test_when_no_process_joins_record_says_so_and_keeps_the_commands_status(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", "echo; read line"], **pipes) as shell:
        shell.stdout.readline()
        # The command's own calls are recorded, so the summary alone would look like a success.
        options = ["-q", "-o", tmp_path, "-p", shell.pid, "--calls"]
        said = pmutrace("record", *options, "--", *python("(lambda: 0)()")).stderr
    assert "no process joined, so the trace has no calls of the processes that -p names" in said
    assert view(tmp_path, "python:call")


def test_a_process_that_joins_and_ends_before_the_command_counts_as_joined(tmp_path):
    program = """
        import pmutrace, sys
        tick = pmutrace.tracepoint("app:tick")
        print(flush=True)
        sys.stdin.read()
        tick()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python(program), **pipes) as app:
        app.stdout.readline()
        record = [*PMUTRACE, "record", "-o", tmp_path, "-p", str(app.pid), "--calls", "sh", "-c", "echo; cat"]
        with subprocess.Popen(record, stderr=subprocess.PIPE, **pipes) as recording:
            recording.stdout.readline()
            app.communicate(timeout=60)
            said = recording.communicate(timeout=60)[1].decode()
    assert view(tmp_path, "app:tick")
    assert "warning" not in said


def test_a_fork_is_recorded_by_pid_even_if_its_parent_has_had_no_event(tmp_path, home):
    program = """
        import os, pmutrace, sys
        tick = pmutrace.tracepoint("app:tick", n=int)
        print(flush=True)
        sys.stdin.read()
        os.wait() if os.fork() else tick(1)
    """
    with subprocess.Popen(python(program), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        record = [*PMUTRACE, "record", "-o", tmp_path, "-p", str(parent.pid), "--", "sh", "-c", "echo; cat"]
        with subprocess.Popen(record, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recording:
            recording.stdout.readline()
            parent.communicate(timeout=60)
            recording.communicate(timeout=60)
    assert [event["fields"]["n"] for event in view(tmp_path)] == [1]
