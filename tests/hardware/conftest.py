"""The PMU under test: the guest's, or the host's where it has one."""

import ctypes
import os
import platform
import shutil
import struct
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from pmutrace.system import syscalls

from support import run

HERE = Path(__file__).parent
DEVICES = Path("/sys/bus/event_source/devices")
IN_GUEST = "PMUTRACE_GUEST" in os.environ


class Pmu(NamedTuple):
    name: str
    cpu: int
    instructions: int  # Raw event numbers, from the architecture's manual.
    cycles: int
    emulated: bool

    def about(self, instructions):
        """What a counter may read for some known instructions, with interrupts and our own few on top."""
        return pytest.approx(instructions, rel=0.01 if self.emulated else 0.05)

    def fits(self, cycles, instructions):
        """Whether the known loop can take that many cycles. Real CPUs vary; the guest's takes two each."""
        if self.emulated:
            return cycles == self.about(2 * instructions)
        return instructions / 16 < cycles < instructions * 16


def counts_instructions():
    """Ask the kernel directly, so that a fault in the product cannot turn these tests into skips."""
    hardware, instructions, exclude_kernel_and_hv = 0, 1, 0b1100000
    attr = struct.pack("IIQ24xQ16x", hardware, 64, instructions, exclude_kernel_and_hv)
    try:
        fd = syscalls.perf_event_open(attr, 0, -1)
    except OSError:
        return False
    with open(fd, "rb", buffering=0) as counter:
        return any(counter.read(8))


def core_pmu():
    if platform.machine() == "aarch64":
        folder, events = min(DEVICES.glob("armv[89]*"), default=None), (0x08, 0x11)
    else:
        folder = next((DEVICES / name for name in ("cpu", "cpu_core") if (DEVICES / name).exists()), None)
        events = 0xC0, 0x3C if "GenuineIntel" in Path("/proc/cpuinfo").read_text() else 0x76
    if folder is None:
        return None
    cpus = os.sched_getaffinity(0)
    if (folder / "cpus").exists():
        spans = [span.split("-") for span in (folder / "cpus").read_text().split(",")]
        cpus &= {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
    return Pmu(folder.name, min(cpus), *events, IN_GUEST) if cpus else None


@pytest.fixture(autouse=True)
def pmu():
    """The core PMU, with the test and its children held to one of its CPUs."""
    found, allowed = core_pmu(), os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {found.cpu} if found else allowed)
        if not (found and counts_instructions()):
            pytest.skip("no hardware PMU to use here: 'make test-hardware' runs this test in a guest")
        yield found
    finally:
        os.sched_setaffinity(0, allowed)


class Loop(NamedTuple):
    """The forms of loop.c."""

    program: Path
    library: Path

    @property
    def function(self):
        function = ctypes.PyDLL(str(self.library)).loop
        function.argtypes, function.restype = [ctypes.c_uint64], None
        return function

    @property
    def source(self):
        """One line of Python that defines `loop` in another process."""
        return f"import ctypes; loop = ctypes.PyDLL({str(self.library)!r}).loop"


@pytest.fixture
def loop(pmu, tmp_path_factory):
    folder = HERE if IN_GUEST else tmp_path_factory.getbasetemp()
    if not (folder / "loop.so").exists():
        run("cc", "-O2", HERE / "loop.c", "-o", folder / "loop")
        run("cc", "-O2", "-shared", "-fPIC", HERE / "loop.c", "-o", folder / "loop.so")
    return Loop(folder / "loop", folder / "loop.so")


@pytest.fixture
def trace(monkeypatch):
    """Where any user can record a trace. The guest has none of the fixtures from the folder above."""
    folder = tempfile.mkdtemp(prefix="pmutrace-hardware-")
    os.chmod(folder, 0o1777)
    monkeypatch.setenv("PMUTRACE_HOME", folder)
    yield Path(folder, "trace")
    shutil.rmtree(folder)
