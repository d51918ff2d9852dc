"""The maps, programs and attachments of one recording. Each lasts as long as its descriptor."""

from __future__ import annotations

import _thread
import errno
import mmap
import os
import resource
import struct

from pmutrace.system import syscalls
from pmutrace.tuples import NamedTuple

ARRAY, PROGRAM_ARRAY, PERF_EVENT_ARRAY, ARRAY_OF_MAPS, RINGBUF = 2, 3, 4, 12, 27

_MAP_CREATE, _MAP_UPDATE_ELEM, _PROG_LOAD, _OBJ_GET_INFO_BY_FD = 0, 2, 5, 15
_RAW_TRACEPOINT_OPEN, _LINK_CREATE, _ITER_CREATE = 17, 28, 33
_MMAPABLE = 1 << 10
_PERF_EVENT_IOC_SET_BPF = 0x40042408
_PERF_ATTR = struct.Struct("<IIQ24xQ8xQQ56x")  # type, size, config, flags, config1, config2
_PERF_DISABLED = 1
_RECURSION_MISSES = 208  # in bpf_prog_info
_LICENCE = b"Dual MIT/GPL\0"
_NAME = b"pmutrace"


class Kind(NamedTuple):
    """A program's type, and what it expects to be attached to."""

    type: int
    attach_type: int = 0


PROBE, TRACEPOINT, BTF_TRACEPOINT, ITERATOR = Kind(2), Kind(5), Kind(26, 23), Kind(26, 28)
SAMPLE = Kind(7)


class Shared(NamedTuple):
    """Memory that programs and the recorder both address."""

    fd: int
    memory: mmap.mmap


def _bpf(command: int, layout: str, *fields: int | bytes) -> int:
    return syscalls.bpf(command, bytearray(struct.pack(layout, *fields)))


def _create(command: int, layout: str, *fields: int | bytes) -> int:
    """Create a map or a program, and raise the limit on locked memory for it if necessary.

    Before Linux 5.11, maps and programs count as locked memory, and the usual limit is 64 KiB.
    """
    try:
        return _bpf(command, layout, *fields)
    except PermissionError as error:
        if error.errno != errno.EPERM:
            raise
    limits = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    try:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)
    except ValueError:  # That takes CAP_SYS_RESOURCE.
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (limits[1],) * 2)
    try:
        return _bpf(command, layout, *fields)
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, limits)


def put(array: int, index: int, fd: int) -> None:
    pair = struct.pack("<II", index, fd)
    address = syscalls.address_of(pair)
    _bpf(_MAP_UPDATE_ELEM, "<I4xQQQ", array, address, address + 4, 0)


def _put_in_parallel(array: int, fds: dict[int, int]) -> None:
    """Fill an array of maps, with one thread for each element.

    Each update waits for an RCU grace period. Updates that run at the same time wait for the same one.
    """
    errors: list[OSError] = []

    def put_one(cpu: int, done: _thread.LockType) -> None:
        try:
            put(array, cpu, fds[cpu])
        except OSError as error:
            errors.append(error)
        finally:
            done.release()

    locks = {cpu: _thread.allocate_lock() for cpu in fds}
    for cpu, done in locks.items():
        done.acquire()
        try:
            _thread.start_new_thread(put_one, (cpu, done))
        except RuntimeError:  # No more threads are allowed.
            put_one(cpu, done)
    for done in locks.values():
        done.acquire()
    if errors:
        raise errors[0]


