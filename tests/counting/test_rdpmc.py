"""The x86-64 direct read, against pages laid out as the kernel lays them out."""

import platform
from pathlib import Path

import pytest

from support import run

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="not x86-64"),
    pytest.mark.needs("cc"),
]

HERE = Path(__file__).parent
FIXED, METRICS = 1 << 30, 1 << 29
# A counting event starts this far below zero, so its register looks negative.
PERIOD = 2**47 - 1


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    program = tmp_path_factory.mktemp("rdpmc") / "rdpmc"
    run("cc", "-O2", "-I", HERE.parents[1] / "native/core", "-o", program, HERE / "rdpmc.c")

    def read(*, allowed=1, index=1, width=48, offset=PERIOD, raw=2**48 - PERIOD + 5000, changes=0):
        count, register, traps = run(program, allowed, index, width, offset, raw, changes).stdout.split()
        return None if count == "refused" else int(count), int(register), int(traps)

    if not read()[2]:
        pytest.skip("rdpmc does not trap here")
    return read


@pytest.mark.parametrize("register", [0, 5, FIXED | 1])
def test_the_register_is_sign_extended_and_added_to_the_offset(read, register):
    assert read(index=register + 1, offset=PERIOD + 7 * 2**32) == (7 * 2**32 + 5000, register, 1)


def test_a_register_that_has_passed_zero_goes_on_counting(read):
    assert read(width=40, offset=2**31 - 1, raw=9)[0] == 2**31 + 8


def test_a_page_that_changes_in_mid_read_is_read_again(read):
    assert read(changes=2) == (5000, 2, 3)


@pytest.mark.parametrize(
    "page", [{"allowed": 0}, {"index": 0}, {"width": 0}, {"index": METRICS + 1}], ids=str
)
def test_the_instruction_is_not_run_unless_the_page_allows_it(read, page):
    assert read(**page) == (None, 0, 0)
