"""Find the symbols of the very file that was mapped. Another file of the same name is never used."""

from __future__ import annotations

import ctypes
import io
import os
import stat
import struct
import time
from collections.abc import Iterator
from typing import BinaryIO

from pmutrace.errors import Error
from pmutrace.symbols import elf, mappings, symtab
from pmutrace.symbols.mappings import Mapping
from pmutrace.trace import clock

VDSO, KERNEL = "[vdso]", "[kernel.kallsyms]"
_DELETED = " (deleted)"
_NOTE = struct.Struct("=III")
_BUILD_ID_NOTE = 3


class Module:
    """A program, a library or the kernel. Its symbols are read when they are first needed."""

    def __init__(self, mapping: Mapping) -> None:
        self.path = mapping.path.removesuffix(_DELETED)
        self._mapping = mapping
        self._held: BinaryIO | None = None
        self._version = (0, 0)
        self._table: symtab.Table | None = None

    def hold(self, file: BinaryIO) -> None:
        """Keep the file open, so that it can be read after it was deleted or replaced."""
        self._held, self._version = file, _version(file)

    @property
    def table(self) -> symtab.Table:
        if self._table is None:
            self._table = self._read()
        return self._table

    def close(self) -> None:
        if self._held:
            self._held.close()
            self._held = None

    def _read(self) -> symtab.Table:
        if self._held:
            table = _table(self.path, self._held)
            # A file that was overwritten in place is another file.
            return table if _version(self._held) == self._version else symtab.Table()
        build_id = self._mapping.build_id
        if self.path.startswith(KERNEL):
            return _kernel_table(self._mapping)
        for path in (self.path, *_cached(build_id, "elf", "vdso", "debug")) if build_id else ():
            if file := _own_vdso() if path == VDSO else open_regular(path):
                with file:
                    table = _table(self.path, file, build_id, self._mapping.is_linked)
                if table.symbols:
                    return table
        return symtab.Table()


class Modules:
    """The modules of a recording that has ended, perhaps on another machine.

    A file is known by its build id. One without is used only if it has the mapping's inode number, and has
    not changed since `recorded`, in nanoseconds since the epoch.
    """

    def __init__(self, recorded: int = 0) -> None:
        self._recorded = recorded
        self._known: dict[object, Module] = {}

    def of(self, pid: int, mapping: Mapping, since: int) -> Module:
        key = (mapping.path, mapping.build_id, mapping.inode, mapping.is_linked)
        if key not in self._known:
            self._known[key] = module = Module(mapping)
            if not mapping.build_id and (file := _unchanged(mapping.path, mapping.inode, self._recorded)):
                module.hold(file)
        return self._known[key]

    def jit(self, pid: int) -> symtab.Table:
        """The names of a process's generated code."""
        return symtab.Table()

    def close(self) -> None:
        for module in self._known.values():
            module.close()


class LiveModules(Modules):
    """The modules of processes that run now, or did a moment ago. Times are on the recording's clock."""

    def __init__(self) -> None:
        super().__init__()
        self._began = clock.now()
        self._seen: dict[tuple[Mapping, int], Module] = {}
        self._jit: dict[int, symtab.Table] = {}

    def of(self, pid: int, mapping: Mapping, since: int) -> Module:
        if (mapping, since) not in self._seen:
            self._seen[mapping, since] = self._take(pid, mapping, max(since, self._began))
        return self._seen[mapping, since]

    def jit(self, pid: int) -> symtab.Table:
        if pid not in self._jit:
            self._jit[pid] = symtab.Table()
            if file := open_regular(f"/tmp/perf-{pid}.map"):
                with io.TextIOWrapper(file, errors="replace") as lines:
                    # An earlier process of this pid may have left its map behind.
                    if os.fstat(file.fileno()).st_mtime >= _started(pid, _wall(self._began) / 1e9) - 1:
                        self._jit[pid] = symtab.of_jit_map(lines)
        return self._jit[pid]

    def _take(self, pid: int, mapping: Mapping, since: int) -> Module:
        if mapping.path == VDSO:
            # A 32-bit process has another one.
            file = _own_vdso() if mapping.start >> 32 else None
        else:
            file = open_mapped(pid, mapping, _wall(since)) if mapping.inode else None
        identity: tuple[object, ...] = ()
        if file and mapping.inode:
            status = os.fstat(file.fileno())
            identity = (status.st_dev, status.st_ino, *_version(file))
        key = (mapping.path.removesuffix(_DELETED), bool(file), identity)
        if key not in self._known:
            self._known[key] = Module(mapping)
            if file:
                self._known[key].hold(file)
        elif file:
            file.close()
        return self._known[key]


