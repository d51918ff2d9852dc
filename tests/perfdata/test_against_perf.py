"""Files that perf recorded, read by perf and by us."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from pmutrace import open_trace

from support import PMUTRACE, missing, pmutrace, run

pytestmark = pytest.mark.needs("perf", "gcc", "root")

PUBLIC = sorted(Path(os.environ.get("PMUTRACE_TEST_PERF_DATA", "/nonexistent")).glob("[ps]*.data*"))
FAULTS = ["-e", "page-faults", "-c", "1"]
LINE = re.compile(r"\s*(.*?)\s+(-?\d+)/(-?\d+)\s+(\d+)\.(\d{9}):\s+(\d+)\s+(\S+):\s+([0-9a-f]+)")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("PERF_BUILDID_DIR", raising=False)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name in ("no-omit", "omit"):
        run(
            "gcc",
            "-O2",
            f"-f{name}-frame-pointer",
            "-o",
            folder / name,
            Path(__file__).with_name("workload.c"),
        )
    return folder


@pytest.fixture
def record(tmp_path, programs):
    def record(*options, command=(programs / "no-omit", 1000), caches=False):
        options += () if caches else ("--no-buildid-cache",)
        run("perf", "record", "--no-bpf-event", "-o", tmp_path / "perf.data", *options, "--", *command)
        return tmp_path / "perf.data"

    return record


def script(path, perf="perf"):
    text = run(
        perf, "script", "-f", "-i", path, "--ns", "-G", "-F", "comm,pid,tid,time,period,event,ip"
    ).stdout
    found = [LINE.fullmatch(line.rstrip()).groups() for line in text.splitlines()]
    return sorted(
        (int(s + ns), name, int(pid), int(tid), int(period), int(ip, 16), comm)
        for comm, pid, tid, s, ns, period, name, ip in found
    )


def samples(path):
    return sorted(
        (e.timestamp, e.name, e["pid"], e["tid"], e["period"], e["ip"], e["procname"] or f":{e['tid']}")
        for e in open_trace(path)
        if "period" in e
    )


def rows(path, *options):
    return {
        row["name"]: row for row in json.loads(pmutrace("report", path, "--json", *options).stdout)["rows"]
    }


def names(event):
    return [frame["name"] for frame in event.stack]


@pytest.mark.parametrize("path", PUBLIC, ids=lambda path: path.name)
def test_public_files_have_the_samples_of_perf_script(path):
    perf = "perf"  # The newest refuses some old pipes.
    if path.name.startswith("sleep"):
        perf = os.environ.get("PMUTRACE_TEST_NEWER_PERF") or missing("needs a newer perf")
    theirs = script(path, perf)
    assert theirs
    for ours, known in zip(samples(path), theirs, strict=True):
        # perf forgets the name of a thread that is exiting.
        assert ours == known or (ours[:-1] == known[:-1] and known[-1].startswith(":"))
    assert open_trace(path).damage == []


@pytest.mark.parametrize(
    "options",
    [
        [*FAULTS, "-g", "-z"],
        ["-e", "cpu-clock,minor-faults", "-d", "--phys-data", "--sample-cpu", "-W", "-I", "--all-cgroups"],
        [*FAULTS, "--threads"],
    ],
    ids=["compressed", "many fields", "folder"],
)
def test_forked_programs_have_the_samples_of_perf_script(record, programs, options):
    path = record(*options, command=["sh", "-c", f"{programs}/omit 3000 & {programs}/no-omit 3000; wait"])
    assert samples(path) == script(path)
    assert {event["procname"] for event in open_trace(path) if names(event)[0] == "touch"} == {
        "omit",
        "no-omit",
    }


def test_a_report_has_the_sums_of_perf_report(record):
    path = record(*FAULTS, "-g")
    text = run("perf", "report", "-i", path, "--stdio", "-q", "-g", "none", "--sort", "sym", "-n").stdout
    theirs = {
        m[3]: (float(m[1]), int(m[2])) for m in re.finditer(r"([\d.]+)%\s+\S+%\s+(\d+)\s+\[.\] (\S+)", text)
    }
    ours, whole = rows(path), len(samples(path))
    assert ours["touch"]["self"]["page-faults"] == 1000
    assert ours["deep"]["total"]["page-faults"] >= 750
    for name in ("touch", "realigned", "deep", "shallow", "main"):
        share = 100 * ours[name]["total"]["page-faults"] / whole
        assert (pytest.approx(share, abs=0.006), ours[name]["self"]["page-faults"] or 0) == theirs[name]


def test_the_members_of_a_group_become_counters(record):
    path = record("-e", "{page-faults,minor-faults,task-clock}:S", "-c", "7")
    theirs = Counter()
    for _, name, _, _, period, *_ in script(path):
        theirs[name] += period
    ours = Counter()
    for row in rows(path).values():
        ours.update({name: count for name, count in row["self"].items() if count})
    fields = {
        "page-faults": "page-faults",
        "perf_cpu_minor_faults": "minor-faults",
        "perf_cpu_task_clock": "task-clock",
    }
    assert {fields[name]: count for name, count in ours.items()} == theirs


def test_tracepoints_have_their_fields_in_a_pipe():
    # perf mounts tracefs, which must not change the mounts that other tests see.
    command = ["unshare", "-m", "perf", "record", "--no-bpf-event", "-o", "-", "--switch-events"]
    command += ["-e", "sched:sched_process_exec", "/bin/sleep", "0.01"]
    data = subprocess.run(command, capture_output=True, check=True).stdout
    lines = subprocess.run(
        [*PMUTRACE, "view", "-", "--json"], input=data, capture_output=True, check=True
    ).stdout
    events = list(map(json.loads, lines.splitlines()))
    [fields] = [event["fields"] for event in events if event["name"] == "sched:sched_process_exec"]
    assert (fields["filename"], fields["sched_pid"]) == ("/bin/sleep", fields["pid"])
    assert {event["fields"]["out"] for event in events if event["name"] == "context_switch"} == {0, 1}


def test_names_come_from_the_cache_of_perf_and_never_from_another_build(record, programs, tmp_path):
    program = Path(shutil.copy(programs / "no-omit", tmp_path))
    path = record(*FAULTS, command=[program, 1000], caches=True)
    program.unlink()
    shutil.copy(programs / "omit", program)
    assert rows(path)["touch"]["calls"] == 1000
    shutil.rmtree(tmp_path / ".debug")
    assert rows(path)["[no-omit]"]["calls"] >= 1000


def test_stack_copies_are_unwound_through_realigned_and_signal_frames(record, programs):
    path = record(*FAULTS, "-m", "16M", "--call-graph", "dwarf,16384", command=[programs / "omit", 300])
    touching = [event for event in open_trace(path) if names(event)[0] == "touch"]
    assert {event["stack_cut"] for event in touching} == {0}
    own = Counter(tuple(f["name"] for f in event.stack if f["module"].endswith("omit")) for event in touching)
    deep = {("touch", "realigned", *["deep"] * depth, "main", "_start"): 75 for depth in (1, 2, 3)}
    assert own == {**deep, ("touch", "shallow", "main", "_start"): 75}


def test_a_copy_that_is_too_small_is_said_to_be_cut(record, programs):
    path = record(*FAULTS, "--call-graph", "dwarf,64", command=[programs / "omit", 100])
    assert {event["stack_cut"] for event in open_trace(path) if names(event)[0] == "touch"} == {1}
    assert "stacks are cut" in pmutrace("report", path).stdout
    assert "stacks are cut" in pmutrace("view", path).stderr


def test_every_command_takes_the_file(record, tmp_path):
    path = record(*FAULTS, "-g")
    assert re.match(r"\d\d+ same", pmutrace("diff", path, path).stdout)
    for format_ in ("folded", "parquet", "perfetto"):
        with open(path, "rb") as file:
            pmutrace("export", "-", "--format", format_, "-o", tmp_path / format_, stdin=file)
    assert "main;deep;realigned;touch 75\n" in (tmp_path / "folded").read_text()
    assert b"touch" in (tmp_path / "perfetto").read_bytes()
    assert open_trace(path).to_arrow("page-faults").num_rows == len(script(path))


def test_our_own_samples_have_stacks_in_the_same_form(record, programs, tmp_path):
    pmutrace("record", "-o", tmp_path / "ours", *FAULTS, "-g", "--", programs / "no-omit", 100)
    innermost = []
    for path in (tmp_path / "ours", record(*FAULTS, "-g", command=[programs / "no-omit", 100])):
        stacks = [
            json.loads(line).get("stack", []) for line in pmutrace("view", path, "--json").stdout.splitlines()
        ]
        assert stacks == [event.stack for event in open_trace(path)]
        innermost.append(next(stack[:4] for stack in stacks if stack and stack[0]["name"] == "touch"))
    assert innermost[0] == innermost[1]
    assert [frame["name"] for frame in innermost[0]] == ["touch", "realigned", "deep", "main"]
    assert list(innermost[0][0]) == ["kind", "name", "module", "file", "line"]
