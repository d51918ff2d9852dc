"""Run each line with perf and with pmutrace.

The exit status, and the chosen part of the output, must agree.
"""

import json
import os
import re
import shlex
import sys
from collections import Counter

import pytest

from support import missing, perf, pmutrace, python, run

pytestmark = pytest.mark.needs("perf", "bpf")

DD = "dd if=/dev/zero of=/dev/null count=25 status=none"
WRITES = "-e syscalls:sys_enter_write"


def said(done):
    return [line for line in done.stderr.splitlines() if not line.startswith(("libtrace", "  [sys"))]


def status(tool, done):
    return None


def counts(tool, done):
    """The lines of -x without their times."""
    return [line.split(",")[:3] for line in said(done) + done.stdout.splitlines()]


def shape(tool, done):
    """The words of each line, with every number replaced by 0."""
    lines = (re.sub(r"(?<![\w-])[-+]?\d[\d.]*|#+$", "0", line.strip()) for line in said(done))
    return [line.split() for line in lines if line and not line.startswith("# ")]


def places(tool, done):
    return [line.split(",")[:2] for line in said(done)]


def json_places(tool, done):
    keys = ("core", "die", "socket", "node", "cpu", "cgroup", "aggregate-number", "event")
    return [[json.loads(line).get(key) for key in keys] for line in said(done)]


def output(tool, done):
    return done.stdout.split()


def names(tool, done):
    return set(done.stdout.split()) - {"duration_time", "user_time", "system_time"}


def rows(tool, done):
    """The rows of a table that name the workload's functions, or no function."""
    lines = [line for line in done.stdout.splitlines() if line.strip() and not line.startswith("#")]
    found = sorted(line.replace(",", " ").split() for line in lines if re.search(r"\] touch|^[^[]*$", line))
    assert found
    return found


def nested(tool, done):
    """The rows from the first one down to `touch`, in order, each with its indent."""
    lines = [line for line in done.stdout.splitlines() if line.strip() and not line.startswith("#")]
    last = next(at for at, line in enumerate(lines) if re.search(r"\] touch|no entry", line))
    return [(line.find("%") if "no entry" not in line else 0, line.split()) for line in lines[: last + 1]]


def callers(tool, done):
    lines = [
        line.split() for line in done.stdout.splitlines() if re.search(r"\] (touch|deep|shallow) *$", line)
    ]
    assert len(lines) == 3
    return sorted(lines)


def stacks(tool, done):
    """Folded stacks, as far as the workload's own functions go."""
    found = Counter()
    for count, names in re.findall(r"^(\d+) (touch;.*)", done.stdout, re.MULTILINE):
        found[re.match(r"(touch|realigned|deep|shallow|;)*", names)[0]] += int(count)
    assert found
    return found


def samples(tool, done):
    """The words of the samples in `touch`."""
    found = [line.split() for line in done.stdout.splitlines() if " touch" in line]
    assert found
    return found


def frames(tool, done):
    """The workload's functions in stacks, each with its offset."""
    found = Counter(re.findall(r" ((?:touch|deep|shallow)\+0x\w+) ", done.stdout))
    assert len(found) >= 3
    return found


def recorded_frames(tool, done):
    return set(frames(tool, tool("script", "-i", "out")))


def headings(tool, done):
    return [line.split() for line in done.stdout.splitlines() if line.strip() and line[0] != "\t"]


def recorded(pattern):
    """How many samples the recording has that match, by the tool's own `script`."""

    def extract(tool, done):
        lines = tool("script", "-i", "out", "-G", "-F", "comm,event,ip,sym").stdout.splitlines()
        return sum(bool(re.search(pattern, line)) for line in lines)

    return extract


def calls(tool, done):
    found = re.findall(r" (\w+)\(.*= (-1 \w+|\d+)", (tool.folder / "out").read_text())
    assert found
    return found


def summed(tool, done):
    found = re.findall(
        r"^   (\w+) +(\d+) +(\d+) |\t(E\w+: \d+)", (tool.folder / "out").read_text(), re.MULTILINE
    )
    assert found
    return sorted(found)


