"""Make the perf and BPF system calls. All of them go through this module.

Call these as ``syscalls.name(...)``, so that a test can replace one. Each raises OSError.
"""

from __future__ import annotations

import os

from pmutrace._native import syscalls as _native

_PERF_FLAG_FD_CLOEXEC = 8
_FSOPEN_CLOEXEC = _FSMOUNT_CLOEXEC = _MFD_CLOEXEC = 1
_FSCONFIG_CMD_CREATE = 6

address_of = _native.address_of


def perf_event_open(attr: bytes, pid: int, cpu: int, group_fd: int = -1, flags: int = 0) -> int:
    # The kernel writes its own size into an attr that it finds too big, so we pass a copy.
    flags |= _PERF_FLAG_FD_CLOEXEC
    return _native.call(_native.SYS_perf_event_open, bytearray(attr), pid, cpu, group_fd, flags)


def ioctl(fd: int, request: int, argument: int | bytes | bytearray = 0) -> int:
    return _native.call(_native.SYS_ioctl, fd, request, argument)


def memfd_create(name: str) -> int:
    """A Python that was built for an old C library, as conda's is, lacks `os.memfd_create`."""
    return _native.call(_native.SYS_memfd_create, f"{name}\0".encode(), _MFD_CLOEXEC)


def read(fd: int, size: int) -> bytes:
    return os.read(fd, size)


def bpf(command: int, attr: bytearray) -> int:
    return _native.call(_native.SYS_bpf, command, attr, len(attr))


def detached_mount(filesystem: str) -> int:
    """A descriptor for the root of `filesystem`, mounted where no other process can see it."""
    context = _native.call(_native.SYS_fsopen, filesystem.encode() + b"\0", _FSOPEN_CLOEXEC)
    try:
        _native.call(_native.SYS_fsconfig, context, _FSCONFIG_CMD_CREATE, 0, 0, 0)
        return _native.call(_native.SYS_fsmount, context, _FSMOUNT_CLOEXEC, 0)
    finally:
        os.close(context)
