"""`pmutrace stat` on the real kernel, beside perf stat."""

import csv
import json
import os
import re
import resource
import shutil
import signal
import struct
import subprocess
import time
from contextlib import contextmanager

import pytest

from pmutrace.counting import host

from support import PMUTRACE, perf, pmutrace, python, run, unprivileged

at_level_2 = pytest.mark.skipif(host.sysctl("perf_event_paranoid") != 2, reason="paranoid is not 2")

TOUCH = """
    import mmap, os, sys, threading, time
    def touch(pages):
        memory = mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory[::mmap.PAGESIZE] = bytes(pages)
"""
FAMILY = python(
    TOUCH
    + """
    thread = threading.Thread(target=touch, args=[4000]); thread.start(); thread.join()
    if os.fork() == 0: touch(6000); os._exit(0)
    os.wait()
    for _ in range(500): time.sleep(0.0003)
"""
)
# Two threads, which touch 3000 and 1000 pages once a line arrives.
WAITER = python(
    TOUCH
    + """
    go = threading.Event()
    def work():
        go.wait(); touch(1000)
        for _ in range(200): time.sleep(0.0003)
    thread = threading.Thread(target=work); thread.start()
    print(thread.native_id, flush=True)
    input(); go.set(); touch(3000); thread.join(); os._exit(0)
"""
)


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


def stat(*arguments, prefix=(), **options):
    return parse(run(*prefix, *PMUTRACE, "stat", "-j", *arguments, **options).stderr)


def values(*arguments, **options):
    return [row["value"] for row in stat(*arguments, **options)]


