"""Lockdown lasts until the next boot, so this file comes last."""

from pathlib import Path

import pytest
from kernel.driving import channel, events, record

import pmutrace as library

MODE = Path("/sys/kernel/security/lockdown")


def test_integrity_allows_tracing(tmp_path):
    MODE.write_text("integrity")
    record(tmp_path, ["sync"], channel("syscall_entry_sync"))
    assert len(events(tmp_path, "syscall_entry_sync")) == 1


def test_confidentiality_is_named_as_the_cause(tmp_path):
    MODE.write_text("confidentiality")
    with pytest.raises(library.Error, match=r"the kernel is in lockdown \(confidentiality\)"):
        record(tmp_path, ["sync"], channel("syscall_entry_sync"))
    with library.count("task-clock") as counts:
        sum(range(10_000))
    assert counts["task-clock"].value > 0