FAULTS = "record -o out -e page-faults:u -c 1"
LINES = {
    f"stat -x, {WRITES} --filter 'fd == 1' {DD}": counts,
    f"stat -x, {WRITES},syscalls:sys_enter_read --filter 'fd == 0' {WRITES} {DD}": counts,
    f"stat -x, -g {WRITES} --log-fd 1 -S {DD}": counts,
    f"stat -x, -r 2 {WRITES} --pre 'echo pre' --post 'echo post' {DD}": counts,
    f"stat -x, --no-scale --all-user --hybrid-merge {WRITES} sh -c '{DD}; exit 7'": counts,
    "stat --quiet true": counts,
    "stat -x, --per-core -a -e cs true": places,
    "stat -x, --per-socket -C 0 -e cs true": places,
    "stat -j --per-die -a -e cs true": json_places,
    "stat -j --per-node -a -e cs true": json_places,
    "stat -j -a -e cs -G / true": json_places,
    "stat -j -a -e cs --for-each-cgroup / true": json_places,
    "stat --per-core -a -e cs true": shape,
    "stat -r 3 --null --table true": shape,
    "stat -x, --summary -I 100 --interval-count 1 -e cs -a": shape,
    "stat -x, --summary --no-csv-summary -I 100 --interval-count 1 -e cs -a": shape,
    "stat -x, -e cs --timeout 100": shape,
    "stat -x, -D -1 -e page-faults true": shape,
    "list --raw-dump sw": names,
    "list --raw-dump sched:sched_wak* sched:sched_switch": names,
    f"{FAULTS} -m 512 -z -k mono -s -d -N APP 1000": recorded(" touch"),
    f"{FAULTS} -g -m 16M APP 200": recorded(" touch"),
    f"{FAULTS} -i sh -c 'APP 1000; true'": recorded(" touch"),
    "record -o out -e page-faults -c 1 --all-kernel APP 1000": recorded(" touch"),
    f"record -o out {WRITES} --filter 'common_pid != 1 && comm ~ \"d*\"' {DD}": recorded("write"),
    f"record -o out {WRITES} --filter 'comm == \"cat\"' {DD}": recorded("write"),
    "record -o out -e cycles -F 99 sh -c 'exit 3'": status,
    "report -i FLAT --stdio -n": rows,
    "report -i FLAT --stdio --sort comm,dso --show-total-period": rows,
    "report -i FLAT --stdio -s pid,sym -t , --percent-limit 50": rows,
    "report -i FLAT --stdio -F sample,symbol -S touch": rows,
    "report -i FLAT --stdio --dsos app --percentage relative -s sym": rows,
    "report -i GRAPH --stdio -g none": callers,
    "report -i GRAPH --stdio --no-children -g folded,0,count": stacks,
    "report -i FLAT --stdio --hierarchy": nested,
    "report -i FLAT --stdio --hierarchy --percent-limit 99.9": nested,
    "report -i GRAPH --stdio --hierarchy -g none -n -s dso,sym": nested,
    "report -i GRAPH --stdio --hierarchy --no-children -g folded,0,period": stacks,
    "report -i PAIR --stdio --group -n --show-total-period": rows,
    "report -i PAIR --stdio --group --group-sort-idx 1 -s dso -t ,": rows,
    "report -i PAIR --stdio --group --hierarchy": nested,
    "script -i FLAT": samples,
    "script -i FLAT -F comm,pid,tid,time,ip,sym --ns": samples,
    "script -i FLAT -F -period,-dso --reltime --comms app": samples,
    "script -i FLAT -F tid,time --time 50%-100%": output,
    "script -i FLAT -F ip,sym,symoff": samples,
    "script -i GRAPH": headings,
    "script -i GRAPH -F ip,sym,symoff,dso": frames,
    f"{FAULTS} -g -m 16M APP 400": recorded_frames,
    "diff FLAT GRAPH -s sym -p -c ratio": rows,
    "diff FLAT GRAPH -s sym -c wdiff:2,3 -b": rows,
    "trace -o out -e access,close,write --no-inherit cat /no/such": calls,
    "trace -o out --failure -e 'open*' cat /no/such": calls,
    "trace -o out -s --errno-summary -e '!execve,mmap' cat /no/such": summed,
}
# Lines that pmutrace treats differently, with its exit status and words from its message.
DIFFERENT = {
    "record -o out true": (0, "takes samples only with -g"),
    "record -o - -e cpu-clock true": (0, "a folder called '-'"),
    f"record -o out -m 8192 {WRITES} true": (0, "taken as bytes"),
    "record -o out -e sched:sched_switch --filter 'prev_pid != 0' true": (0, "unlike in perf"),
    "record -o out -e sched:sched_switch --filter 'prev_prio < 100' true": (0, "always matches"),
    "record -o out -e cpu-clock --overwrite --switch-output true": (0, "in several parts"),
    "stat --pre false true": (1, "ended with status 1"),
    "stat record -e cs true": (2, "stat -j -o FILE"),
    "evlist -i FLAT": (2, "script --header-only"),
}


