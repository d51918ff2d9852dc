"""Find the kernel's tracepoints, without changing the machine's mounts."""

from __future__ import annotations

import os

from pmutrace.errors import Error
from pmutrace.system import syscalls, sysfs

_MOUNT_POINTS = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")
_detached: str | None = None


def root() -> str:
    """The folder of a tracefs that this process can read: a mounted one, or else a mount of its own."""
    global _detached
    # Entering debugfs's "tracing" folder mounts tracefs for the whole machine, so we try that last.
    for folder in (_detached, _MOUNT_POINTS[0]):
        if folder and os.access(f"{folder}/events", os.R_OK | os.X_OK, effective_ids=True):
            return folder
    try:
        _detached = f"/proc/self/fd/{syscalls.detached_mount('tracefs')}"
    except OSError as error:
        if os.access(f"{_MOUNT_POINTS[1]}/events", os.R_OK | os.X_OK, effective_ids=True):
            return _MOUNT_POINTS[1]
        raise Error(f"cannot read the kernel's tracepoints: {_cause(error)}") from None
    return _detached


def _cause(error: OSError) -> str:
    if (sysfs.read("/proc/self/uid_map") or "").split()[2:] not in ([], ["4294967295"]):
        return "tracefs is open to the host's root alone, and capabilities in a user namespace do not count"
    if os.geteuid() != 0:
        return "tracefs is open to root alone here; run this with sudo"
    if isinstance(error, PermissionError):
        return (
            "tracefs is not mounted, and this process may not mount it; "
            f"give the container CAP_SYS_ADMIN, or the host's {_MOUNT_POINTS[0]}"
        )
    return f"tracefs cannot be mounted ({error.strerror}); the kernel needs CONFIG_EVENT_TRACING"


def tracepoints(folder: str | None = None) -> list[tuple[str, str]]:
    """Each tracepoint's subsystem and name, sorted."""
    folder = folder or root()
    try:
        with open(f"{folder}/available_events", encoding="utf-8", errors="replace") as file:
            pairs = [line.partition(":")[::2] for line in file.read().split()]
    except OSError:
        pairs = [
            (subsystem, name)
            for subsystem in sysfs.entries(f"{folder}/events")
            for name in sysfs.entries(f"{folder}/events/{subsystem}")
            if os.path.exists(f"{folder}/events/{subsystem}/{name}/id")
        ]
    return sorted(set(pairs))


def tracepoint_id(subsystem: str, name: str, folder: str | None = None) -> int | None:
    """The number that perf_event_open knows a tracepoint by, or None if there is no such tracepoint."""
    path = f"{folder or root()}/events/{subsystem}/{name}/id"
    if os.path.exists(path) and not os.access(path, os.R_OK, effective_ids=True):
        raise Error(f"cannot read {path}: permission denied; run this with sudo")
    text = sysfs.read(path)
    if text is not None and not (text.isdecimal() and len(text) < 10):
        raise sysfs.Damaged(path, f"{text[:40]!r} is not a number")
    return None if text is None else int(text)
