import os
import re
import subprocess

import pytest

from support import PMUTRACE, babeltrace, pmutrace, python, run, view


def seen(trace):
    return [(event["name"].removeprefix("app:"), event["fields"]["n"]) for event in view(trace)]


@pytest.mark.needs("babeltrace2")
def test_a_running_program_joins_and_leaves(script, program, tmp_path):
    app = program()
    app.emit("a")
    script("create demo --output t; enable-event -u -a; add-context -u -t vpid -t perf:page-faults; start")
    app.emit("a b")
    assert "2 events written, 0 lost" in script("stop").stderr
    app.emit("a")
    assert seen(tmp_path / "t") == [("a", 1), ("b", 2)]
    assert len(babeltrace(tmp_path / "t")) == len(script("view").stdout.splitlines()) == 2
    script("destroy")
    assert view(tmp_path / "t")[0]["context"]["vpid"] == app.pid


def test_sessions_run_side_by_side(script, program, tmp_path):
    script("create one -o one; enable-event -u app:a,app:b --filter 'n > 0'; start")
    script("create two -o two; enable-event -u 'app:*' --exclude app:a; start")
    program().emit("a a b c")
    script("stop; set-session one; destroy")
    assert seen(tmp_path / "one") == [("a", 1), ("b", 2)]
    assert seen(tmp_path / "two") == [("b", 2), ("c", 3)]


def test_rules_and_channels_change_while_recording(script, program, tmp_path):
    script("create demo -o t; enable-event -u app:a; start")
    app = program()
    for change in ("enable-event -u app:b", "disable-event -u app:a", "disable-channel -u channel0"):
        app.emit("a b")
        script(change)
    app.emit("a b")
    script("enable-channel -u channel0; enable-event -u app:a")
    app.emit("a")
    script("stop")
    assert seen(tmp_path / "t") == [("a", 0), ("a", 2), ("b", 3), ("b", 5), ("a", 8)]


@pytest.mark.needs("babeltrace2")
def test_a_context_added_after_stop_goes_into_a_trace_beside_the_first(script, program, tmp_path):
    script("create demo -o t; enable-event -u -a; add-context -u -t vtid; start")
    app = program()
    app.emit("a")
    assert "is recording" in script("add-context -u -t procname", check=4).stderr
    script("stop; add-context -u -t procname; start")
    app.emit("a")
    script("stop")
    contexts = [[name for name in event["context"] if name != "cpu_id"] for event in view(tmp_path / "t")]
    assert contexts == [["vtid"], ["vtid", "procname"]]
    assert len(babeltrace(tmp_path / "t")) == 2


def test_a_context_can_be_for_one_event_of_a_glob(script, program, tmp_path):
    script("create demo -o t; enable-event -u 'app:*'; add-context -u -e app:b -t vtid; start")
    app = program()
    app.emit("a b")
    script("disable-event -u 'app:*'")
    app.emit("a b")
    script("stop")
    assert ["vtid" in event["context"] for event in view(tmp_path / "t")] == [False, True]


def test_track_narrows_a_session_to_some_pids(script, program, tmp_path):
    first, second = program(), program()
    script(f"create demo -o t; enable-event -u -a; track -u --pid={first.pid},{second.pid}; start")
    script(f"untrack -u --pid {first.pid}")
    first.emit("a")
    second.emit("b")
    script("track -u --pid --all")
    first.emit("c")
    script("stop")
    assert seen(tmp_path / "t") == [("b", 0), ("c", 1)]


def test_logging_records_are_chosen_by_logger_and_level(script, program, tmp_path):
    app = program()
    script("create demo -o t; enable-event -p db --loglevel PYTHON_ERROR; start")
    app.emit("a log")
    script("stop")
    [event] = view(tmp_path / "t")
    assert "e1" in event["fields"].values()


def test_trace_files_rotate(script, program, tmp_path):
    script("create demo -o t; enable-channel -u c -C 256k -W 2; enable-event -u -a -c c; start")
    program().emit("a", 200_000)
    script("stop")
    assert sum(path.stat().st_size for path in (tmp_path / "t").rglob("*") if path.is_file()) < 2**20
    assert seen(tmp_path / "t")[-1] == ("a", 199_999)


@pytest.mark.parametrize("before", ["status", "stop"])
def test_a_snapshot_holds_the_newest_python_events(script, program, tmp_path, before):
    script(
        "create demo --snapshot -o t; enable-channel -u c --subbuf-size 16k; enable-event -u -a -c c; start"
    )
    program().emit("a", 100_000)
    script(f"{before}; snapshot record --name slow")
    [folder] = (tmp_path / "t").glob("slow-*")
    numbers = [n for _, n in seen(folder)]
    assert 1000 < len(numbers) < 20_000
    assert numbers == list(range(numbers[0], 100_000))


@pytest.mark.needs("bpf", "babeltrace2")
def test_a_snapshot_holds_both_domains(script, program, tmp_path):
    app = program()
    script(f"create demo --snapshot -o t; enable-event -u -a; track -k --pid {app.pid}")
    script("enable-event -k sched_switch; start")
    app.emit("a a a")
    script("snapshot record; snapshot record")
    for folder in (tmp_path / "t").iterdir():
        assert {"app:a", "sched_switch"} <= {event["name"] for event in view(folder)}
        assert babeltrace(folder)
    assert len(list((tmp_path / "t").iterdir())) == 2


