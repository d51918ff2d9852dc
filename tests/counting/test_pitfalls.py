"""States that only some hardware produces, through the system call seam and a made-up sysfs."""

import errno
import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmutrace
from pmutrace._native import counters as native
from pmutrace.cli import main
from pmutrace.control.settings import Context
from pmutrace.counting import contexts, kinds, readings
from pmutrace.events.event import TRACEPOINT, Event
from pmutrace.system import tracefs


@pytest.fixture
def stat(capsys):
    def run(*arguments, layout=("-j",)):
        assert main(["stat", *layout, *arguments, "--", "true"]) == 0
        text = capsys.readouterr().err
        return [json.loads(line) for line in text.splitlines()] if layout else text

    return run


def brief(row):
    return row["value"], row["status"], row["pcnt-running"]


def test_without_a_pmu_the_software_events_still_count(machine, stat):
    machine("virtual").refuse = lambda event: errno.ENOENT * (event.type != 1)
    cycles, clock, faults = stat("-e", "cycles,task-clock,page-faults")
    assert (cycles["value"], cycles["status"], cycles["counter-value"]) == (
        None,
        "unsupported",
        "<not supported>",
    )
    assert "no hardware PMU" in cycles["note"] and clock["status"] == faults["status"] == "counted"


def test_a_multiplexed_count_is_scaled_and_marked(machine, stat):
    machine("server").answer = lambda event: (1000, 300, 100)
    (row,) = stat("-e", "cycles")
    assert brief(row) == (3000, "estimated", 33.33) and row["raw"] == 1000 and "33.3%" in row["note"]
    assert "(33.33%)" in stat("-e", "cycles", layout=())


def test_no_scale_shows_a_multiplexed_count_as_read_and_still_marks_it(machine, stat):
    machine("server").answer = lambda event: (1000, 300, 100)
    (row,) = stat("--no-scale", "-e", "cycles")
    assert brief(row) == (1000, "estimated", 33.33) and "not scaled" in row["note"]


def test_group_puts_every_event_under_one_leader(machine, stat):
    kernel = machine("server")
    stat("--group", "-e", "cycles,instructions", "-e", "branches")
    assert [event.leader >= 0 for event in kernel.opened] == [False, True, True]


def test_cputype_opens_events_on_one_kind_of_core(machine, stat):
    kernel = machine("hybrid")
    stat("--cputype", "atom", "-e", "{cycles,instructions},page-faults")
    opened = [(event.config >> 32, event.leader >= 0) for event in kernel.opened]
    assert opened == [(10, False), (10, True), (0, False)]


def test_metric_only_has_the_usual_ratios_as_columns(machine, stat):
    machine("server").answer = lambda event: (1000 * (event.config + 1), 100, 100)
    assert stat("--metric-only", "-e", "cycles,instructions") == [{"insn per cycle": "2.000"}]


def test_a_group_that_never_runs_has_no_value_and_no_ratio(machine, stat):
    machine("server").answer = lambda event: (0, 300, 0)
    for row in stat("-e", "{cycles,instructions}"):
        assert brief(row) == (None, "not-counted", 0) and row["metric-unit"] == ""
        assert "split the group" in row["note"]


def test_a_member_that_does_not_fit_is_counted_alone_only_if_the_group_is_weak(machine, stat):
    machine("server").refuse = lambda event: errno.EINVAL * (event.leader >= 0)
    _, member = stat("-e", "{cycles,instructions}")
    assert member["status"] == "not-counted" and "split the group" in member["note"]
    assert [row["value"] for row in stat("-e", "{cycles,instructions}:W")] == [1000, 1000]


def test_running_above_enabled_is_the_value_as_read(machine, stat):
    machine("server").answer = lambda event: (1000, 100, 130)
    assert brief(*stat("-e", "cycles")) == (1000, "counted", 100)


def test_a_pinned_counter_that_reads_no_bytes_lost_the_pmu(machine, stat):
    machine("server").answer = lambda event: None
    (row,) = stat("-e", "cycles:D")
    assert (row["value"], row["status"]) == (None, "not-counted") and "lost the PMU" in row["note"]


@pytest.mark.parametrize(
    ("atom", "core", "expected"),
    [
        ((5000, 10**9, 10**9), (0, 10**9 + 900, 0), (5000, "counted", 100)),
        ((3000, 10**9, 6 * 10**8), (2000, 10**9, 4 * 10**8 - 900), (5000, "counted", 100)),
        ((3000, 10**9, 3 * 10**8), (2000, 10**9, 2 * 10**8), (10_000, "estimated", 50)),
    ],
    ids=["on an efficiency core", "on both", "multiplexed too"],
)
def test_a_hybrid_cpu_sums_its_core_types_without_inflating_them(machine, stat, atom, core, expected):
    kernel = machine("hybrid")
    kernel.answer = lambda event: atom if event.config >> 32 == 10 else core
    assert brief(*stat("-e", "instructions")) == expected and len(kernel.opened) == 2


def test_one_core_type_alone_is_not_scaled_up(machine, stat):
    machine("hybrid").answer = lambda event: (1000, 10**9, 10**8)
    (row,) = stat("-e", "cpu_core/event=0xc0/")
    assert row["value"] == 1000 and "one kind of core alone" in row["note"]


def test_a_software_event_in_the_group_of_one_core_type_is_not_scaled_up_either(machine, stat):
    machine("hybrid").answer = lambda event: (1000, 10**9, 5 * 10**8)
    _, faults = stat("-e", "{cpu_core/event=0xc0/,page-faults}")
    assert faults["value"] == 1000 and "one kind of core alone" in faults["note"]