@pytest.fixture(scope="module")
def files(app):
    found = {"APP": app, "FLAT": app.with_name("flat.data"), "GRAPH": app.with_name("graph.data")}
    for name, options in (("FLAT", ["--", app, 300]), ("GRAPH", ["-g", "--", app, 400])):
        perf("record", "-N", "--no-bpf-event", "-e", "page-faults:u", "-c", "1", "-o", found[name], *options)
    found["PAIR"] = app.with_name("pair.data")
    events = "page-faults/period=1/u,minor-faults/period=7/u"
    perf("record", "-N", "--no-bpf-event", "-e", events, "-o", found["PAIR"], "--", app, 300)
    return found


def words_of(line, files):
    return shlex.split(re.sub("APP|FLAT|GRAPH|PAIR", lambda name: str(files[name[0]]), line))


def tool_in(folder, tool):
    folder.mkdir()
    env = {**os.environ, "LC_ALL": "C", "HOME": str(folder)}

    def call(command, *words, **options):
        # perf would wait a second for its thread that follows BPF programs.
        quick = ["--no-bpf-event"] * (tool is perf and command == "record")
        if command == "trace":  # perf trace does not put the events of two CPUs in order.
            options["preexec_fn"] = lambda: os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        return tool(command, *quick, *words, cwd=folder, env=env, **options)

    call.folder = folder
    return call


@pytest.mark.parametrize("line", LINES)
def test_a_line_does_what_perf_does(line, files, tmp_path):
    found = []
    for tool in (tool_in(tmp_path / "perf", perf), tool_in(tmp_path / "ours", pmutrace)):
        done = tool(*words_of(line, files), check=False)
        assert done.returncode in (0, 3, 7), done.stderr
        found.append((done.returncode, LINES[line](tool, done)))
    assert found[1] == found[0]


@pytest.mark.parametrize("option", ["--per-cache", "--per-cache=l1", "--per-cache=L4", "--per-cluster"])
def test_stat_has_the_rows_of_a_newer_perf_for_caches_and_clusters(option):
    newer = os.environ.get("PMUTRACE_TEST_NEWER_PERF") or missing("needs a newer perf")
    words = ["stat", "-x,", "-a", "-e", "cs", option, "true"]
    assert places(None, pmutrace(*words)) == places(None, run("unshare", "-m", newer, *words))


FLAGS = """
    import contextlib, mmap, os, signal
    os.getsid(0)
    os.open("/dev/null", os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    fd = os.open("/dev/null", os.O_WRONLY | os.O_NONBLOCK | os.O_DSYNC | os.O_NOCTTY)
    os.open("/", os.O_DIRECTORY | os.O_NOFOLLOW | os.O_PATH | 0x40000000)
    for whence in (os.SEEK_SET, os.SEEK_END, os.SEEK_HOLE, 77):
        with contextlib.suppress(OSError):
            os.lseek(fd, 1, whence)
    os.access("/", os.R_OK | os.X_OK)
    mmap.mmap(-1, 12345, mmap.MAP_SHARED | mmap.MAP_POPULATE | 0x4000, mmap.PROT_READ | mmap.PROT_EXEC)
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    os.kill(os.getpid(), signal.SIGCHLD)
    os._exit(0)
"""


def test_trace_names_flags_as_perf_does(tmp_path):
    found = []
    for tool in (tool_in(tmp_path / "perf", perf), tool_in(tmp_path / "ours", pmutrace)):
        tool("trace", "-o", "out", "--", *python(FLAGS))
        text = (tool.folder / "out").read_text().rpartition(" getsid(")[2]
        # The interpreter may map memory of its own at any time.
        lines = [line for line in text.splitlines() if " mmap(" not in line or "len: 12345," in line]
        found.append(re.findall(r"\b(?:flags|prot|whence|sig): [\w|]+|mode: [RWX]+\b", "\n".join(lines)))
    assert found[1] == found[0]
    assert len(found[0]) == 12


@pytest.mark.parametrize("options", ["--call-graph dwarf", "--max-stack 3", "--min-stack 90"])
def test_trace_prints_the_stacks_that_perf_does(options, tmp_path):
    source = """
        #include <unistd.h>
        void inner(void) { lseek(0, 0, SEEK_CUR); }
        void outer(void) { inner(); }
        int main(void) { outer(); inner(); }
    """
    run("cc", "-O0", "-xc", "-", "-o", tmp_path / "seek", input=source)
    found = []
    for tool in (tool_in(tmp_path / "perf", perf), tool_in(tmp_path / "ours", pmutrace)):
        tool("trace", "-o", "out", "-e", "lseek", *options.split(), tmp_path / "seek")
        text = (tool.folder / "out").read_text()
        found.append(re.findall(r"lseek\(|^ +(?:inner|outer|main) .*|kallsyms", text, re.MULTILINE))
    assert found[1] == found[0]
    assert len(found[0]) == {"dwarf": 7, "3": 6, "90": 0}[options.split()[1]]


