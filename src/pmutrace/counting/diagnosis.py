"""Why the kernel refused an event, a mapping or a BPF call, with the remedy."""

from __future__ import annotations

import errno
import os
import resource

from pmutrace.counting import host, kinds
from pmutrace.counting.kinds import DENIED, UNSUPPORTED
from pmutrace.events.event import BREAKPOINT, TRACEPOINT, Event
from pmutrace.system import syscalls
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Diagnosis(NamedTuple):
    status: str  # "denied" or "unsupported"
    text: str  # The cause, then the remedy. It does not name the event.


_FORBIDDEN = (errno.EACCES, errno.EPERM)
_NO_SUCH_FLAG = _NO_SUCH_COMMAND = 1 << 30
_SEE_LIST = "'pmutrace list' shows what opens here"
_UNSUPPORTED = {
    errno.ENOENT: f"this machine's PMUs do not have this event; {_SEE_LIST}",
    errno.ENODEV: f"this CPU lacks a feature that the event needs; {_SEE_LIST}",
    errno.ENXIO: f"this machine's PMUs do not have this event; {_SEE_LIST}",
    errno.EOPNOTSUPP: "the PMU cannot do what the event asks; drop its modifiers, or do not sample it",
    errno.EINVAL: "the kernel rejects the event's terms or modifiers; check them with 'pmutrace explain'",
    errno.E2BIG: "the kernel is too old for one of the event's terms, or its group is too large; simplify it",
    errno.ENOSPC: "the CPU has no free breakpoint register; watch fewer addresses, or detach the debugger",
    errno.EBUSY: "another program has the PMU to itself; stop that profiler, or try again later",
    errno.EOVERFLOW: "the call stack asked for is deeper than kernel.perf_event_max_stack; ask for less",
    errno.ENOMEM: "the kernel is out of memory for events; open fewer of them",
    errno.ENOSYS: "this kernel has no perf events; use one with CONFIG_PERF_EVENTS, outside any sandbox",
}


def diagnose(error: OSError, event: Event | None, pid: int = 0, cpu: int = -1) -> Diagnosis:
    """Explain a failed perf_event_open of `event`, on the `pid` and `cpu` that the call was given."""
    code = error.errno or 0
    if code in (errno.EMFILE, errno.ENFILE):
        return Diagnosis(DENIED, _out_of_descriptors(code))
    if code == errno.ESRCH:
        return Diagnosis(UNSUPPORTED, f"there is no process or thread {pid}; it may have ended")
    if code in (*_FORBIDDEN, errno.ENOSYS) and _is_filtered(_bad_perf_call):
        return Diagnosis(DENIED, _seccomp("perf_event_open", "--cap-add PERFMON"))
    if cpu >= 0 and cpu not in host.online_cpus():
        return Diagnosis(UNSUPPORTED, offline(cpu))
    if event and event.type in kinds.CORE_TYPES and code != errno.ENOSYS and not host.core_pmus():
        return Diagnosis(UNSUPPORTED, no_pmu())
    if code in _FORBIDDEN:
        return Diagnosis(DENIED, _forbidden(event, pid))
    if code == errno.EINVAL and event and (cause := _invalid(event, pid)):
        return Diagnosis(UNSUPPORTED, cause)
    return Diagnosis(UNSUPPORTED, _UNSUPPORTED.get(code) or f"perf_event_open failed: {os.strerror(code)}")


def diagnose_mmap(error: OSError) -> str:
    """Explain a failed mapping of an event's ring."""
    if error.errno not in (errno.EPERM, errno.ENOMEM, errno.EAGAIN):
        return f"the event's ring cannot be mapped: {error.strerror}"
    allowance = host.sysctl("perf_event_mlock_kb")
    return (
        f"the locked-memory limit is used up (kernel.perf_event_mlock_kb is {allowance} "
        f"per CPU, then 'ulimit -l' is {_locked_limit()}); raise either, or use smaller buffers"
    )


def diagnose_bpf(error: OSError) -> str:
    """Explain a failed bpf() call."""
    code = error.errno or 0
    if code in (errno.EMFILE, errno.ENFILE):
        return _out_of_descriptors(code)
    if code in _FORBIDDEN and not (host.capable(host.CAP_BPF) and host.capable(host.CAP_PERFMON)):
        return f"tracing the kernel needs root, or CAP_BPF and CAP_PERFMON; {_how_to_gain('BPF', 'PERFMON')}"
    if code in (*_FORBIDDEN, errno.ENOSYS) and _is_filtered(_bad_bpf_call):
        return _seccomp("bpf", "--cap-add BPF --cap-add PERFMON")
    if code == errno.ENOSYS:
        return "this kernel has no BPF; use one built with CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS"
    if code in (*_FORBIDDEN, errno.EINVAL) and host.lockdown() == "confidentiality":
        return LOCKED_DOWN
    if code == errno.EPERM:
        return (
            f"a security module forbids BPF, or the locked-memory limit ({_locked_limit()}) is too low; "
            "see the audit log, or raise 'ulimit -l'"
        )
    if code == errno.ENOMEM:
        return "there is not enough memory for the BPF buffers; use smaller ones, or raise the cgroup's limit"
    return f"the kernel refused the BPF call ({os.strerror(code)}); it needs Linux 5.10 or later, with BTF"


