"""The facts about this machine and this process that decide what perf and BPF allow."""

from __future__ import annotations

from pmutrace.system import sysfs

PROC, SYS = "/proc", "/sys"
CAP_IPC_LOCK, CAP_SYS_ADMIN, CAP_PERFMON, CAP_BPF = 14, 21, 38, 39


def text_of(path: str, size: int = -1) -> str:
    """A small file's text, or "" if it cannot be read. `size` limits the bytes that are read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(size).decode(errors="replace").strip()
    except OSError:
        return ""


def sysctl(name: str) -> int | None:
    text = text_of(f"{PROC}/sys/kernel/{name}")
    return int(text) if text.removeprefix("-").isdigit() else None


def status(key: str, pid: int | str = "thread-self") -> str:
    return text_of(f"{PROC}/{pid}/status").partition(f"\n{key}:")[2].partition("\n")[0].strip()


def in_user_namespace() -> bool:
    return text_of(f"{PROC}/self/uid_map").split() not in ([], ["0", "0", "4294967295"])


def holds(capability: int) -> bool:
    """Whether this thread has the capability in the initial user namespace, where perf and BPF check it."""
    return bool(int(status("CapEff") or "0", 16) & 1 << capability) and not in_user_namespace()


def capable(capability: int) -> bool:
    """Like `holds`, but CAP_SYS_ADMIN also counts, since it includes CAP_PERFMON and CAP_BPF."""
    return holds(capability) or holds(CAP_SYS_ADMIN)


def has_seccomp_filter() -> bool:
    return status("Seccomp") == "2"


def lockdown() -> str:
    """The lockdown mode, or "" if there is none."""
    mode = text_of(f"{SYS}/kernel/security/lockdown").partition("[")[2].partition("]")[0]
    return "" if mode == "none" else mode


def core_pmus() -> list[str]:
    """The CPU's own PMUs: one for each kind of core."""
    try:
        return [name for name, pmu in sysfs.pmus(SYS).items() if pmu.is_core]
    except sysfs.Damaged:
        return []  # Out of descriptors, which the next open will report.


def online_cpus() -> tuple[int, ...]:
    return sysfs.online_cpus(SYS)


def is_virtual() -> bool:
    # The first CPU's flags are enough. Reading the whole file makes the kernel describe every CPU.
    if " hypervisor" in text_of(f"{PROC}/cpuinfo", 2048) or text_of(f"{SYS}/hypervisor/type"):
        return True
    board = text_of(f"{SYS}/class/dmi/id/product_name") + text_of(
        f"{SYS}/firmware/devicetree/base/compatible"
    )
    return "virt" in board.lower()
