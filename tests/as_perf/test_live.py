"""`top`, `trace`, and the options that act while a command runs, on workloads whose answers are known."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from pmutrace.counting import host, places, targets
from pmutrace.counting.watch import Watch
from pmutrace.events.event import Event

from support import PMUTRACE, pmutrace, python, run, unprivileged, view

TOUCH = """
    import mmap, os, sys, threading, time
    def fresh(pages):
        memory = mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        return memory
    def touch(pages):
        memory = fresh(pages)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1
"""


@contextmanager
def started(command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | options
    with subprocess.Popen(list(map(str, command)), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def line_with(stream, words):
    return next(line for line in stream if words in line)


def test_top_charges_a_counter_to_the_function_that_moves_it(app):
    options = [
        "-e",
        "page-faults:u",
        "-c",
        "1",
        "-n",
        "-d",
        "3600",
        "--call-graph",
        "fp",
        "--symbols",
        "touch,shallow",
    ]
    text = pmutrace("top", *options, "--percentage", "relative", "--", app, 400).stdout
    rows = [line.split() for line in text.splitlines() if "[.]" in line]
    assert rows == [
        ["100.00%", "100.00%", "400", "app", "[.]", "touch"],
        ["25.00%", "0.00%", "0", "app", "[.]", "shallow"],
    ]


@pytest.mark.parametrize("prefix", [[], unprivileged()], ids=["as is", "unprivileged"])
def test_top_shows_a_python_function_while_it_runs_and_ends_on_a_signal(prefix):
    source = """
        import time
        def spin():
            end = time.monotonic() + 60
            while time.monotonic() < end:
                sum(range(10000))
        spin()
    """
    with started([*prefix, *PMUTRACE, "top", "-d", "0.1", "-z", "--", *python(source)]) as top:
        assert "<string>" in line_with(top.stdout, "[.] spin")
        top.send_signal(signal.SIGTERM)
        top.communicate(timeout=60)
        assert top.returncode == 0


@pytest.mark.needs("root")
def test_top_takes_a_tracepoint_as_its_counter():
    command = ["dd", "if=/dev/zero", "of=/dev/null", "count=25", "status=none"]
    text = pmutrace(
        "top", "-e", "syscalls:sys_enter_write", "-c", "1", "-d", "3600", "-s", "comm", "-n", *command
    ).stdout
    assert text.split()[-3:] == ["100.00%", "25", "dd"]


def test_a_pause_of_the_command_is_not_taken_for_its_end(monkeypatch):
    paused = os.waitid_result((1, 0, signal.SIGCHLD, signal.SIGURG, os.CLD_TRAPPED))
    monkeypatch.setattr(os, "waitid", lambda *_: paused)
    assert not Watch(SimpleNamespace(pid=1), [], []).wait(0, [])


def test_top_fits_its_terminal_and_q_ends_it(monkeypatch):
    for name in ("COLUMNS", "LINES"):
        monkeypatch.setenv(name, "0")  # Ask the terminal.
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 10, 40, 0, 0))
    before = termios.tcgetattr(ours)
    with (
        started(["sh", "-c", "while :; do :; done"]) as busy,
        started(
            ["setsid", "-cw", *PMUTRACE, "top", "-d", "0.1", "-p", busy.pid], stdin=theirs, stdout=theirs
        ) as top,
        open(ours, "r+b", buffering=0) as terminal,
    ):
        os.close(theirs)
        shown = b""
        while b"Overhead" not in shown.rpartition(b"\033[2J")[0]:
            shown += terminal.read(4096)
        lines = shown.split(b"\033[H\033[2J")[-2].splitlines()
        assert len(lines) < 10 and max(map(len, lines)) == 40
        terminal.write(b"q")
        assert top.wait(60) == 0
        assert termios.tcgetattr(ours) == before and busy.poll() is None


@pytest.mark.needs("bpf")
def test_trace_charges_a_call_with_its_own_faults_and_not_those_of_a_thread_that_ran_meanwhile():
    source = (
        TOUCH
        + """
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    zero, (out, into) = os.open("/dev/zero", os.O_RDONLY), os.pipe()
    small, large = bytearray(b"x"), fresh(300)
    waiting = f"/proc/self/task/{os.getpid()}/wchan"
    def other():
        while "pipe" not in open(waiting).read():
            time.sleep(0.001)
        touch(500)
        os.write(into, b"!")
    threading.Thread(target=other).start()
    os.readv(out, [small])
    os.readv(zero, [large])
    """
    )
    options = ["-S", "-e", "readv", "-t", "perf:cpu:page-faults"]
    # Some kernels fire no tracepoint while pid 1 runs. If that hid a switch, the count is shown as unknown.
    for _ in range(20):
        text = pmutrace("trace", *options, "--", *python(source)).stderr
        if "[page-faults: ?]" not in text:
            break
    assert re.findall(r"readv\(.*= (.*)", text) == [
        "1",
        f"{300 * os.sysconf('SC_PAGESIZE')}  [page-faults: 300]",
    ]
    assert re.search(r"^   readv +2 +0 .* 300$", text, re.MULTILINE)


@pytest.mark.needs("bpf")
def test_trace_prints_a_call_while_the_program_still_runs_and_escapes_its_text():
    source = "import os; os.access('/no/\\x1b[31m\\n', 0); input()"
    with started(
        [*PMUTRACE, "trace", "-e", "*access*", "--", *python(source)], stderr=subprocess.PIPE
    ) as trace:
        assert re.search(r'"/no/\\u001b\[31m\\n".* = -1 ENOENT', line_with(trace.stderr, "/no/"))
        trace.communicate("\n", timeout=60)
        assert trace.returncode == 0


@pytest.mark.needs("bpf")
def test_trace_prints_each_call_once_with_its_python_stack_while_the_program_runs():
    source = """
        import os
        def probe(path):
            os.access(path, 0)
        for line in open(0):
            probe("/no/" + line.strip())
    """
    command = [*PMUTRACE, "trace", "-e", "*access*", "--call-graph", "dwarf", "--", *python(source)]
    with started(command, stderr=subprocess.PIPE) as trace:
        for name in ("first", "second"):
            print(name, file=trace.stdin, flush=True)
            assert f'"/no/{name}"' in line_with(trace.stderr, "/no/")
            assert line_with(trace.stderr, "(<string>)").split() == ["probe", "(<string>)"]
        trace.stdin.write("last\n")
        trace.stdin.close()
        assert re.findall(r'"/no/(\w+)"', trace.stderr.read()) == ["last"]
        assert trace.wait(60) == 0


@pytest.mark.needs("bpf")
@pytest.mark.parametrize("file_size", [1024, 1 << 24])
def test_trace_with_stacks_says_when_files_were_overwritten_before_it_read_them(file_size):
    source = f"""
        import sys
        from pmutrace import cli
        from pmutrace.cli import live, trace_stacks
        live._FILE_SIZE, trace_stacks.POLL_SECONDS = {file_size}, 3600
        sys.exit(cli.main(sys.argv[1:]))
    """
    command = ["dd", "if=/dev/zero", "of=/dev/null", "count=200", "status=none"]
    text = run(*python(source), "trace", "--max-stack", 1, "-e", "write", *command).stderr
    is_whole = text.count("write(fd: 1") == 200
    assert is_whole == (file_size > 1024) == ("# Events were lost" not in text)


@pytest.mark.needs("bpf")
def test_trace_reads_the_stacks_of_a_recording(tmp_path):
    pmutrace("record", "-o", tmp_path, "-g", "-e", "syscalls:sys_*_kill", "sh", "-c", "kill -CHLD $$")
    plain = pmutrace("trace", "-i", tmp_path).stderr
    assert "sig: CHLD" in plain and "libc" not in plain
    user = pmutrace("trace", "-i", tmp_path, "--call-graph", "fp").stderr
    assert "libc" in user and "kallsyms" not in user
    assert "kallsyms" in pmutrace("trace", "-i", tmp_path, "--max-stack", 1, "--kernel-syscall-graph").stderr


@pytest.mark.needs("bpf")
def test_trace_shows_each_fault_with_its_address(app):
    addresses = re.findall(
        r" app/\d+ minfault \[(\w+)\] => (\w+)", pmutrace("trace", "-F", "min", app, 300).stderr
    )
    [(instruction, count)] = Counter(ip for ip, _ in addresses).most_common(1)
    assert (count, len({address for ip, address in addresses if ip == instruction})) == (300, 100)


@pytest.mark.needs("bpf")
def test_trace_attaches_to_processes_and_leaves_out_those_of_filter_pids():
    source = "import os\nfor line in open(0): os.access('/no/such', 0); print(flush=True)"
    with started(python(source)) as kept, started(python(source)) as left_out:
        fds = [pipe.fileno() for each in (kept, left_out) for pipe in (each.stdin, each.stdout)]
        poke = "echo >/dev/fd/{}; head -1 /dev/fd/{}; echo >/dev/fd/{}; head -1 /dev/fd/{}".format(*fds)
        options = ["-e", "*access*", "-p", f"{kept.pid},{left_out.pid}", "--filter-pids", left_out.pid]
        text = pmutrace("trace", *options, "sh", "-c", poke, pass_fds=fds).stderr
    assert re.findall(r"/(\d+) .*/no/such", text) == [str(kept.pid)]


@pytest.mark.needs("bpf")
def test_trace_stops_after_max_events():
    command = ["dd", "if=/dev/zero", "of=/dev/null", "status=none"]
    assert pmutrace("trace", "-e", "write", "--max-events", "3", *command).stderr.count("write(fd: 1") == 3


def test_record_with_t_samples_only_that_thread(tmp_path):
    source = (
        TOUCH
        + """
    def work(pages, start):
        print(threading.get_native_id(), flush=True)
        start.wait()
        touch(pages)
    start = threading.Event()
    threading.Thread(target=work, args=[200, start]).start()
    input()
    start.set()
    touch(1000)
    """
    )
    with started(python(source)) as program:
        tid = int(program.stdout.readline())
        # The command lets the program go on, and lasts until that has ended.
        fds = [program.stdin.fileno(), program.stdout.fileno()]
        wait = f"echo >/dev/fd/{fds[0]}; cat /dev/fd/{fds[1]}"
        options = ["-o", tmp_path, "-t", tid, "-e", "page-faults:u", "-c", "1"]
        pmutrace("record", *options, "sh", "-c", wait, pass_fds=fds)
    tids = [event["fields"]["tid"] for event in view(tmp_path)]
    assert len(set(tids)) == 1 and 200 <= len(tids) < 1000


def test_record_takes_no_sample_during_its_delay(app, tmp_path):
    pmutrace("record", "-o", tmp_path, "-D", 3_600_000, "-e", "page-faults:u", "-c", "1", app, 400)
    assert view(tmp_path) == []


@pytest.mark.parametrize("prefix", [[], unprivileged()], ids=["as is", "unprivileged"])
def test_stat_counts_only_between_enable_and_disable(prefix):
    (commands, control), (acks, ack) = os.pipe(), os.pipe()
    source = (
        TOUCH
        + f"""
    def tell(command):
        os.write({control}, command)
        assert os.read({acks}, 5) == b"ack\\n\\0"
    def work(pages, naps):
        touch(pages)
        for _ in range(naps):
            before = switches()
            while switches() == before:
                time.sleep(0.0001)
    def switches():
        import resource
        return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range(2):
        work(3000, 1000)
        tell(b"enable\\n")
        work(500, 10)
        tell(b"disable\\0")
    """
    )
    options = ["-x,", "-D", "-1", "--control", f"fd:{commands},{ack}", "-e", "page-faults,cs"]
    fds = [commands, control, acks, ack]
    with started(
        [*prefix, *PMUTRACE, "stat", *options, *python(source)], stderr=subprocess.PIPE, pass_fds=fds
    ) as stat:
        lines = stat.communicate(timeout=120)[1].splitlines()
    for fd in fds:
        os.close(fd)
    assert lines[:5] == ["Events disabled", "Events enabled"] * 2 + ["Events disabled"]
    faults, switches = (int(line.partition(",")[0]) for line in lines[5:])
    assert 1000 <= faults < 1500 and 18 <= switches < 900


def test_stat_begins_to_count_after_its_delay():
    source = TOUCH + "    input(); touch(2000)"
    command = [*PMUTRACE, "stat", "-x,", "-D", "20", "-e", "page-faults:u", *python(source)]
    with started(command, stderr=subprocess.PIPE) as stat:
        line_with(stat.stderr, "Events enabled")
        assert int(stat.communicate("\n", timeout=60)[1].partition(",")[0]) >= 2000


def test_stat_repeats_for_ever_until_a_signal():
    with started(
        [*PMUTRACE, "stat", "-x,", "-r", "0", "-e", "faults", "true"], stderr=subprocess.PIPE
    ) as stat:
        assert all("faults" in stat.stderr.readline() for _ in range(3))


def test_metric_only_prints_a_heading_and_a_line():
    done = pmutrace(
        "stat", "-x,", "--metric-only", "--metric-no-merge", "-M", "page\\-faults / page\\-faults", "true"
    )
    assert done.stderr.splitlines()[1:] == ["1.000"]


def test_cpus_are_summed_by_the_topology_in_sysfs(tmp_path, monkeypatch):
    for cpu, (socket, core) in enumerate([(1, 0), (0, 4), (1, 0), (0, 2)]):
        folder = tmp_path / f"devices/system/cpu/cpu{cpu}"
        (folder / "topology").mkdir(parents=True)
        (folder / f"node{1 - socket}").mkdir()
        (folder / "topology/physical_package_id").write_text(f"{socket}\n")
        (folder / "topology/core_id").write_text(f"{core}\n")
        (folder / "topology/cluster_id").write_text(f"{core // 4}\n")
        for level, shared in ((1, cpu), (3, "0,2" if socket else "1,3")):
            (folder / f"cache/index{level}").mkdir(parents=True)
            (folder / f"cache/index{level}/level").write_text(f"{level}\n")
            (folder / f"cache/index{level}/shared_cpu_list").write_text(f"{shared}\n")
    monkeypatch.setattr(host, "SYS", str(tmp_path))
    cpus, plain, percore = [targets.on_cpu(cpu) for cpu in range(4)], Event(), Event(options={"percore": 1})

    def rows(level, event, show_thread=False):
        found = places.Places(cpus, level, show_thread)
        return " ".join("+".join(row.name for row in found.of(event, cpu)) for cpu in cpus)

    assert rows("core", plain) == rows("cpu", percore) == "S1-D0-C0 S0-D0-C4 S1-D0-C0 S0-D0-C2"
    assert rows("cluster", plain) == "S1-D0-CLS0 S0-D0-CLS1 S1-D0-CLS0 S0-D0-CLS0"
    assert rows("cache", plain) == "S1-D0-L3-ID0 S0-D0-L3-ID1 S1-D0-L3-ID0 S0-D0-L3-ID1"
    assert rows("node", plain) == "N0 N1 N0 N1"
    assert rows("cpu", percore, show_thread=True) == "CPU0+CPU2 CPU1 CPU0+CPU2 CPU3"