def no_pmu() -> str:
    if host.is_virtual():
        return (
            "there is no hardware PMU in this virtual machine; turn on the hypervisor's virtual PMU, "
            "or use software events such as task-clock and page-faults"
        )
    return (
        "there is no hardware PMU that this kernel can drive; look for 'perf' or 'PMU' in dmesg, "
        "or use software events such as task-clock and page-faults"
    )


def offline(cpu: int) -> str:
    online = host.text_of(f"{host.SYS}/devices/system/cpu/online")
    return f"CPU {cpu} is offline or does not exist; the online CPUs are {online}"


LOCKED_DOWN = (
    "the kernel is in lockdown (confidentiality); boot with lockdown=integrity, or without Secure Boot"
)


def _bad_perf_call() -> int:
    return syscalls.perf_event_open(bytes(128), 0, -1, -1, _NO_SUCH_FLAG)


def _bad_bpf_call() -> int:
    return syscalls.bpf(_NO_SUCH_COMMAND, bytearray(8))


def _is_filtered(bad_call: Callable[[], int]) -> bool:
    """Whether seccomp blocks the call.

    The kernel answers an invalid call with EINVAL, so any other error came from the filter.
    """
    if host.has_seccomp_filter():
        try:
            bad_call()
        except OSError as error:
            return error.errno != errno.EINVAL
    return False


def _seccomp(call: str, options: str) -> str:
    return (
        f"a seccomp filter blocks {call}, as container runtimes do by default; "
        f"start the container with {options}, or with a seccomp profile that allows the call"
    )


def _how_to_gain(*capabilities: str) -> str:
    """The remedy for a process that lacks these capabilities."""
    if host.in_user_namespace():
        return "capabilities in a user namespace do not count, so run as the host's root"
    if os.geteuid() == 0:
        options = " ".join(f"--cap-add {name}" for name in capabilities)
        return f"this root lacks the capability, so start its container with {options}"
    return "run with sudo"


def _paranoid(level: int, what: str, needed: int) -> str:
    return (
        f"kernel.perf_event_paranoid is {level}, so {what} needs CAP_PERFMON; "
        f"{_how_to_gain('PERFMON')}, or set 'sysctl kernel.perf_event_paranoid={needed}'"
    )


def _forbidden(event: Event | None, pid: int) -> str:
    level = host.sysctl("perf_event_paranoid")
    if level is not None and level > 2 and not host.capable(host.CAP_SYS_ADMIN):
        needed = 0 if pid == -1 else 1 if event and kinds.is_kernel_only(event) else 2
        return (
            f"kernel.perf_event_paranoid is {level}, which forbids all counting without CAP_SYS_ADMIN; "
            f"{_how_to_gain('SYS_ADMIN')}, or set 'sysctl kernel.perf_event_paranoid={needed}'"
        )
    if event and event.pmu in ("kprobe", "uprobe") and not host.capable(host.CAP_SYS_ADMIN):
        return f"{event.pmu}s need CAP_SYS_ADMIN; {_how_to_gain('SYS_ADMIN')}"
    if not host.capable(host.CAP_PERFMON):
        owners = set(host.status("Uid", pid).split()) if pid > 0 else set()
        if owners - {str(os.getuid())}:
            return f"process {pid} belongs to another user; run as that user, or with sudo"
        level = 2 if level is None else level
        if pid == -1 and level > 0:
            return _paranoid(level, "counting a whole CPU", 0)
        if level > 1 and not (event and event.exclude_kernel and not kinds.is_kernel_only(event)):
            return _paranoid(level, "counting in kernel mode", 1)
        if level > -1 and event and event.type == TRACEPOINT:
            return _paranoid(level, "reading a tracepoint", -1)
        if pid > 0:
            return f"process {pid} may not be inspected (it is setuid or not dumpable); run with sudo"
    if host.lockdown() == "confidentiality":
        return LOCKED_DOWN
    return "a security module (SELinux, AppArmor) or the PMU's driver forbids this event; see the audit log"


def _invalid(event: Event, pid: int) -> str:
    if pid != -1 and event.uncore:
        return f"the PMU {event.pmu!r} counts for the whole machine, not a thread; use 'stat -a' or perf:cpu"
    highest = host.sysctl("perf_event_max_sample_rate")
    if highest is not None and event.sample_freq > highest:
        return f"the frequency is above kernel.perf_event_max_sample_rate, which is {highest}; ask for less"
    excludes = event.exclude_kernel or event.exclude_user or event.exclude_hv
    if excludes and (event.pmu == "msr" or event.uncore):
        return f"the PMU {event.pmu!r} cannot tell user mode from kernel mode; drop the modifiers"
    if event.type == BREAKPOINT:
        return (
            "the CPU cannot watch that; align the address to the length, and on x86 use 'rw' in place of 'r'"
        )
    return ""


def _out_of_descriptors(code: int) -> str:
    if code == errno.ENFILE:
        return "the machine is out of file descriptors; raise the sysctl fs.file-max"
    return (
        f"the limit of {resource.getrlimit(resource.RLIMIT_NOFILE)[0]} open file descriptors is reached, "
        "and each event needs one per thread or CPU; raise 'ulimit -n', or count fewer events"
    )


def _locked_limit() -> str:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return "unlimited" if limit == resource.RLIM_INFINITY else f"{limit // 1024} KiB"
