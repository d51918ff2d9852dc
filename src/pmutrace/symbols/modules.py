"""Find the file that a process had mapped. Another file with the same path is never used in its place."""

from __future__ import annotations

import ctypes
import io
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import BinaryIO

from pmutrace.errors import Error
from pmutrace.symbols import debug_files, elf, jit, lines, mappings, symtab
from pmutrace.symbols.code_names import CodeNames
from pmutrace.symbols.debug_files import open_regular
from pmutrace.symbols.mappings import Mapping
from pmutrace.trace import clock

VDSO, KERNEL = "[vdso]", "[kernel.kallsyms]"
_DELETED = " (deleted)"


class Module:
    """A program, a library or the kernel. Its symbols are read when they are first needed."""

    def __init__(self, mapping: Mapping) -> None:
        self.path = mapping.path.removesuffix(_DELETED)
        self._mapping = mapping
        self.file: BinaryIO | None = None
        self._debug: BinaryIO | None = None
        self._version = (0, 0)
        self._table: symtab.Table | None = None
        self.slide = 0  # the distance between the kernel's addresses in the recording and in its symbol table
        self._lines: lines.Lines | None = None

    def hold(self, file: BinaryIO, root: str = "") -> None:
        """Keep the file open, so that it can be read after it was deleted or replaced.

        A container's `root` disappears when its processes end, so a debug file in it is opened now.
        """
        self.file, self._version = file, _version(file)
        if root:
            with suppress(Error), elf.reading(self.path, file, any_class=True) as opened:
                self._debug = opened.debug_file([root])

    @property
    def table(self) -> symtab.Table:
        if self._table is None:
            self._table = self._read()
        return self._table

    def find(self, offset: int) -> symtab.Symbol | None:
        return self.table.find(offset - self.slide)

    def locations(self, address: int) -> list[lines.Location]:
        """The source locations of an address that the linker gave, innermost first. Call `find` first."""
        return self._lines.at(address) if self._lines else []

    def close(self) -> None:
        for file in filter(None, (self.file, self._debug)):
            file.close()
        self.file = self._debug = self._lines = None

    def _read(self) -> symtab.Table:
        if self.file:
            table = self._symbols_in(self.file)
            # A file that was overwritten in place is another file.
            return table if _version(self.file) == self._version else symtab.Table()
        build_id = self._mapping.build_id
        if self.path.startswith(KERNEL):
            table, self.slide = _kernel_table(self._mapping)
            return table
        if not build_id:
            return symtab.Table()
        for path in (self.path, *_in_perf_cache(build_id, "elf", "vdso", "debug")):
            if file := _own_vdso() if path == VDSO else open_regular(path):
                with file:
                    if table := self._symbols_in(file, build_id):
                        return table
        return symtab.Table()

    def _symbols_in(self, file: BinaryIO, build_id: str = "") -> symtab.Table:
        with suppress(Error), ExitStack() as stack:
            main = stack.enter_context(elf.reading(self.path, file, any_class=True))
            if build_id and not elf.same_build(main.build_id(), build_id):
                return symtab.Table()
            self._debug = self._debug or main.debug_file()
            files = {file: main}
            for more in filter(None, (self._debug, main.packed_symbols())):
                with suppress(Error):
                    files[more] = stack.enter_context(elf.reading(self.path, more, any_class=True))
            dwarf = next((each for each, opened in files.items() if opened.has_section(".debug_line")), None)
            if dwarf and not isinstance(dwarf, io.BytesIO) and lines.are_wanted(self.path):
                self._lines = lines.Lines(self.path, dwarf)
            return CodeNames(main, list(files.values())[1:], self._mapping.is_linked)
        return symtab.Table()


class Modules:
    """The modules of a recording that has ended, perhaps on another machine.

    A file is identified by its build id. If the mapping has no build id, the file is used only if it has the
    mapping's inode number and has not changed since `recorded`, which is in nanoseconds since the epoch.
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

    def hold_jit(self, pid: int) -> None:
        """Called when a process ran generated code, so that its JIT map can be opened while it exists."""

    def release_jit(self, pid: int) -> None:
        """Called when a process's JIT map is no longer needed."""

    def jit(self, pid: int) -> symtab.Table:
        """The names of a process's generated code."""
        return symtab.Table()

    def close(self) -> None:
        for module in self._known.values():
            module.close()


