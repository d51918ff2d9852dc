"""Sampled events land on the right functions, with the right counts, or are refused with a reason."""

import collections
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import pmutrace as library
from pmutrace.control.settings import Channel, Rule
from pmutrace.events.event import Event
from pmutrace.sampling import plan
from pmutrace.symbols import stored as symbols
from pmutrace.system import cgroups

from support import PMUTRACE, babeltrace, one_cpu, pmutrace, run, unprivileged, view

pytestmark = pytest.mark.needs("cc", "nm")


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    program = tmp_path_factory.mktemp("sampling") / "workload"
    run("cc", "-O0", "-no-pie", "-o", program, Path(__file__).with_name("workload.c"))
    return program


def by_symbol(trace):
    names = symbols.load(next(trace.glob("kernel/*-samples")))
    return collections.Counter(names.name(e["fields"]["pid"], e["fields"]["ip"]) for e in view(trace))


@pytest.mark.needs("babeltrace2")
def test_an_ordinary_user_samples_their_command_and_its_children(workload, user_path):
    run(*unprivileged(), *PMUTRACE, "record", "-o", user_path, "-e", "cpu-clock", "-F", "999", workload)
    counts = by_symbol(user_path)
    assert counts["hot"] > 1.5 * counts["cold"] > 50
    assert {(e["name"], e["context"]["procname"]) for e in view(user_path)} == {
        ("cpu-clock", "workload"),
        ("cpu-clock", "renamed"),
    }
    assert len(babeltrace(user_path)) == counts.total()
    assert json.loads(pmutrace("report", user_path, "--json").stdout)["rows"][0]["name"] == "hot"


def test_symbols_outlive_their_binary(workload, tmp_path):
    run("cc", "-O0", "-pie", "-o", tmp_path / "gone", Path(__file__).with_name("workload.c"))
    pmutrace("record", "-o", tmp_path / "t", "-e", "page-faults/period=100/u", tmp_path / "gone")
    (tmp_path / "gone").unlink()
    assert by_symbol(tmp_path / "t")["toucher"] == pytest.approx(200, abs=os.cpu_count())
    assert {event["fields"]["period"] for event in view(tmp_path / "t")} == {100}


def test_a_watchpoint_sees_every_write(workload, tmp_path):
    address = re.search(r"(\w+) B watched", run("nm", workload).stdout)[1]
    pmutrace("record", "-o", tmp_path, "-e", f"mem:0x{address}/8:w:u", workload)
    assert by_symbol(tmp_path) == {"writer": 1000}


@pytest.mark.needs("root", "babeltrace2")  # An ordinary user may not lock the larger ring.
def test_with_a_tiny_ring_written_plus_lost_is_every_fault(workload, tmp_path):
    record = ["record", "-e", "page-faults:u", "-c", "1"]
    # A recorder that runs may keep up with even a tiny ring, so the command stops it.
    command = ["sh", "-c", f"kill -STOP $PPID; {workload}; kill -CONT $PPID"]
    totals = []
    for size in ("4k", "4M"):
        summary = pmutrace(*record, "-o", tmp_path / size, "-m", size, "--", *command).stderr
        written, lost = map(int, re.search(r"kernel: (\d+) events written, (\d+) lost", summary).groups())
        assert (len(view(tmp_path / size)), library.open_trace(tmp_path / size).lost_events) == (
            written,
            lost,
        )
        assert bool(lost) == (size == "4k")
        totals.append(written + lost)
    assert totals[0] == pytest.approx(totals[1], abs=20)
    assert "discarded" in run("babeltrace2", tmp_path / "4k").stderr


def test_a_groups_members_become_contexts(workload, tmp_path):
    # This stays on one CPU, because no sample has the faults just before a thread moves to another CPU.
    record = ["record", "-o", tmp_path, "-e", "{cpu-clock,faults}:S", "-F", "999", workload]
    run(*one_cpu(), *PMUTRACE, *record)
    faults = [event["context"]["perf_cpu_faults"] for event in view(tmp_path)]
    assert faults == sorted(faults)
    assert 20000 <= faults[-1] <= 21000  # The rest are its start-up.


@pytest.mark.needs("bpf")
def test_a_tracepoint_group_and_samples_go_in_one_trace(workload, tmp_path):
    pmutrace("record", "-o", tmp_path, "-e", "{sched:sched_switch,cs,faults}:S,cpu-clock", workload)
    assert {"perf_cpu_cs", "perf_cpu_faults"} <= set(view(tmp_path, "sched_switch")[0]["context"])
    assert view(tmp_path, "cpu-clock")


@pytest.mark.parametrize(("prefix", "spec"), [([], "page-faults:u"), (unprivileged(), "page-faults")])
def test_call_stacks_name_the_caller(workload, user_path, prefix, spec):
    options = ["--call-graph", "fp", "-e", spec, "-c", "1000"]
    run(*prefix, *PMUTRACE, "record", "-o", user_path, *options, workload)
    names = symbols.load(next(user_path.glob("kernel/*-samples")))
    stacks = [
        [names.name(e["fields"]["pid"], frame) for frame in e["context"]["callstack_user"][:2]]
        for e in view(user_path)
    ]
    assert stacks.count(["toucher", "main"]) >= 18


