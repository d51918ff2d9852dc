"""The language of metrics, the vendors' tables, and how a metric's events are grouped."""

import gzip
import json
import random
from pathlib import Path

import pytest

import pmutrace
from pmutrace.counting import readings
from pmutrace.events import resolver, vendor
from pmutrace.events.machine import Machine
from pmutrace.metrics import language
from pmutrace.metrics.resolver import Resolver
from pmutrace.metrics.schedule import Schedule

import support

RAPIDS, ALDER_LAKE = "GenuineIntel-6-8F-8", "GenuineIntel-6-97-2"


@pytest.fixture
def rapids(machines):
    return machines["intel-sapphirerapids"]


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("1 + 2 * 3 - 4 / 8", 6.5),
        ("10 - 3 - 2", 5),
        ("-2 * --3", -6),
        ("-7.9 % 3", -1),
        ("1e3 + 2.5E-1 + .5", 1000.75),
        ("1 < 2 & 3 > 4 | 2 >= 2", 1),
        ("2 ^ 3", 0),
        ("1 if 0 else 2 if 0 else 3", 3),
        ("1 / 0 if 0 else 4", 4),
        ("MIN(1, 2) + max(3, 4 if 1 else 9) + d_ratio(5, 0)", 5),
        ("has_event(tx\\-start) + 2 * has_event(nonesuch)", 1),
        ("source_count(uncore_imc@cas_count_read@)", 2),
        ("nonesuch if #SMT_on else #num_cpus_online", 8),
        ("strcmp_cpuid_str(GenuineIntel\\-6\\-55)", 1),
    ],
)
def test_a_formula_of_constants_needs_no_events(formula, value, skylake):
    metric = pmutrace.metric(formula, skylake, "GenuineIntel-6-55-4")
    assert (metric.events, metric.evaluate([])) == ([], value)


def test_arithmetic_agrees_with_python_and_survives_being_stored():
    chance, counts = random.Random(18), {"a": 3.0, "b": 7.0}

    def made(depth):
        if not depth:
            return chance.choice(["a", "b", "2", "0.5", "-a"])
        forms = ["{} + {}", "{} - {}", "{} * {}", "({} - {})", "max({}, {})", "({} if a < b else {})"]
        return chance.choice(forms).format(made(depth - 1), made(chance.randrange(depth)))

    for text in (made(5) for _ in range(200)):
        formula = language.parse(text)
        assert (
            formula.evaluate(counts) == language.parse(formula.text()).evaluate(counts) == eval(text, counts)
        )


def test_names_are_typed_as_in_specs_and_one_counter_is_one_input(skylake):
    metric = pmutrace.metric("(page-faults-faults+cs)/cpu/event=0x3c,umask=1/u", skylake)
    assert [event.name for event in metric.events] == ["page-faults", "cs", "cpu/event=0x3c,umask=1/u"]
    assert metric.evaluate([9, 6, 3]) == 2
    assert metric.evaluate([None, 6, 3]) is metric.evaluate([9, 6, 0]) is None


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("cycles +", "but found the end"),
        ("__import__('os')", "unknown function"),
        ("page-falts / 2", "did you mean 'page-faults'"),
        ("#smt", "did you mean 'smt_on'"),
        ("tma_retirng", "did you mean 'tma_retiring'"),
        ("TopdownL1", "is a group of metrics"),
        ("cycles / #num_cores", "the constant #num_cores is not known"),
        pytest.param("(" * 5000, "nested more than 100 deep", id="deep"),
        pytest.param("1+" * 40_000, "the limit is 65,536", id="long"),
    ],
)
def test_a_bad_formula_is_refused_with_the_cause(formula, cause, rapids):
    with pytest.raises(pmutrace.Error, match=cause):
        pmutrace.metric(formula, rapids, RAPIDS)


