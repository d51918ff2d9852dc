"""A counter's identity follows its encoding and modes, and nothing else."""

import pytest

import pmutrace
from pmutrace.events import identity

SKYLAKE = "GenuineIntel-6-55-4"
SAME = [
    ["page-faults", "faults", "page-faults/name=x/", "page-faults:uk", "1:2", "software/config=2/"],
    ["page-faults:u", "faults/name=x/u", "faults:uD"],
    ["page-faults:k"],
    ["task-clock", "task-clock:u", "task-clock/name=x/"],
    ["cycles", "cpu-cycles:pp", "cycles/period=1000/"],
    ["cycles:G"],
    ["L1-dcache-load-misses", "l1d-read-miss"],
    ["r20d1", "cpu/event=0xd1,umask=0x20/", "MEM_LOAD_RETIRED.L3_MISS"],
    ["cpu/event=0xd1,umask=0x20,cmask=1/"],
]


def test_spellings_of_one_counter_share_an_identity_that_no_other_has(skylake):
    found = [{identity.of(pmutrace.resolve(spec, skylake, SKYLAKE)) for spec in specs} for specs in SAME]
    assert [len(identities) for identities in found] == [1] * len(SAME)
    assert len(set.union(*found)) == len(SAME)


@pytest.mark.parametrize("spec", [spec for specs in SAME[1:7] for spec in specs])
def test_a_generic_spec_alone_tells_the_same_identity(spec, skylake):
    assert identity.of_text(spec) == identity.of(pmutrace.resolve(spec, skylake))


def test_a_counter_that_was_denied_kernel_mode_is_the_user_mode_counter():
    assert identity.of(pmutrace.resolve("faults"), user_only=True) == "page-faults:u"


def test_one_kind_of_core_is_not_the_whole_hybrid_cpu(machines):
    specs = ("cycles", "cpu_core/cycles/", "cpu_atom/cycles/")
    assert tuple(identity.of(pmutrace.resolve(spec, machines["intel-hybrid"])) for spec in specs) == specs