def test_a_running_process_is_sampled_by_pid(tmp_path):
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as busy:
        try:
            pmutrace("record", "-o", tmp_path, "-e", "cpu-clock:u", "-p", busy.pid, "--", "sleep", "0.5")
        finally:
            busy.kill()
    assert {event["fields"]["pid"] for event in view(tmp_path)} == {busy.pid}
    assert symbols.UNKNOWN not in by_symbol(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-e", "duration_time"], "pmutrace stat"),
        (["-e", "cpu-clock", "-t", "nice"], "cannot carry the context 'nice'"),
        (["-e", "cpu-clock", "--filter", "prio > 0"], "a sample has no 'prio'"),
        (["-e", "cpu-clokc"], "cpu-clock"),
        (["-e", "cpu-clock/name=x/,faults/name=x/"], "two sampled events are called 'x'"),
        (["-e", "999999:1"], "cannot sample"),
    ],
)
def test_what_cannot_be_sampled_is_refused_before_the_command(tmp_path, arguments, message):
    done = pmutrace("record", "-o", tmp_path / "t", *arguments, "--", "touch", tmp_path / "ran", check=1)
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_term_that_is_not_honoured_warns(tmp_path):
    done = pmutrace("record", "-o", tmp_path, "-e", "cpu-clock/stack-size=64/", "true")
    assert "'stack-size' of cpu-clock/stack-size=64/ has no effect" in done.stderr


@pytest.mark.parametrize("pmu", ["intel_pt", "cs_etm", "arm_spe_0"])
def test_a_pmu_with_an_aux_buffer_is_refused_by_name(monkeypatch, pmu):
    monkeypatch.setattr(plan, "resolve", lambda spec: [Event(type=9, pmu=pmu, label=spec)])
    with pytest.raises(library.Error, match=f"{pmu} needs an AUX buffer"):
        plan.Plan(0, Rule(f"{pmu}//", "spec"), Channel("c", "kernel"))


def test_stored_symbols_of_version_1_still_open(tmp_path):
    (tmp_path / ".symbols.json").write_bytes(Path(__file__).with_name("symbols-version-1.json").read_bytes())
    names = symbols.load(tmp_path)
    assert (names.name(7, 4198400), names.name(7, 2**64 - 4096)) == ("hot", "schedule")


def test_an_event_that_is_named_twice_is_sampled_once(workload, tmp_path):
    address = re.search(r"(\w+) B watched", run("nm", workload).stdout)[1]
    spec = f"mem:0x{address}/8:w:u"
    pmutrace("record", "-o", tmp_path, "-e", spec, "-e", f"{{{spec},faults:u,faults:u}}:S", workload)
    assert by_symbol(tmp_path) == {"writer": 1000}
    assert next(tmp_path.rglob("metadata")).read_text().count(" _perf_cpu_faults_u;") == 1


def test_a_clocks_period_is_no_shorter_than_the_kernel_makes_it():
    planned = plan.Plan(0, Rule("cpu-clock", "spec"), Channel("c", "kernel", sample_period=1))
    assert planned.fixed_period == 10_000
    assert "every 10000 ns" in planned.warnings[0]


@pytest.mark.needs("bpf")
def test_a_context_that_samples_lack_stays_on_the_tracepoints(workload, tmp_path):
    done = pmutrace("record", "-o", tmp_path, "-e", "cpu-clock,sched:sched_switch", "-t", "prio", workload)
    assert "samples cannot carry the context 'prio'" in done.stderr
    assert "prio" in view(tmp_path, "sched_switch")[0]["context"]
    assert view(tmp_path, "cpu-clock")


@pytest.mark.needs("root")
def test_a_cgroup_is_sampled_and_its_neighbour_is_not(workload, tmp_path):
    group = Path(cgroups.folder("/"), f"pmutrace-samples-{os.getpid()}")
    group.mkdir()
    try:
        both = f"{workload} & sh -c 'echo $$ | tee {group}/cgroup.procs; exec {workload}'; wait"
        arguments = ["-G", group.name, "-e", "{page-faults,cpu-clock}:Su", "-c", "100", "sh", "-c", both]
        inside = int(pmutrace("record", "-o", tmp_path, *arguments).stdout)
    finally:
        group.rmdir()
    assert by_symbol(tmp_path)["toucher"] == pytest.approx(200, abs=2 * os.cpu_count())
    names = symbols.load(next(tmp_path.glob("kernel/*-samples")))
    fields = [event["fields"] for event in view(tmp_path)]
    assert inside in {each["pid"] for each in fields if names.name(each["pid"], each["ip"]) == "toucher"}
