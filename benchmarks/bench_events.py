"""How long `explain` takes from start to exit."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from harness import Row, start_up_row

MACHINE = Path(__file__).parents[1] / "tests/events/corpus/machines/intel-skylake.json"
# Cascade Lake has one of the largest tables.
CPUID = "GenuineIntel-6-55-7"


def rows(scratch: Path) -> Iterator[Row]:
    yield start_up_row("`explain cycles`", ["explain", "cycles"], target=5)
    sysfs = scratch / "sys"
    for name, content in json.loads(MACHINE.read_text()).items():
        (sysfs / name).parent.mkdir(parents=True, exist_ok=True)
        (sysfs / name).write_text(content)
    arguments = ["explain", "mem_load_retired.l3_miss", "--sysfs", str(sysfs), "--cpuid", CPUID]
    yield start_up_row("`explain` of a vendor name", arguments, target=5)
