"""Try each feature on the running kernel, for `doctor`."""

from __future__ import annotations

import errno
import mmap
import os
import resource
import struct
import sys
from collections.abc import Callable

from pmutrace._native import counters as native
from pmutrace.counting import diagnosis, host, kinds, opening
from pmutrace.counting.contexts import compile_events
from pmutrace.counting.kinds import DENIED, UNSUPPORTED
from pmutrace.counting.opening import Refusal
from pmutrace.counting.thread import mapped_reads_allowed
from pmutrace.errors import Error
from pmutrace.events.event import SOFTWARE, Event
from pmutrace.events.resolver import resolve
from pmutrace.system import syscalls, sysfs, tracefs
from pmutrace.tuples import NamedTuple

OK = "ok"

_BPF_MAP_CREATE, _BPF_PROG_LOAD = 0, 5
_MAP_TYPE_RINGBUF, _PROG_TYPE_TRACEPOINT = 27, 5
# r0 = 1; exit
_RETURN_ONE = struct.pack("=BBhiBBhi", 0xB7, 0, 0, 1, 0x95, 0, 0, 0)
_LICENSE = b"Dual MIT/GPL\0"
_DESCRIPTORS_PER_CPU = 8


class Finding(NamedTuple):
    name: str
    status: str  # "ok", "denied" or "unsupported"
    detail: str  # What works, or the cause.
    remedy: str = ""


def examine() -> list[Finding]:
    findings = []
    for name, probe in _PROBES.items():
        try:
            findings.append(Finding(name, OK, probe()))
        except Refusal as refusal:
            cause, _, remedy = refusal.cause.partition("; ")
            findings.append(Finding(name, refusal.status, cause, remedy))
        except (Error, OSError) as error:
            findings.append(Finding(name, UNSUPPORTED, str(error)))
    return findings


def _read_on_thread(events: list[Event]) -> tuple[bool, int]:
    """Count briefly, as a context would.

    Returns whether only user mode was counted, and the number of read() calls.
    """
    for event in events:
        # Open it from Python first, which explains a refusal better than the C core does.
        os.close(opening.open_counter(event, 0, -1, disabled=1)[0])
    counters = native.TraceCounters(compile_events([events]), mapped_reads_allowed())
    try:
        counters.resume()
        with mmap.mmap(-1, mmap.PAGESIZE) as page:
            page[0] = 1
        (value,) = counters.read()
        source, _, user_only = counters.status(0)
        system_reads = counters.system_reads
    finally:
        counters.close()
    if value is None:
        status, _, cause = source.partition(": ")
        raise Refusal(events[0].name, DENIED if status == DENIED else UNSUPPORTED, cause)
    if not value:
        cause = "the counter opens but does not count; turn the PMU on in the hypervisor or the firmware"
        raise Refusal(events[0].name, UNSUPPORTED, cause)
    return user_only, system_reads


def _software() -> str:
    user_only, _ = _read_on_thread(resolve("page-faults"))
    return "page-faults counts" + _modes(user_only)


def _hardware() -> str:
    user_only, _ = _read_on_thread(resolve("instructions"))
    return f"instructions counts on {', '.join(host.core_pmus())}" + _modes(user_only)


def _modes(user_only: bool) -> str:
    return ", in user mode only" if user_only else ""


def _kernel_mode() -> str:
    os.close(opening.open_counter(resolve("cpu-migrations")[0], 0, -1)[0])
    return "counts include the kernel's work, context switches and migrations"


def _whole_cpus() -> str:
    os.close(opening.open_counter(resolve("cpu-clock")[0], -1, host.online_cpus()[0], disabled=1)[0])
    return "'stat -a' and perf:cpu: contexts can count"


def _tracepoints() -> str:
    try:
        count = len(tracefs.tracepoints())
        event = resolve("sched:sched_switch")[0]
    except Error as error:
        has_tracefs = "tracefs" in host.text_of(f"{host.PROC}/filesystems")
        raise Refusal("tracepoints", DENIED if has_tracefs else UNSUPPORTED, str(error)) from None
    os.close(opening.open_counter(event, 0, -1, disabled=1)[0])
    return f"{count} tracepoints"