def test_every_vendor_formula_parses():
    class Anything(language.Names):
        def constant(self, name):
            return self.value(name)

        def answer(self, question, name):
            return self.value(name)

    tables = Path(vendor.__file__).with_name("tables").glob("*.metrics.tsv.gz")
    lines = [line for path in tables for line in gzip.decompress(path.read_bytes()).decode().splitlines()[1:]]
    formulas = {vendor.Definition(*line.split("\t")).formula for line in lines}
    assert len(formulas) > 1000
    assert [text for text in formulas if not language.parse(text, Anything()).inputs] == []


@pytest.mark.parametrize(
    "cpuid", ["GenuineIntel-6-C5", "GenuineIntel-6-DD", "AuthenticAMD-26-50", "0x00000000410fd830"]
)
def test_newer_cpus_have_events_and_metrics(cpuid):
    assert vendor.load(cpuid).rows() and vendor.metrics(cpuid)


def test_the_topdown_metrics_share_a_group_that_slots_leads(rapids):
    found, events = Resolver(Machine(rapids, RAPIDS)), []
    plan = Schedule(found.many([found.topdown()]), events)
    assert len(plan.metrics) >= 4
    assert events[0].config == 0x400 and {event.leader for event in events} == {0}
    assert len({event.config for event in events}) == len(events)


def test_each_kind_of_core_has_its_own_metric(machines):
    metrics = Resolver(Machine(machines["intel-hybrid"], ALDER_LAKE)).many(["TMA_Retiring"])
    pmus = {metric.name: {event.pmu for event in metric.events} for metric in metrics}
    assert pmus == {"cpu_core/tma_retiring/": {"cpu_core"}, "cpu_atom/tma_retiring/": {"cpu_atom"}}


@pytest.mark.parametrize(
    "spec",
    ["topdown-retiring", "topdown-retiring,cs,slots", "{topdown-retiring,cycles}", "cs,topdown-retiring:u"],
)
def test_a_topdown_event_is_counted_behind_slots(spec, rapids, monkeypatch):
    monkeypatch.setattr(resolver, "Machine", lambda *_: Machine(rapids))
    events = resolver.for_counting(resolver.resolve(spec))
    [retiring] = [event for event in events if event.config == 0x8000]
    [slots] = [event for event in events if event.config == 0x400]
    assert events[retiring.leader] is events[slots.leader] is slots
    assert slots.exclude_kernel == retiring.exclude_kernel


def test_a_topdown_context_gets_its_leader(rapids, monkeypatch):
    from pmutrace.counting import contexts
    from pmutrace.session import block

    monkeypatch.setattr(resolver, "Machine", lambda *_: Machine(rapids))
    monkeypatch.setattr(contexts, "_resolved", {})
    chosen = block._channel(["perf:thread:topdown-retiring"]).contexts
    [group] = contexts._groups(contexts._parts([contexts.events_of(context) for context in chosen]))
    assert [(part.event.config, part.slot) for part in group] == [(0x400, 1), (0x8000, 0)]


@pytest.mark.parametrize(
    ("intels", "perfs"),
    [
        ("TOPDOWN.SLOTS:perf_metrics", "slots"),
        ("PERF_METRICS.RETIRING", "topdown-retiring"),
        ("UOPS_RETIRED.SLOTS:c1:e1", "UOPS_RETIRED.SLOTS/cmask=1,edge=1/"),
        ("INST_RETIRED.ANY_P:SUP", "INST_RETIRED.ANY_P:k"),
    ],
)
def test_intels_spelling_is_refused_with_perfs_spelling_as_a_hint(intels, perfs, rapids):
    with pytest.raises(pmutrace.Error, match=f"perf's spelling is '{perfs}'"):
        pmutrace.resolve(intels, rapids, RAPIDS)
    assert pmutrace.resolve(perfs, rapids, RAPIDS)