def test_a_hybrid_context_has_a_counter_for_each_core_type(machine):
    kernel = machine("hybrid")
    context = Context("perf:instructions", "counter", "perf_instructions", "instructions")
    contexts.check(context, "kernel")
    assert [(event.cpu, event.config >> 32) for event in kernel.opened] == [(0, 4), (1, 4), (2, 10), (3, 10)]
    kernel.opened.clear()
    contexts.check(context, "user")
    assert [(event.leader, event.pinned) for event in kernel.opened] == [(-1, True)] * 2
    recipe = contexts.compile_thread([context])[struct.calcsize(native.RECIPE_HEADER_FORMAT) :]
    entries = [entry[:3] for entry in struct.iter_unpack(native.RECIPE_ENTRY_FORMAT, recipe)]
    assert entries == [(0, 0, native.WAY_READ), (0, 1, native.WAY_READ)]
    kernel.refuse = lambda event: errno.ENOENT * (event.config >> 32 == 10)
    with pytest.raises(pmutrace.Error, match="cpu_atom lacks it; cpu_core/instructions/ counts"):
        contexts.check(context, "user")


@pytest.mark.parametrize("domain", ["kernel", "user"])
def test_config1_of_a_context_reaches_the_kernel(machine, domain):
    kernel = machine("server")
    spec = "cpu/event=0xc6,umask=0x1,frontend=0x13/"
    contexts.check(Context(f"perf:{spec}", "counter", "field", spec), domain)
    assert {(e.type, e.config, e.config1, e.pinned) for e in kernel.opened} == {(4, 0x1C6, 0x13, True)}


@pytest.mark.parametrize("flags", [[], ["-a"]])
def test_every_uncore_instance_is_counted_on_its_cpumask(machine, stat, flags):
    kernel = machine("server")
    kernel.answer = lambda event: (event.type * 100 + event.cpu, 100, 100)
    (row,) = stat(*flags, "-e", "uncore_imc/clockticks/")
    assert row["value"] == 8204 and ("whole machine" in row["note"]) == (not flags)
    assert [(e.type, e.pid, e.cpu) for e in kernel.opened] == [
        (20, -1, 0),
        (20, -1, 2),
        (21, -1, 0),
        (21, -1, 2),
    ]
    parts = stat(*flags, "--no-merge", "-e", "uncore_imc/clockticks/")
    assert [(part["event"][:12], part["value"]) for part in parts] == [
        ("uncore_imc_0", 4002),
        ("uncore_imc_1", 4202),
    ]


def test_units_and_scales_come_from_sysfs(machine, stat):
    machine("server")
    (row,) = stat("-a", "-e", "power/energy-pkg/")
    assert (row["counter-value"], row["unit"], row["value"]) == ("250.000000", "Joules", 1000)
    (elsewhere,) = stat("-C", "1", "-e", "power/energy-pkg/")
    assert elsewhere["status"] == "not-counted"


def test_ratios_pair_events_of_the_same_modes(machine, stat):
    counts = {
        (0, 0): 4000,
        (0, 1): 6000,
        (0, 4): 1000,
        (0, 5): 25,
        (3, 0): 800,
        (3, 1 << 16): 80,
        (1, 1): 2000,
    }
    machine("server").answer = lambda event: (counts[event.type, event.config], 100, 100)
    spec = "task-clock,cycles,instructions,branches,branch-misses,L1-dcache-loads,L1-dcache-load-misses"
    rows = stat("-e", spec, "-e", "instructions:u")
    assert [(row["metric-value"], row["metric-unit"]) for row in rows[1:]] == [
        *[(2, "GHz"), (1.5, "insn per cycle"), (500, "M/sec"), (2.5, "of all branches"), (400, "M/sec")],
        *[(10, "of all L1-dcache accesses"), (0, "")],
    ]


def test_running_out_of_descriptors_leaks_none(machine, capsys):
    kernel = machine("server")
    kernel.refuse = lambda event: errno.EMFILE * (len(kernel.opened) > 5)
    assert main(["stat", "-a", "-e", "{cycles,instructions},faults", "true"]) == 1
    assert "ulimit -n" in capsys.readouterr().err


times = st.integers(0, 2**40)


@given(st.lists(st.tuples(st.integers(0, 2**63), times, times), min_size=1, max_size=4))
def test_a_reading_has_a_value_exactly_when_its_status_says_so(shares):
    shares = [(raw if running else 0, enabled, running) for raw, enabled, running in shares]
    reading = readings.combine("x", [readings.Sample(Event(), *share) for share in shares], "cpus")
    assert (reading.value is None) == (reading.status == "not-counted")
    assert 0 <= reading.percent_running <= 100
    if reading.status == "counted":
        assert reading.value == sum(raw for raw, _, _ in shares)
    elif reading.status == "estimated":
        assert reading.value >= reading.raw and reading.note


def test_a_uprobe_event_is_known_to_fire_in_user_mode_wherever_tracefs_is(monkeypatch, tmp_path):
    (tmp_path / "uprobe_events").write_text("p:probe_libc/malloc /lib/libc.so.6:0x1000\n")
    monkeypatch.setattr(tracefs, "root", lambda: str(tmp_path))
    assert not kinds.is_kernel_only(Event(type=TRACEPOINT, tracepoint=("probe_libc", "malloc")))
    assert kinds.is_kernel_only(Event(type=TRACEPOINT, tracepoint=("sched", "sched_switch")))