def _bpf() -> str:
    ring = struct.pack("=4I", _MAP_TYPE_RINGBUF, 0, 0, mmap.PAGESIZE)
    code, license_ = syscalls.address_of(_RETURN_ONE), syscalls.address_of(_LICENSE)
    program = struct.pack("=IIQQ", _PROG_TYPE_TRACEPOINT, len(_RETURN_ONE) // 8, code, license_)
    try:
        os.close(syscalls.bpf(_BPF_MAP_CREATE, bytearray(ring)))
        os.close(syscalls.bpf(_BPF_PROG_LOAD, bytearray(program)))
    except OSError as error:
        text = diagnosis.diagnose_bpf(error)
        denied = error.errno in (errno.EPERM, errno.EACCES, errno.EMFILE) or "seccomp" in text
        raise Refusal("bpf", DENIED if denied else UNSUPPORTED, text) from None
    if host.lockdown() == "confidentiality":
        # Programs load, but the helpers that read kernel memory are withheld.
        raise Refusal("bpf", DENIED, diagnosis.LOCKED_DOWN)
    if not os.path.exists(f"{host.SYS}/kernel/btf/vmlinux"):
        raise Refusal("bpf", UNSUPPORTED, "this kernel has no BTF; use one built with CONFIG_DEBUG_INFO_BTF")
    return "a tracing program and a ring buffer load, and the kernel has BTF"


def _uprobes() -> str:
    pmu = sysfs.pmus(host.SYS).get("uprobe")
    if pmu is None:
        raise Refusal(
            "uprobe", UNSUPPORTED, "this kernel has no uprobes; use one built with CONFIG_UPROBE_EVENTS"
        )
    # Probe a file that no process maps, so that the kernel patches no running code.
    with open(syscalls.memfd_create("pmutrace-doctor"), "wb", buffering=0) as file:
        file.write(bytes(mmap.PAGESIZE))
        path = f"/proc/self/fd/{file.fileno()}\0".encode()
        event = Event(type=pmu.type, pmu="uprobe", name="uprobe", config1=syscalls.address_of(path))
        os.close(opening.open_counter(event, 0, -1, disabled=1)[0])
    return "a probe can be placed in a file"


def _require_mapping() -> None:
    if not mapped_reads_allowed():
        raise Refusal("reads", UNSUPPORTED, "PMUTRACE_MAPPED_READS turns mapped reads off; unset it")
    fd, _ = opening.open_counter(Event(type=SOFTWARE, config=kinds.DUMMY, name="dummy"), 0, -1)
    try:
        mmap.mmap(fd, 2 * mmap.PAGESIZE, prot=mmap.PROT_READ).close()
    except OSError as error:
        raise Refusal("reads", DENIED, diagnosis.diagnose_mmap(error)) from None
    finally:
        os.close(fd)


def _direct_reads() -> str:
    _, system_reads = _read_on_thread(resolve("instructions"))
    if not system_reads:
        return "hardware counters are read from their registers"
    _require_mapping()
    pmus = host.core_pmus()
    if len(pmus) > 1:
        raise Refusal("reads", UNSUPPORTED, "direct reads are unsafe on a hybrid CPU, so read() is used")
    if os.uname().machine == "aarch64":
        cause = "programs may not read the registers; set 'sysctl kernel.perf_user_access=1'"
    else:
        cause = f"programs may not use rdpmc; write 1 to /sys/bus/event_source/devices/{pmus[0]}/rdpmc"
    raise Refusal("reads", DENIED, cause)


def _mapped_reads() -> str:
    _require_mapping()
    if _read_on_thread(resolve("page-faults"))[1]:
        raise Refusal("reads", DENIED, diagnosis.diagnose_mmap(OSError(errno.EPERM, "")))
    return "software counters are read with no system call"


def _descriptors() -> str:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 32 + _DESCRIPTORS_PER_CPU * len(host.online_cpus())
    if hard < needed:
        cause = f"the descriptor limit is {hard}, and 'stat -a' needs about {needed}; raise 'ulimit -n'"
        raise Refusal("descriptors", DENIED, cause)
    return f"the limit is {soft}, and can be raised to {hard}"


def machine() -> dict[str, object]:
    """The settings that the findings depend on."""
    system = os.uname()
    capabilities = {
        "CAP_PERFMON": host.CAP_PERFMON,
        "CAP_BPF": host.CAP_BPF,
        "CAP_SYS_ADMIN": host.CAP_SYS_ADMIN,
    }
    return {
        "kernel": system.release,
        "architecture": system.machine,
        "python": sys.version.split()[0],
        "uid": os.geteuid(),
        "perf_event_paranoid": host.sysctl("perf_event_paranoid"),
        "capabilities": [name for name, bit in capabilities.items() if host.capable(bit)],
        "seccomp": host.has_seccomp_filter(),
        "lockdown": host.lockdown() or None,
        "virtual": host.is_virtual(),
    }


_PROBES: dict[str, Callable[[], str]] = {
    "software counters": _software,
    "hardware PMU": _hardware,
    "kernel-mode counts": _kernel_mode,
    "whole CPUs": _whole_cpus,
    "tracepoints": _tracepoints,
    "BPF": _bpf,
    "uprobes": _uprobes,
    "direct reads": _direct_reads,
    "mapped reads": _mapped_reads,
    "descriptors": _descriptors,
}