class LiveModules(Modules):
    """The modules of processes that run now or ran a moment ago. Times are on the recording's clock."""

    def __init__(self) -> None:
        super().__init__()
        self._began = clock.now()
        self._seen: dict[int, dict[tuple[Mapping, int], Module]] = {}  # by pid, mapping and `since`
        self._jit: dict[int, jit.LiveMap] = {}

    def of(self, pid: int, mapping: Mapping, since: int) -> Module:
        seen = self._seen.setdefault(pid, {})
        if (mapping, since) not in seen:
            seen[mapping, since] = self._open(pid, mapping, max(since, self._began))
        return seen[mapping, since]

    def end_process(self, pid: int) -> None:
        self._seen.pop(pid, None)

    def hold_jit(self, pid: int) -> None:
        if pid not in self._jit:
            self._jit[pid] = jit.LiveMap(pid, _to_epoch(self._began) / 1e9)
        self._jit[pid].hold()

    def release_jit(self, pid: int) -> None:
        if pid in self._jit:
            self._jit.pop(pid).close()

    def jit(self, pid: int) -> symtab.Table:
        return self._jit[pid].table if pid in self._jit else symtab.Table()

    def close(self) -> None:
        super().close()
        for each in self._jit.values():
            each.close()

    def _open(self, pid: int, mapping: Mapping, since: int) -> Module:
        if mapping.path == VDSO:
            # A 32-bit process has a different vDSO from ours.
            file = _own_vdso() if mapping.start >> 32 else None
        else:
            file = open_mapped(pid, mapping, _to_epoch(since)) if mapping.inode else None
        identity: tuple[object, ...] = ()
        if file and mapping.inode:
            status = os.fstat(file.fileno())
            identity = (status.st_dev, status.st_ino, *_version(file))
        key = (mapping.path.removesuffix(_DELETED), bool(file), identity)
        if key not in self._known:
            self._known[key] = Module(mapping)
            if file:
                self._known[key].hold(file, _foreign_root(pid) if mapping.inode else "")
        elif file:
            file.close()
        return self._known[key]


def running_kernel() -> Mapping:
    return Mapping(1 << 63, 1 << 64, 0, KERNEL, build_id=_running_build_id() or "running")


def open_mapped(pid: int, mapping: Mapping, mapped_at: int) -> BinaryIO | None:
    """Open the file behind a mapping. `mapped_at` is when it was mapped, in nanoseconds since the epoch."""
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


def _foreign_root(pid: int) -> str:
    """The path to a process's root folder if it sees other files than we do, as in a container, or ""."""
    with suppress(OSError):
        if not all(
            os.path.samefile(f"/proc/{pid}/{each}", f"/proc/self/{each}") for each in ("ns/mnt", "root")
        ):
            return f"/proc/{pid}/root"
    return ""


def _unchanged(path: str, inode: int, since: int) -> BinaryIO | None:
    """Open a file, if it has this inode number and has not changed after the time `since`."""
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


def _to_epoch(monotonic: int) -> int:
    return monotonic + time.time_ns() - clock.now()


def _in_perf_cache(build_id: str, *names: str) -> Iterator[str]:
    """The paths where perf keeps copies of a file. An old perf uses one file, and a new one a folder."""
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
            return elf.build_id_in(file.read())
    except OSError:
        return ""


def _kernel_tables(build_id: str) -> Iterator[symtab.Table]:
    if elf.same_build(running_kernel().build_id, build_id):
        yield symtab.Kallsyms("/proc/kallsyms")
    *_, kallsyms, image = _in_perf_cache(build_id, "kallsyms", "elf")
    if os.path.isfile(kallsyms):
        yield symtab.Kallsyms(kallsyms)
    for path in (image, debug_files.by_build_id(build_id)):
        if file := open_regular(path):
            with file, suppress(Error), elf.reading(path, file) as opened:
                if elf.same_build(opened.build_id(), build_id):
                    yield CodeNames(opened, (), by_address=True)


def _kernel_table(mapping: Mapping) -> tuple[symtab.Table, int]:
    """The kernel's symbol table, and how far the recorded addresses are from those in the table.

    Each boot puts the kernel at another address. The mapping names one symbol and gives its address.
    """
    if not mapping.build_id:
        return symtab.Table(), 0
    anchor = mapping.path.removeprefix(KERNEL)
    for table in filter(None, _kernel_tables(mapping.build_id)):
        if not anchor:
            return table, 0
        if (start := table.start_of(anchor)) is not None and mapping.offset:
            return table, mapping.offset - start
    return symtab.Table(), 0
