import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmutrace
from pmutrace.events import canonical, catalog
from pmutrace.events.attr import SIZE, pack
from pmutrace.events.machine import Machine
from pmutrace.events.resolver import resolve_on

FILES = sorted(Path(__file__).parent.glob("corpus/cases/*.jsonl"))
CASES = {path.stem: [json.loads(line) for line in path.read_text().splitlines()] for path in FILES}
ALL = [case for cases in CASES.values() for case in cases]
MACHINES = sorted({case["machine"] for case in ALL})


def outcome(spec, root, cpuid=None):
    try:
        events = pmutrace.resolve(spec, sysfs=root, cpuid=cpuid)
    except pmutrace.Error as error:
        assert "^" in str(error), spec
        return None
    return [{**{k: v for k, v in e.attr().items() if v}, "leader": e.leader} for e in events]


def assert_round_trip(spec, root, cpuid=None):
    machine = Machine(root, cpuid)
    for event in resolve_on(machine, spec):
        name = canonical.name_of(event, machine)
        (again,) = resolve_on(machine, name)
        assert again.attr() == event.attr(), (spec, name)
        assert canonical.name_of(again, machine) == name
        assert len(pack(event)) == SIZE


def test_the_corpus_is_whole():
    assert len(ALL) == 737


@pytest.mark.parametrize("topic", CASES)
def test_agrees_with_recorded_perf(topic, machines):
    for case in CASES[topic]:
        assert outcome(case["spec"], machines[case["machine"]], case.get("cpuid")) == case.get("events"), case


@pytest.mark.parametrize("topic", CASES)
def test_canonical_names_resolve_to_the_same_attr(topic, machines):
    for case in CASES[topic]:
        if case["ok"]:
            assert_round_trip(case["spec"], machines[case["machine"]], case.get("cpuid"))


def test_an_events_own_name_resolves_to_it(machines):
    for case in ALL:
        if case["ok"] and case["machine"] != "intel-hybrid":
            where = machines[case["machine"]], case.get("cpuid")
            for event in pmutrace.resolve(case["spec"], *where):
                if not event.named:
                    assert [again.attr() for again in pmutrace.resolve(event.name, *where)] == [event.attr()]


@pytest.mark.parametrize("name", MACHINES)
def test_every_listed_name_resolves(name, machines):
    cpuid = {"amd-zen3": "AuthenticAMD-25-1-1", "intel-hybrid": "GenuineIntel-6-97-2", "arm64": "0x410fd0c0"}
    machine = Machine(machines[name], cpuid.get(name))
    names = catalog.names(machine)
    assert {"cycles", "page-fault", "LLC-loads"} < set(names)
    assert all(resolve_on(machine, spec) for spec in names)


@st.composite
def mutations(draw):
    """A string of the corpus with a stretch replaced by a stretch of another."""
    case, other = draw(st.sampled_from(ALL)), draw(st.sampled_from(ALL))["spec"]
    start = draw(st.integers(0, len(case["spec"])))
    piece = other[draw(st.integers(0, len(other))) :][: draw(st.integers(0, 20))]
    return case, case["spec"][:start] + piece + case["spec"][start + draw(st.integers(0, 4)) :]


@given(mutations())
def test_a_mutated_spec_is_refused_or_round_trips(machines, mutation):
    case, spec = mutation
    where = machines[case["machine"]], case.get("cpuid")
    if outcome(spec, *where):
        assert_round_trip(spec, *where)


@given(st.text() | st.text("{}/,:=@'*?[]!.- \0r1cpumx"))
def test_any_text_resolves_or_raises_our_error(machines, text):
    assert outcome(text, machines["intel-skylake"]) != []


WORDS = st.integers(0, 2**64 - 1) | st.integers(0, 2**20)


@given(
    st.sampled_from(MACHINES), st.integers(0, 14), WORDS, WORDS, st.sampled_from(["", "u", "khppG", "IDe"])
)
def test_any_attr_has_a_name(machines, machine, kind, config, config1, letters):
    assert_round_trip(f"{kind}:{config}/config1={config1}/{letters}", machines[machine])