def running_kernel() -> Mapping:
    return Mapping(1 << 63, 1 << 64, 0, KERNEL, build_id=_running_build_id() or "running")


def open_mapped(pid: int, mapping: Mapping, mapped_at: int) -> BinaryIO | None:
    """The file behind a process's mapping, which was made at `mapped_at` nanoseconds since the epoch."""
    path = mapping.path.removesuffix(_DELETED)
    rooted = f"/proc/{pid}/root{path}"
    if file := _unchanged(rooted, mapping.inode, mapped_at) or _unchanged(path, mapping.inode, mapped_at):
        return file
    for now in mappings.of_process(pid):
        if now.inode == mapping.inode and now.start <= mapping.start < now.end:
            # Only root may open map_files.
            for each in (f"/proc/{pid}/map_files/{now.start:x}-{now.end:x}", f"/proc/{pid}/exe", rooted):
                if file := _unchanged(each, mapping.inode, mappings.LATEST):
                    return file
    return None


def open_regular(path: str) -> BinaryIO | None:
    """Opening a device or a pipe could block, or have an effect."""
    try:
        return open(path, "rb") if stat.S_ISREG(os.stat(path).st_mode) else None
    except (OSError, ValueError):
        return None


def _unchanged(path: str, inode: int, since: int) -> BinaryIO | None:
    if file := open_regular(path):
        status = os.fstat(file.fileno())
        if status.st_ino == inode and status.st_ctime_ns <= since:
            return file
        file.close()
    return None


def _version(file: BinaryIO) -> tuple[int, int]:
    if isinstance(file, io.BytesIO):
        return 0, 0
    status = os.fstat(file.fileno())
    return status.st_mtime_ns, status.st_size


def _wall(monotonic: int) -> int:
    return monotonic + time.time_ns() - clock.now()


def _started(pid: int, otherwise: float) -> float:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19])
    except OSError:
        return otherwise
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def _table(path: str, file: BinaryIO, build_id: str = "", by_address: bool = False) -> symtab.Table:
    try:
        with elf.reading(path, file) as opened:
            if not build_id or elf.same_build(opened.build_id(), build_id):
                return symtab.of_elf(opened, by_address)
    except Error:
        pass
    return symtab.Table()


def _cached(build_id: str, *names: str) -> Iterator[str]:
    """Where perf keeps copies. An old perf made the entry a file, and a new one makes it a folder."""
    home = os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug")
    entry = f"{home}/.build-id/{build_id[:2]}/{build_id[2:]}"
    yield from (entry, *(f"{entry}/{name}" for name in names))


def _own_vdso() -> BinaryIO | None:
    for mapping in mappings.of_process(os.getpid()):
        if mapping.path == VDSO:
            return io.BytesIO(ctypes.string_at(mapping.start, mapping.end - mapping.start))
    return None


def _running_build_id() -> str:
    try:
        with open("/sys/kernel/notes", "rb") as file:
            notes = file.read()
    except OSError:
        return ""
    at = 0
    while at + _NOTE.size <= len(notes):
        name_size, size, kind = _NOTE.unpack_from(notes, at)
        name = at + _NOTE.size
        body = name + (name_size + 3 & ~3)
        if kind == _BUILD_ID_NOTE and notes[name : name + name_size] == b"GNU\0":
            return notes[body : body + size].hex()
        at = body + (size + 3 & ~3)
    return ""


def _kernel_tables(build_id: str) -> Iterator[symtab.Table]:
    if elf.same_build(running_kernel().build_id, build_id):
        yield symtab.of_kallsyms("/proc/kallsyms")
    *_, kallsyms, image = _cached(build_id, "kallsyms", "elf")
    if os.path.isfile(kallsyms):
        yield symtab.of_kallsyms(kallsyms)
    for path in (image, elf.debug_path(build_id)):
        if file := open_regular(path):
            with file:
                yield _table(path, file, build_id, by_address=True)


def _kernel_table(mapping: Mapping) -> symtab.Table:
    """Each boot puts the kernel at another address, so a table is moved to where the mapping's symbol was."""
    anchor = mapping.path.removeprefix(KERNEL)
    for table in _kernel_tables(mapping.build_id) if mapping.build_id else ():
        if table.symbols and not anchor:
            return table
        if (start := table.start_of(anchor)) is not None and mapping.offset:
            if not (shift := mapping.offset - start):
                return table
            return symtab.Table(s._replace(start=s.start + shift, end=s.end + shift) for s in table.symbols)
    return symtab.Table()
