"""Made-up machines: a sysfs folder, and a kernel that answers through the system call seam."""

import functools
import os
import struct
from types import SimpleNamespace

import pytest

import pmutrace
from pmutrace.cli import stat_events
from pmutrace.counting import block, contexts, host
from pmutrace.events.attr import pack
from pmutrace.events.event import Event
from pmutrace.system import syscalls

CORE = {"format/event": "config:0-7", "format/umask": "config:8-15", "format/frontend": "config1:0-23"}
UNCORE = {"format/event": "config:0-7", "events/clockticks": "event=0xff", "cpumask": "0,2"}
MACHINES = {
    "virtual": {},
    "server": {
        "cpu": CORE | {"type": "4"},
        "uncore_imc_0": UNCORE | {"type": "20"},
        "uncore_imc_1": UNCORE | {"type": "21"},
        "power": {
            "type": "30",
            "cpumask": "0",
            "format/event": "config:0-7",
            "events/energy-pkg": "event=2",
            "events/energy-pkg.scale": "0.25",
            "events/energy-pkg.unit": "Joules",
        },
    },
    "hybrid": {
        "cpu_core": CORE | {"type": "4", "cpus": "0-1"},
        "cpu_atom": CORE | {"type": "10", "cpus": "2-3"},
    },
}


class Kernel:
    """Opens a real dummy event for each one asked for, and reads back what `answer` says."""

    def __init__(self):
        self.real_open = syscalls.perf_event_open
        self.opened, self.groups = [], {}
        self.answer = lambda event: (1000, 100, 100)  # The value, and the times enabled and running.
        self.refuse = lambda event: 0

    def perf_event_open(self, attr, pid, cpu, group_fd=-1, flags=0):
        type_, _, config = struct.unpack_from("IIQ", attr)
        (bits,), (config1,) = struct.unpack_from("Q", attr, 40), struct.unpack_from("Q", attr, 56)
        event = SimpleNamespace(type=type_, config=config, config1=config1, pid=pid, cpu=cpu, leader=group_fd)
        event.pinned = bool(bits & 4)
        if code := self.refuse(event):
            raise OSError(code, os.strerror(code))
        fd = self.real_open(pack(Event(type=1, config=2), exclude_kernel=1, read_format=11), 0, -1)
        self.opened.append(event)
        self.groups[fd] = [event]
        if group_fd >= 0:
            self.groups[group_fd].append(event)
        return fd

    def read(self, fd, size):
        answers = [self.answer(event) for event in self.groups[fd]]
        if answers[0] is None:
            return b""
        words = [len(answers), *answers[0][1:], *(answer[0] for answer in answers)]
        return struct.pack(f"{len(words)}Q", *words)[:size]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def become(name):
        files = {"devices/system/cpu/online": "0-3", "bus/event_source/devices/software/type": "1"}
        for pmu, entries in MACHINES[name].items():
            files |= {f"bus/event_source/devices/{pmu}/{path}": text for path, text in entries.items()}
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text + "\n")
        monkeypatch.setattr(host, "SYS", str(tmp_path))
        monkeypatch.setattr(contexts, "_resolved", {})
        for module in (stat_events, contexts, block):
            monkeypatch.setattr(module, "resolve", functools.partial(pmutrace.resolve, sysfs=tmp_path))
        kernel = Kernel()
        monkeypatch.setattr(syscalls, "perf_event_open", kernel.perf_event_open)
        monkeypatch.setattr(syscalls, "read", kernel.read)
        return kernel

    before = set(os.listdir("/proc/self/fd"))
    yield become
    assert set(os.listdir("/proc/self/fd")) <= before