class Objects:
    """Owns the descriptors. Methods raise OSError.

    Nothing is pinned, so the kernel detaches everything when this process ends, even if it is killed.
    """

    def __init__(self) -> None:
        self._fds: list[int] = []
        self._memories: list[mmap.mmap] = []
        self._constants: dict[bytes, int] = {}

    def own(self, fd: int) -> int:
        self._fds.append(fd)
        return fd

    def close(self) -> None:
        while self._memories:
            self._memories.pop().close()
        while self._fds:
            os.close(self._fds.pop())

    def _map(self, type_: int, key: int, value: int, entries: int, flags: int = 0, inner: int = 0) -> int:
        return self.own(_create(_MAP_CREATE, "<7I16s", type_, key, value, entries, flags, inner, 0, _NAME))

    def shared(self, size: int, mapped: int = 0, rows: int = 1) -> Shared:
        """Make an array of `rows` values. Map its first `mapped` bytes, or by default all of it."""
        fd = self._map(ARRAY, 4, size, rows, _MMAPABLE)
        return self._mapped(fd, mapped or size * rows)

    def share(self, other: Shared) -> Shared:
        """Share another owner's array, which then lasts until both owners are closed."""
        return self._mapped(self.own(os.dup(other.fd)), len(other.memory))

    def _mapped(self, fd: int, size: int) -> Shared:
        self._memories.append(mmap.mmap(fd, size))
        return Shared(fd, self._memories[-1])

    def constant(self, data: bytes) -> int:
        if data not in self._constants:
            self._constants[data], memory = self.shared(len(data))
            memory[:] = data
        return self._constants[data]

    def ring(self, size: int) -> int:
        return self._map(RINGBUF, 0, 0, size)

    def fd_array(self, type_: int, count: int) -> int:
        """An empty array of programs or of perf events, for `put`."""
        return self._map(type_, 4, 4, count)

    def by_cpu(self, type_: int, fds: dict[int, int], min_length: int = 0) -> int:
        """Make an array of rings or of counters, indexed by CPU."""
        inner = next(iter(fds.values())) if type_ == ARRAY_OF_MAPS else 0
        array = self._map(type_, 4, 4, max(max(fds) + 1, min_length), inner=inner)
        if type_ == ARRAY_OF_MAPS:
            _put_in_parallel(array, fds)
        else:
            for cpu, fd in fds.items():
                put(array, cpu, fd)
        return array

    def load(self, kind: Kind, code: bytes, btf_id: int = 0) -> int:
        where = syscalls.address_of(code), syscalls.address_of(_LICENCE)
        fields = kind.type, len(code) // 8, *where, _NAME, kind.attach_type, btf_id
        return self.own(_create(_PROG_LOAD, "<IIQQ24x16s4xI36xI", *fields))

    def attach_btf_tracepoint(self, program: int) -> None:
        self.own(_bpf(_RAW_TRACEPOINT_OPEN, "<QI4x", 0, program))

    def attach_event(self, program: int, pmu: int, config: int, name: bytes = b"", offset: int = 0) -> None:
        """Attach through a perf event. That stays disabled on one CPU, but the program runs on all CPUs."""
        c_string = name + b"\0"
        config1 = syscalls.address_of(c_string) if name else 0
        attr = _PERF_ATTR.pack(pmu, _PERF_ATTR.size, config, _PERF_DISABLED, config1, offset)
        event = self.own(syscalls.perf_event_open(attr, -1, min(os.sched_getaffinity(0))))
        run_at_event(program, event)

    def attach_iterator(self, program: int) -> int:
        return self.own(_bpf(_LINK_CREATE, "<4I", program, 0, ITERATOR.attach_type, 0))


def run_at_event(program: int, event: int) -> None:
    syscalls.ioctl(event, _PERF_EVENT_IOC_SET_BPF, program)


def iterate(link: int) -> None:
    """Run an iterator's program on every object."""
    fd = _bpf(_ITER_CREATE, "<II", link, 0)
    try:
        while True:
            try:
                os.read(fd, 1)
                return
            except BlockingIOError:  # The kernel pauses after a million objects.
                continue
    finally:
        os.close(fd)


def recursion_misses(program: int) -> int:
    """How often the kernel skipped a program because one was running on that CPU already."""
    info = bytearray(_RECURSION_MISSES + 8)
    _bpf(_OBJ_GET_INFO_BY_FD, "<IIQ", program, len(info), syscalls.address_of(info))
    return int.from_bytes(info[_RECURSION_MISSES:], "little")