@contextmanager
def started(*command, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(list(map(str, command)), text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def until_counting(process):
    """`stat` sleeps only once its counters run."""
    deadline = time.monotonic() + 60
    while "sigtimedwait" not in host.text_of(f"/proc/{process.pid}/wchan"):
        assert process.poll() is None and time.monotonic() < deadline, process.stderr.read()
        time.sleep(0.01)


@pytest.mark.needs("root", "perf")
def test_faults_and_switches_agree_with_perf_on_the_same_run():
    # One tool runs inside the other, so both count the same run. perf's own share is measured on `true`.
    def nested(*workload):
        ours = [
            "stat",
            "-j",
            "-e",
            "faults,cs",
            "--",
            "unshare",
            "-m",
            "perf",
            "stat",
            "-j",
            "-e",
            "faults,cs",
        ]
        rows = parse(pmutrace(*ours, "--", *workload).stderr)
        return [float(row["counter-value"]) for row in rows]

    nested("true")  # perf has more faults and switches while its files are not in the page cache.
    perf_faults, perf_switches, faults, switches = nested(*FAMILY)
    idle_perf_faults, _, idle_faults, _ = nested("true")
    assert perf_faults > 10_000 and perf_switches > 450
    assert faults - perf_faults == pytest.approx(idle_faults - idle_perf_faults, abs=50)
    assert 0 <= switches - perf_switches < 150


@pytest.mark.needs("perf")
@pytest.mark.parametrize("command", [["true"], FAMILY], ids=["nothing of our start-up", "family"])
def test_faults_agree_with_perf_on_separate_runs(command):
    (theirs,) = parse(perf("stat", "-j", "-e", "faults", "--", *command).stderr)
    expected = pytest.approx(float(theirs["counter-value"]), rel=0.01, abs=10)
    assert values("-e", "faults", "--", *command) == [expected]


def test_no_inherit_leaves_out_threads_and_children():
    (whole,), (alone,) = values("-e", "faults", *FAMILY), values("-i", "-e", "faults", *FAMILY)
    assert 10_000 <= whole - alone < 11_000


@pytest.mark.needs("root", "perf")
@pytest.mark.parametrize("flags", [[], ["-r", "2"], ["-I", "5000"], ["-a", "-A"], ["-a", "-A", "-I", "5000"]])
def test_columns_and_keys_are_those_of_perf(flags):
    # With -I, perf prints nothing for a command that ends before it begins to wait.
    arguments = [*flags, "-e", "cpu-clock,page-faults", "--", "sleep", "0.3" if "-I" in flags else "0"]
    ours, theirs = (tool("stat", "-x,", *arguments).stderr for tool in (pmutrace, perf))

    def shape(text):
        return re.sub(
            r"[KMG]?/sec", "/sec", re.sub(r"(?<![.\d])\d+", "N", re.sub(r"(?<=\.)\d+", digits, text))
        )

    def digits(match):
        return "d" * len(match[0])

    assert shape(ours) == shape(theirs)
    ours, theirs = (parse(tool("stat", "-j", *arguments).stderr) for tool in (pmutrace, perf))
    for our, their in zip(ours, theirs, strict=True):
        assert list(our) == [*their, "value", "status", "note"]
        assert [type(our[key]) for key in their] == [type(value) for value in their.values()]
        assert (our["event"], our["unit"]) == (their["event"], their["unit"])


def test_the_default_table():
    text = pmutrace("stat", "-d", "--", "sleep", "0.01").stderr
    assert "Performance counter stats for 'sleep 0.01':" in text
    assert re.search(r"\d\.\d\d msec task-clock(:u)? +# +0\.\d{3} CPUs utilized", text)
    for word in ("context-switches", "cpu-migrations", "instructions", "LLC-load-misses", "seconds user"):
        assert word in text
    assert float(re.search(r"(\S+) seconds time elapsed", text)[1]) >= 0.01


def test_repeats_give_the_mean_and_its_standard_error(tmp_path):
    growing = TOUCH + "    open('runs', 'a').write('x'); touch(10_000 * os.path.getsize('runs'))"
    (row,) = stat("-r", "3", "-e", "faults", *python(growing), cwd=tmp_path)
    assert 20_000 < row["value"] < 24_000
    assert row["variance"] / 100 * row["value"] == pytest.approx(10_000 / 3**0.5, rel=0.02)


def test_intervals_add_up_to_the_whole():
    script = python(TOUCH + "    for _ in range(4): touch(2000); time.sleep(0.06)")
    rows = stat("-I", "50", "-e", "faults", *script)
    stamps = [row["interval"] for row in rows]
    assert len(rows) >= 2 and stamps == sorted(stamps)
    assert [sum(row["value"] or 0 for row in rows)] == pytest.approx(values("-e", "faults", *script), abs=40)
    assert len(stat("-I", "10", "--interval-count", "3", "-e", "faults", "sleep", "60")) == 3


@pytest.mark.parametrize("prefix", [[], unprivileged()], ids=["self", "ordinary user"])
@pytest.mark.parametrize("how", ["process", "per thread", "thread"])
def test_a_running_process_is_counted_until_it_ends(how, prefix):
    with started(*prefix, *WAITER) as target:
        tid = int(target.stdout.readline())
        flags = ["-t", tid] if how == "thread" else ["-p", target.pid, *["--per-thread"] * (how != "process")]
        with started(*prefix, *PMUTRACE, "stat", "-j", "-e", "faults,cs", *flags) as counter:
            until_counting(counter)
            print(file=target.stdin, flush=True)
            rows = parse(counter.communicate(timeout=60)[1])
    faults = [row["value"] for row in rows if row["event"].startswith("faults")]
    expected = {"process": [4000], "per thread": [3000, 1000], "thread": [1000]}[how]
    assert counter.returncode == 0 and faults == pytest.approx(expected, abs=100)
    assert 180 <= rows[-1]["value"] < 600
    assert how != "per thread" or rows[1]["thread"].endswith(f"-{tid}")


@pytest.mark.needs("root")
def test_cpus_are_counted_together_or_apart():
    cpus = host.online_cpus()
    apart = stat("-a", "-A", "-e", "cpu-clock", "sleep", "0.1")
    assert [row["cpu"] for row in apart] == list(map(str, cpus))
    assert all(row["value"] >= 0.099e9 for row in apart)
    (together,), (one,) = (
        stat(*flag, "-e", "cpu-clock", "sleep", "0.3") for flag in (["-a"], ["-C", cpus[-1]])
    )
    assert together["metric-value"] == pytest.approx(len(cpus), rel=0.2)
    assert one["metric-value"] == pytest.approx(1, rel=0.2)


@at_level_2
def test_an_ordinary_user_gets_labels_and_no_bare_zero():
    faults, switches, migrations = stat("-e", "page-faults,cs,migrations", *FAMILY, prefix=unprivileged())
    assert (faults["event"], faults["status"]) == ("page-faults:u", "counted") and faults["value"] > 10_000
    assert switches["value"] > 450 and "switch records" in switches["note"]
    assert (migrations["value"], migrations["status"]) == (None, "denied")
    text = run(*unprivileged(), *PMUTRACE, "stat", "-e", "migrations", "true").stderr
    assert "<denied>" in text and "kernel.perf_event_paranoid=1" in text


@pytest.mark.needs("root")
@pytest.mark.parametrize("script", ["for i in $(seq 40); do sleep 0.001; done", "exec sleep 0.01"])
def test_switch_records_equal_the_counter(script):
    records, counter = stat("-e", "cs:u,cs", "sh", "-c", script)
    assert "switch records" in records["note"] and counter["note"] == ""
    assert records["value"] == pytest.approx(counter["value"], abs=1) and counter["value"] > 0


@pytest.mark.needs("root")
def test_switch_records_stay_exact_over_thousands_of_threads():
    script = """
        import threading, time
        for _ in range(2500): threading.Thread(target=time.sleep, args=[0.2]).start(); time.sleep(0.0002)
    """
    records, counter = stat("-e", "cs:u,cs", *python(script))
    error_bound = re.search(r"within (\d+)", records["note"])
    assert records["status"] == ("estimated" if error_bound else "counted")
    assert records["value"] == pytest.approx(
        counter["value"], abs=int(error_bound[1]) + 1 if error_bound else 1
    )


@pytest.mark.needs("root", "perf")
def test_a_task_that_never_ran_is_not_counted_as_in_perf():
    with started("sleep", "60") as target:
        while "sleep" not in host.text_of(f"/proc/{target.pid}/wchan"):
            time.sleep(0.01)
        arguments = ["-e", "faults,task-clock", "-p", target.pid, "sleep", "0.05"]
        assert pmutrace("stat", "-x,", *arguments).stderr == perf("stat", "-x,", *arguments).stderr
        row = stat(*arguments)[0]
    assert (row["value"], row["status"], row["note"]) == (None, "not-counted", "the task did not run")


def test_a_run_in_which_the_task_slept_adds_nothing_to_the_mean(tmp_path):
    script = (
        TOUCH + "    print(flush=True); open('go').read(); touch(4000); open('done', 'w').close(); input()"
    )
    for name in ("go", "done"):
        os.mkfifo(tmp_path / name)
    with started(*python(script), cwd=tmp_path) as target:
        target.stdout.readline()
        second_time = "if test -e ran; then : >go; cat done; fi; touch ran"
        time.sleep(0.2)
        (row,) = stat("-r", "2", "-e", "faults", "-p", target.pid, "sh", "-c", second_time, cwd=tmp_path)
    assert row["status"] == "counted" and row["value"] == pytest.approx(2000, abs=100)


@pytest.mark.needs("root")
def test_the_command_is_not_charged_for_waking_us():
    # An interrupt may wake another task while the command runs. Waking us would show in every run.
    assert min(values("-e", "sched:sched_waking", "true")[0] for _ in range(9)) == 0


@pytest.mark.needs("root")
def test_every_row_has_a_cpu_column():
    text = pmutrace("stat", "-x,", "-a", "-A", "-e", "duration_time,cs", "true").stderr
    assert {(row[0][:3], len(row)) for row in csv.reader(text.splitlines())} == {("CPU", 8)}


@at_level_2
def test_a_narrowed_name_is_still_a_spec():
    rows = stat("-e", "faults:D,faults:uk,software/config=2/I,{faults}:I", "true", prefix=unprivileged())
    assert [row["event"] for row in rows] == ["faults:Du", "faults:u", "software/config=2/Iu", "faults:Iu"]


def test_ctrl_z_does_not_end_the_run():
    with started(*PMUTRACE, "stat", "-j", "-I", "200", "-e", "faults", "cat") as counter:
        until_counting(counter)
        counter.send_signal(signal.SIGSTOP)
        time.sleep(0.4)
        counter.send_signal(signal.SIGCONT)
        for _ in range(4):
            assert "interval" in json.loads(counter.stderr.readline())
        assert counter.communicate("alive", timeout=60)[0] == "alive" and counter.returncode == 0


@pytest.mark.parametrize("flags", [[], ["-I", "1000"], ["-r", "2"]])
def test_a_failed_exec_is_an_error_and_has_no_counts(flags, tmp_path):
    script = tmp_path / "script"
    script.write_text("#!/no/such/interpreter\n")
    script.chmod(0o755)
    (line,) = pmutrace("stat", "-x,", *flags, script, check=1).stderr.splitlines()
    assert "interpreter is missing" in line


def test_the_command_runs_with_standard_error_closed():
    assert run("sh", "-c", '"$@" 2>&-', "sh", *PMUTRACE, "stat", "echo", "ran").stdout == "ran\n"


@pytest.mark.needs("root")
@pytest.mark.parametrize("kind", ["setuid", "file capabilities", "may not read"])
def test_a_command_that_loses_its_counters_is_not_reported_as_nearly_free(kind, user_path):
    user_path.chmod(0o755)
    program = shutil.copy("/bin/true", user_path)
    os.chown(program, 65431, -1)
    os.chmod(program, {"setuid": 0o4755, "may not read": 0o711}.get(kind, 0o755))
    if kind == "file capabilities":
        os.setxattr(program, "security.capability", struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0))
    # Only a root with no capabilities both reaches the interpreter and is refused the file.
    prefix = (
        ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if kind == "may not read" else unprivileged()
    )
    if os.statvfs(program).f_flag & os.ST_NOSUID or host.status("NoNewPrivs") == "1":
        pytest.skip("setuid has no effect here")
    (row,) = stat("-e", "faults", program, prefix=prefix)
    assert (row["value"], row["status"]) == (None, "denied") and kind in row["note"]


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -9 $$", 137), ("kill -SEGV $$", 139)])
def test_the_counts_are_printed_and_the_status_is_the_commands(script, status, tmp_path):
    assert values("-e", "faults", "sh", "-c", script, check=status, cwd=tmp_path)[0] > 10


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("repeat", ["1", "5"])
def test_ctrl_c_prints_the_counts_so_far(send, repeat):
    script = (
        TOUCH + "    import signal; signal.signal(2, signal.SIG_DFL); touch(3000); print(flush=True); input()"
    )
    command = [*PMUTRACE, "stat", "-j", "-r", repeat, "-e", "faults", *python(script)]
    with started(*command, start_new_session=True) as counter:
        counter.stdout.readline()
        send(counter.pid, signal.SIGINT)
        assert counter.wait(60) == 130
        assert parse(counter.stderr.read())[0]["value"] > 3000


def test_ctrl_c_leaves_an_attached_process_running():
    with (
        started("sleep", "60") as target,
        started(*PMUTRACE, "stat", "-e", "faults", "-p", target.pid) as counter,
    ):
        until_counting(counter)
        counter.send_signal(signal.SIGINT)
        assert f"stats for process id '{target.pid}'" in counter.communicate(timeout=60)[1]
        assert counter.returncode == 0 and target.poll() is None


def test_the_command_gets_its_own_signals_descriptors_limit_and_output():
    def lowered():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    command = ["sh", "-c", "ulimit -n; ls /proc/self/fd; exec grep -E 'Sig(Blk|Ign)' /proc/self/status"]
    counted = pmutrace("stat", "-r", "2", "-o", os.devnull, *command, preexec_fn=lowered)
    assert counted.stdout == 2 * run(*command, preexec_fn=lowered).stdout


def test_output_goes_to_a_file(tmp_path):
    path = tmp_path / "counts.csv"
    for flags in ([], [], ["--append"]):
        assert pmutrace("stat", "-x", "\\t", "-o", path, *flags, "-e", "faults", "true").stderr == ""
    lines = [line for line in path.read_text().splitlines() if line and not line.startswith("#")]
    assert [len(row) for row in csv.reader(lines, delimiter="\t")] == [7, 7]


def test_a_name_with_a_comma_still_parses_as_csv():
    name = "software/config=2,config1=0/"
    (row,) = csv.reader(pmutrace("stat", "-x,", "-e", name, "true").stderr.splitlines())
    assert len(row) == 7 and row[2].startswith(name) and int(row[0]) > 10


def gone():
    with subprocess.Popen(["true"]) as process:
        return process.pid


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-p", gone], "there is no process"),
        (["-t", gone], "there is no thread"),
        (["-p", "12x"], "not a process or thread id"),
        (["-p", "9" * 5000], "not a process or thread id"),
        (["-C", "4000"], "CPU 4000 is offline"),
        (["-C", "0-99999999999"], "not a list"),
        (["-A"], "needs -a"),
        (["-a", "-p", "1"], "choose one"),
        (["-r", "-1"], "between 0 and"),
        (["-e", "page-fualts"], "did you mean"),
        (["-o", "/no/such/folder/file"], "No such file"),
        (["-e", ",".join(["faults"] * 100)], "ulimit -n"),
    ],
)
def test_bad_input_gives_one_error_and_runs_nothing(arguments, cause, tmp_path):
    def limited():
        resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))

    words = [word() if callable(word) else word for word in arguments]
    done = pmutrace("stat", *words, "--", "touch", tmp_path / "ran", check=1, preexec_fn=limited)
    assert cause in done.stderr and "Traceback" not in done.stderr and not (tmp_path / "ran").exists()