def test_a_group_is_sorted_by_the_chosen_event_and_has_the_rows_of_every_event(tmp_path):
    events = "syscalls:sys_enter_write,syscalls:sys_enter_kill"
    command = ["sh", "-c", f"{DD}; kill -0 $$"]
    perf("record", "-N", "--no-bpf-event", "-o", tmp_path / "data", "-e", events, *command)
    words = ["report", "-i", tmp_path / "data", "--stdio", "-q", "--group", "-s", "comm", "--group-sort-idx"]
    dd, sh = ["100.00%", "0.00%", "dd"], ["0.00%", "100.00%", "sh"]
    for tool in (perf, pmutrace):
        assert tool(*words, 0).stdout.split() == dd + sh
        assert tool(*words, 1).stdout.split() == sh + dd


@pytest.mark.parametrize("line", DIFFERENT)
def test_a_line_that_differs_says_so(line, files, tmp_path):
    status, words = DIFFERENT[line]
    assert words in pmutrace(*words_of(line, files), cwd=tmp_path, check=status).stderr


def test_a_public_reader_of_perf_script_reads_ours(app, tmp_path):
    pytest.importorskip("gprof2dot")
    pmutrace("record", "-o", tmp_path, "-e", "page-faults:u", "-c", "1", "-g", "-m", "16M", app, 400)
    text = pmutrace("script", "-i", tmp_path, "--symbols", "touch").stdout
    graph = run(sys.executable, "-m", "gprof2dot", "-f", "perf", "--total=callstacks", input=text).stdout
    shares = dict(re.findall(r'label="app\\n(\w+)\\n([\d.]+)%', graph))
    assert (shares["touch"], shares["realigned"], shares["shallow"]) == ("100.00", "75.00", "25.00")


def test_a_kernel_frames_offset_is_from_its_symbol(tmp_path):
    pmutrace("record", "-o", tmp_path, "-e", "sched:sched_switch", "-g", "sleep", "0.05")
    done = pmutrace("script", "-i", tmp_path)
    starts = {int(at, 16) - int(by, 16) for at, by in re.findall(r"(\w+) __schedule\+(0x\w+) ", done.stdout)}
    with open("/proc/kallsyms") as symbols:
        assert starts == {int(line.split()[0], 16) for line in symbols if line.endswith(" __schedule\n")}


def test_script_has_perfs_words_for_the_scheduler(tmp_path):
    """The same hits are recorded by both tools at once."""
    events = ["-e", "sched:sched_switch,sched:sched_waking,sched:sched_process_exit"]
    inner = shlex.join([sys.executable, "-m", "pmutrace", "record", "-o", "ours", *events])
    command = ["sh", "-c", f"exec {inner} sh -c 'sleep 0.05; true'"]
    perf("record", "-N", "--no-bpf-event", "-o", "perfs", *events, *command, cwd=tmp_path)

    def words(done):
        # An old perf leaves out the + of a thread that was preempted.
        lines = re.findall(r"sched:sched_(?:switch|waking): .*", done.stdout)
        return [line.replace("=R+", "=R").split() for line in lines]

    expected = words(perf("script", "-i", "perfs", cwd=tmp_path))
    read, ours = (pmutrace("script", "-i", name, cwd=tmp_path) for name in ("perfs", "ours"))
    assert sorted(words(read)) == sorted(expected)
    assert re.search(r"sched_process_exit: comm=sleep pid=\d+ ", read.stdout)
    asleep = [line for line in words(ours) if {"prev_comm=sleep", "prev_state=S"} <= set(line)]
    assert asleep
    assert all(line in expected for line in asleep)
    assert "'sched_process_exit' have LTTng's names" in ours.stderr


def test_with_no_input_perfs_layouts_read_a_newer_perf_data(app, tmp_path):
    pmutrace("record", "-e", "page-faults:u", "-c", "1", "true", cwd=tmp_path)
    assert "leave it out" in pmutrace("script", "-i", "perf.data", cwd=tmp_path, check=1).stderr
    pmutrace("record", "-o", "perf.data", "-e", "page-faults:u", "-c", "1", app, 400, cwd=tmp_path)
    for line in (["script"], ["report", "--stdio"]):
        assert " touch" in pmutrace(*line, cwd=tmp_path).stdout
    released = pmutrace("report", cwd=tmp_path)
    assert "touch" not in released.stdout
    assert "perf.data is newer" in released.stderr