@pytest.mark.needs("bpf", "babeltrace2")
def test_a_kernel_session_runs_between_commands(script, tmp_path):
    script(
        "create demo -o t; enable-event -k sched_switch; add-context -k -t prio -t perf:page-faults; start"
    )
    with subprocess.Popen(["sleep", "0.1"]) as sleeper:
        pass
    script("enable-event -k sched_waking")
    subprocess.run(["sleep", "0.1"], check=True)
    script("stop")
    switches = view(tmp_path / "t", "sched_switch")
    assert sleeper.pid in {event["fields"]["prev_tid"] for event in switches}
    assert list(switches[0]["context"])[-2:] == ["prio", "perf_page_faults"]
    assert any(" sched_waking: " in line for line in babeltrace(tmp_path / "t"))


@pytest.mark.needs("bpf")
def test_a_kernel_session_takes_syscalls_with_a_filter(script, tmp_path):
    script(f"create demo -o t; track -k --pid {os.getpid()}")
    script("enable-event -k --syscall lseek,close --filter 'fd == 987'; start")
    for fd in (986, 987):
        with pytest.raises(OSError, match="Bad file"):
            os.close(fd)
    script("stop")
    assert [event["fields"]["fd"] for event in view(tmp_path / "t", "syscall_entry_close")] == [987]


@pytest.mark.parametrize(
    "command",
    ["create other --live", "enable-event -a --jul", "snapshot record --ctrl-url x"],
)
def test_an_lttng_flag_that_we_lack_is_refused_by_name(script, command):
    name = next((word for word in command.split() if word.startswith("--")), command).split("=")[0]
    refusal = script(f"create demo -o t; {command}", check=1).stderr
    assert name in refusal
    assert "not supported" in refusal


@pytest.mark.needs("bpf", "babeltrace2")
def test_no_kernel_event_is_lost_or_doubled_when_rules_change(script, tmp_path):
    seeker = """
        import os, select, sys
        fd, n = os.open(os.devnull, os.O_RDONLY), 0
        sys.stdin.readline()
        while not select.select([0], [], [], 0.00002)[0]:
            os.lseek(fd, n := n + 1, os.SEEK_SET)
        print(n)
    """
    with subprocess.Popen(python(seeker), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as app:
        script(f"create demo -o t; track -k --pid {app.pid}")
        script("enable-event -k --syscall lseek -f 'fd > 2 && whence == 0 && offset > 0'; start")
        app.stdin.write(b"\n")
        script("enable-event -k --syscall mkdir; disable-event -k mkdir; enable-event -k --syscall rmdir")
        emitted = int(app.communicate()[0])
    assert "0 lost" in script("stop").stderr
    offsets = [event["fields"]["offset"] for event in view(tmp_path / "t", "syscall_entry_lseek")]
    assert offsets == list(range(1, emitted + 1))
    assert len(list((tmp_path / "t/kernel").iterdir())) == 4
    babeltrace(tmp_path / "t")


@pytest.mark.needs("bpf", "cc")
def test_a_probes_file_is_the_one_that_was_meant_wherever_start_runs(script, tmp_path):
    run("cc", "-xc", "-o", tmp_path / "program", "-", input="int main(void) { return 0; }")
    script("create demo -o t; enable-event -k entered --userspace-probe ./program:main")
    pmutrace("start", cwd="/")
    run(tmp_path / "program")
    script("stop")
    assert len(view(tmp_path / "t", "entered")) == 1


def test_repeated_lists_add_up(script):
    script("create demo -o t; track -u --vpid=3 --vpid=4,5; enable-event -u 'a:*' -x a:b -x 'a:c\\,d'")
    assert "was not tracked" in script("untrack -u --pid 5,6").stderr
    status = script("status").stdout
    assert "tracked pids: 3, 4\n" in status
    assert "excluding a:b, a:c,d\n" in status


def test_lttngs_flags_are_accepted_when_they_ask_for_what_pmutrace_does_anyway(script):
    script("create demo -o t; enable-channel -u c --output mmap --blocking-timeout 0 --subbuf-size 0x2000")
    assert "buffer bytes 32768" in script("status").stdout


def test_sessions_without_a_name_each_get_their_own(script):
    assert (
        len(set(re.findall(r"Session auto\S+", script("create; create; create; status --all").stdout))) == 3
    )


def test_lttngs_general_options_are_taken_or_refused_by_name(script):
    assert script("--no-sessiond -q create demo -o t").stdout == ""
    assert "Session demo" in script("-n status").stdout
    assert "<name>demo</name>" in script("-vvv -g tracing --sessiond-path=/x -mxml status").stdout
    assert "only 'xml'" in script("--mi json status", check=1).stderr


def test_a_session_works_with_its_standard_streams_closed(script, tmp_path):
    script("create demo -o t; enable-event -u -a")
    run("sh", "-c", '"$@" <&- >&- 2>&-', "sh", *PMUTRACE, "start")
    assert "[active]" in script("status").stdout


def test_an_empty_snapshot_says_so(script):
    assert (
        "is empty" in script("create demo --snapshot -o t; enable-event -u -a; start; snapshot record").stderr
    )