def test_intels_own_files_extend_the_umask_and_a_users_file_adds_metrics(altered, tmp_path, monkeypatch):
    files = {"type": "30", "cpumask": "0", "format/event": "config:0-7", "format/umask": "config:8-15,32-57"}
    root = altered("intel-sapphirerapids", {f"uncore_cha_0/{name}": text for name, text in files.items()})
    name = "UNC_CHA_TOR_INSERTS.IA_MISS_DRD"
    event = {"EventName": name, "Unit": "CHA", "EventCode": "0x35", "UMask": "0x01", "UMaskExt": "0x00C817FE"}
    own = {"MetricName": "mine", "MetricExpr": f"{name} / 4", "ScaleUnit": "100%"}
    [expected] = pmutrace.resolve(name, root, RAPIDS)
    (tmp_path / "own.json").write_text(json.dumps({"Events": [event, own]}))
    monkeypatch.setenv(vendor.TABLES_VARIABLE, str(tmp_path))
    metric = pmutrace.metric("mine", root)
    assert [event.config for event in metric.events] == [expected.config] == [0xC817FE00000135]
    assert (metric.evaluate([1]), metric.unit) == (25, "%")


def test_an_event_that_only_the_larger_cores_have_gives_their_count_marked_as_estimated(machines):
    events = {e.pmu: e for e in pmutrace.resolve("L1-dcache-load-misses", machines["intel-hybrid"])}
    lacking = readings.Sample(events["cpu_atom"], problem=("unsupported", "no such event"))
    reading = readings.combine("misses", [lacking, readings.Sample(events["cpu_core"], 70, 9, 9)], "cpus")
    assert (reading.value, reading.status) == (70, "estimated") and "cpu_atom" in reading.note


def test_stat_gives_a_formula_or_the_reason_for_none():
    formulas = "2 * faults,page-faults / (faults - page-faults),migrations:u + faults"
    lines = support.pmutrace("stat", "-j", "-M", formulas, "--", "true").stderr.splitlines()
    *counts, doubled, by_zero, absent = map(json.loads, lines)
    [faults] = [row["value"] for row in counts if "faults" in row["event"]]
    assert (doubled["value"], doubled["status"]) == (2 * faults, "counted")
    assert by_zero["value"] is None and "divides by zero" in by_zero["note"]
    assert absent["value"] is None and "migrations:u was not counted" in absent["note"]


def test_list_and_explain_show_metrics(rapids):
    def output(*arguments):
        return json.loads(support.pmutrace(*arguments, "--json").stdout)

    assert "cpus_utilized" in [metric["name"] for metric in output("list", "metric")["metrics"]]
    assert "Generic" in [group["name"] for group in output("list", "metricgroup")["metricgroups"]]
    explained = output("explain", "tma_retiring", "--sysfs", rapids, "--cpuid", RAPIDS)
    assert (explained["unit"], explained["events"][0]["config"]) == ("%", 0x400)


def test_a_formula_takes_events_as_list_shows_them(skylake):
    metric = pmutrace.metric("python/peak-bytes/ / max(python/bytecodes/, 1) + (cpu/tx-start/) - 1", skylake)
    assert [event.name for event in metric.events] == [
        "python/peak-bytes/",
        "python/bytecodes/",
        "cpu/tx-start/",
    ]
    assert metric.evaluate([12, 4, 5]) == 7
    assert language.split("msr/tsc/,a/b/c,cs/msr/tsc/") == ["msr/tsc/", "a/b/c", "cs/msr/tsc/"]
    assert language.parse("a/b/ -c + a/b/(c)").evaluate({"a": 8, "b": 2, "c": 4}) == 0


@pytest.mark.parametrize(
    ("formula", "hint"), [("rate = faults / cs", "no name"), ("faults/10**6", "no powers")]
)
def test_a_sign_from_another_language_gets_a_hint(formula, hint):
    with pytest.raises(pmutrace.Error, match=hint):
        pmutrace.metric(formula)


def test_stat_sends_a_metric_to_its_own_option():
    assert "use -M" in support.pmutrace("stat", "-e", "cs,CPUs_utilized", "true", check=1).stderr
