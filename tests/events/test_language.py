import fnmatch
import os
import random

import pytest

import pmutrace
from pmutrace.events import canonical
from pmutrace.events.globs import Index
from pmutrace.events.machine import Machine


def codes(spec, root, cpuid=None):
    return [(event.type, event.config) for event in pmutrace.resolve(spec, root, cpuid)]


def refusal(spec, root, cpuid=None):
    with pytest.raises(pmutrace.Error) as caught:
        pmutrace.resolve(spec, root, cpuid)
    return str(caught.value)


@pytest.mark.parametrize(
    ("spelling", "today"),
    [
        ("page-fault", "page-faults"),
        ("L1-icache-stores", "3:0x101"),
        ("L1-icache-store-misses", "3:0x10101"),
        ("sched_switch", "sched:sched_switch"),
        ("sched_wak*", "sched:sched_wak*"),
        ("s*:sched_switch", "sched:sched_switch"),
        ("L1-data-Cache-Load-Misses", "L1-dcache-load-misses"),
        ("Data-TLB-Cache-Store-Referencees", "dTLB-stores"),
        ("L1D-WRITE-MISS", "L1-dcache-store-misses"),
        ("l2-Speculative-Load-OPS", "LLC-prefetches"),
        ("Branch-Miss", "branch-load-misses"),
        ("instruction-tlb-Read-access", "iTLB-loads"),
        ("task-clock-msecs", "task-clock"),
        ("CPU-clock-msecs", "cpu-clock"),
        ("CPU-migrations", "cpu-migrations"),
        ("\ufeff cycles:u,\r\n faults\r\n", "cycles,faults"),
        ("mem:0x10:wu", "mem:0x10:w:u"),
    ],
)
def test_spellings_of_lttng_and_early_perf(spelling, today, skylake):
    assert codes(spelling, skylake) == codes(today, skylake)


@pytest.mark.parametrize(
    "typo",
    [
        *("L1-dcache-loadsx", "l1dx", "L1-dcache-load-store", "L1-dcache-miss-refs", "L2-Cache", "l1i-write"),
        *("ITLB-STORES", "branches-misses", "page-fault-s", "cycles$", "{cycles", "cycles{cs}", "cycles:U"),
        *(
            "cpu/event/",
            "cpu/event=-1/",
            "4294967296:1",
            "{cycles:pp}:pp",
            "cpu/cycles,cmask=1/",
            "..:..",
            "r0x1",
        ),
    ],
)
def test_a_typo_never_counts_something_else(typo, skylake):
    assert "^" in refusal(typo, skylake)


def test_exact_spelling_wins_then_sysfs_then_folded(machines, skylake):
    assert codes("branch-misses", skylake) == [(0, 5)]
    assert codes("Branch-Misses", skylake) == [(4, 0xC5)]
    assert codes("Branch-Misses", machines["s390"]) == [(0, 5)]


def test_modifiers_keep_their_case(skylake):
    small, capital = pmutrace.resolve("L1D:p,L1D:P", skylake)
    assert (small.precise_ip, capital.precise_ip, capital.modifiers) == (1, 0, "P")


def test_amd_spellings_encode_alike_and_get_one_name(machines):
    root, cpuid = machines["amd-zen3"], "AuthenticAMD-25-1-1"
    events = pmutrace.resolve("cpu/rc0/,rc0,cpu/instructions/,ex_ret_instr,4:192", root, cpuid)
    assert {(event.type, event.config) for event in events} == {(4, 0xC0)}
    assert {canonical.name_of(event, Machine(root)) for event in events} == {"cpu/instructions/"}


def test_driver_terms_are_kept_whole_and_warn_without_a_route(skylake):
    (event,) = pmutrace.resolve("cpu/@cfg1,event=1,@cfg2=config,@cfg1/", skylake)
    assert event.driver_config == ["cfg1", "cfg2=config", "cfg1"]
    assert "had no effect" in event.warnings[0]


def test_a_coresight_sink_goes_into_config2(machines):
    chosen, overruled = pmutrace.resolve("cs_etm/@tmc_etr0/,cs_etm/@tmc_etr0,sinkid=5/", machines["arm64"])
    assert (chosen.config2, chosen.warnings) == (0x5F1C9A42, [])
    assert overruled.config2 == 5 and "had no effect" in overruled.warnings[0]
    assert "known sinks: tmc_etf0, tmc_etr0" in refusal("cs_etm/@nosuch/", machines["arm64"])


def test_only_terms_that_change_each_other_warn(skylake):
    clash, apart = pmutrace.resolve("cpu/mem-loads,ldlat=30/,cpu/config=0x100,event=0x3c/", skylake)
    assert "ldlat is 31" in clash.warnings[0]
    assert apart.warnings == []


def test_instances_share_a_label_and_carry_scale_unit_and_cpus(skylake):
    events = pmutrace.resolve("imc/cas_count_read/", skylake)
    assert [event.name for event in events] == [
        "uncore_imc_0/cas_count_read/",
        "uncore_imc_1/cas_count_read/",
    ]
    facts = {(e.label, e.scale, e.unit, e.cpus, e.uncore) for e in events}
    assert facts == {("imc/cas_count_read/", 6.103515625e-5, "MiB", (0,), True)}


def test_a_group_is_split_by_pmu(machines):
    events = pmutrace.resolve("{cycles,instructions,faults}:D", machines["intel-hybrid"])
    assert [(event.pmu, event.leader, event.pinned) for event in events] == [
        *(("cpu_atom", 0, 1), ("cpu_atom", 0, 0), ("cpu_core", 2, 1), ("cpu_core", 2, 0), ("software", 4, 1)),
    ]


def test_an_alias_can_ask_for_a_parameter(altered):
    root = altered("intel-skylake", {"cpu/events/per_core": "event=0x12,umask=?\n"})
    assert codes("cpu/per_core,umask=3/", root) == [(4, 0x312)]
    assert "needs a value for 'umask'" in refusal("per_core", root)


def test_config3(altered):
    root = altered("arm64", {"arm_spe_0/format/inv_event_filter": "config3:0-63\n"})
    assert [e.config3 for e in pmutrace.resolve("arm_spe/inv_event_filter=6/,cs/config3=7/", root)] == [6, 7]


def test_an_error_has_the_cause_a_caret_the_nearest_name_and_the_valid_terms(skylake):
    cause, spec, carets, valid = refusal("cpu/event=0xd1,umsk=0x20/", skylake).split("\n")
    assert cause == "unknown term 'umsk' for PMU 'cpu'"
    assert carets.index("^^^^ did you mean 'umask'") == spec.index("umsk")
    assert valid.startswith("  valid terms: event, umask, ")


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ("cycels", "'cycles'"),
        ("cpu/mem-load/", "'mem-loads'"),
        ("mem_load_retired.l3_mis", "'mem_load_retired.l3_miss'"),
        ("powr/energy-pkg/", "'power'"),
        ("sched:sched_swich", "'sched_switch'"),
        ("syscalls:sched_switch", "'sched:sched_switch'"),
        ("iTLB-stores", "iTLB has no stores"),
        ("cpu/event=256/", "the largest is 255"),
        ("cpu/event=1/:u", "straight after the closing '/'"),
        ("tx-start:z", "valid modifiers"),
        ("0x1a8", "r1a8"),
        ("cpu", "is a PMU"),
        ("perf:thread:faults", "is a context"),
    ],
)
def test_errors_give_a_remedy(spec, advice, skylake):
    assert advice in refusal(spec, skylake, "GenuineIntel-6-5E-3")


def test_the_index_of_tracepoints_matches_as_fnmatch_does():
    generator = random.Random(1)

    def words(alphabet, count):
        return ["".join(generator.choices(alphabet, k=generator.randint(1, 6))) for _ in range(count)]

    names = Index([("a", name) for name in words("ab_", 300)]).names
    for pattern in words([*"ab_*?[]!", "[ab]", "[!a]"], 3000):
        assert names.matching(pattern) == set(fnmatch.filter(names, pattern)), pattern


def test_limits(skylake):
    assert len(pmutrace.resolve(",".join(["cs"] * 4096), skylake)) == 4096
    assert "4,096 events" in refusal(",".join(["cs"] * 4097), skylake)
    assert "4,096 events" in refusal(",".join(["imc//"] * 2049), skylake)
    assert codes("cs".ljust(65536), skylake) == [(1, 3)]
    assert "64 KiB" in refusal("cs".ljust(65537), skylake)
    assert codes(f"cpu/{'inv,' * 16000}event=1/", skylake) == [(4, 0x800001)]
    for spec in ("{" * 60000, "[" * 60000, "4:" + "9" * 60000):
        assert len(refusal(spec, skylake)) < 600


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("type", "twelve"),
        ("type", ""),
        ("cpumask", "0-99999999999"),
        ("format/umask", "config:15-8"),
        ("format/umask", "config9:0"),
        ("format/event", b"\xff\0"),
        ("events/cas_count_read", "event=zz"),
        ("events/cas_count_read", "event=0x100"),
        ("events/cas_count_read", "nosuch=1"),
        ("events/cas_count_read.scale", "nan"),
    ],
)
def test_a_damaged_file_is_named_and_spoils_only_its_pmu(file, content, altered):
    root = altered("intel-skylake", {f"uncore_imc_0/{file}": content})
    assert f"uncore_imc_0/{file}" in refusal("uncore_imc_0/cas_count_read/", root)
    assert codes("cycles,tx-start,13:1", root) == [(0, 0), (4, 0x1C9), (13, 1)]
    (event,) = pmutrace.resolve("cas_count_read", root)
    assert event.pmu == "uncore_imc_1" and f"uncore_imc_0/{file}" in event.warnings[0]


def test_a_pipe_in_place_of_a_file_does_not_hang(altered):
    root = altered("intel-skylake", {})
    os.mkfifo(root / "bus/event_source/devices/cpu/events/stuck")
    assert "events/stuck" in refusal("stuck", root)


def test_arguments_of_the_wrong_type_are_refused(skylake):
    assert "folder's path" in refusal("cycles", 3) and "cpuid a string" in refusal("nosuch", skylake, 3)


def test_a_missing_sysfs_is_refused(tmp_path):
    assert "is not a folder" in refusal("cycles", tmp_path / "nowhere")
