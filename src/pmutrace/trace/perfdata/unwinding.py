"""Give the unwinder the .eh_frame section of a mapped file, if that exact file can be found."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from elftools.elf.elffile import ELFFile

from pmutrace.trace.addresses import Began, Mapped
from pmutrace.trace.perfdata import mappings


class _Section(NamedTuple):
    data: bytes
    address: int
    segments: list[tuple[int, int, int]]  # offset in the file, size and address


class Sections:
    """Keeps each process's mappings up to date while the conversion goes through the records."""

    def __init__(self, build_ids: dict[str, str], recorded: int) -> None:
        self._build_ids, self._recorded = build_ids, recorded
        self._spaces: dict[int, list[Mapped]] = {}
        self._sections: dict[tuple[str, int, str], _Section | None] = {}

    def follow(self, change: Mapped | Began) -> None:
        if isinstance(change, Mapped):
            self._spaces.setdefault(change.pid, []).append(change)
        else:
            self._spaces[change.pid] = [] if change.parent is None else [*self._spaces.get(change.parent, ())]

    def locate(self, pid: int, address: int) -> tuple[bytes, int, int] | None:
        mapped = next((m for m in reversed(self._spaces.get(pid, ())) if m.start <= address < m.end), None)
        if mapped is None:
            return None
        key = (mapped.path, mapped.inode, mapped.build_id)
        if key not in self._sections:
            self._sections[key] = self._find(mappings.with_build_id(mapped, self._build_ids))
        if section := self._sections[key]:
            offset = address - mapped.start + mapped.offset
            for start, size, loaded_at in section.segments:
                if start <= offset < start + size:
                    return section.data, section.address, offset - start + loaded_at
        return None

    def _find(self, mapped: Mapped) -> _Section | None:
        for path in filter(os.path.isfile, _candidates(mapped)):
            try:
                with open(path, "rb") as file:
                    status = os.fstat(file.fileno())
                    is_unchanged = status.st_ino == mapped.inode and status.st_ctime_ns <= self._recorded
                    if (mapped.build_id or is_unchanged) and (section := _read(file, mapped.build_id)):
                        return section
            except Exception:  # pyelftools raises many kinds of error. The stack will be marked as cut.
                continue
        return None


def _candidates(mapped: Mapped) -> Iterator[str]:
    yield mapped.path
    if mapped.build_id:
        home = os.environ.get("PERF_BUILDID_DIR") or os.path.expanduser("~/.debug")
        entry = f"{home}/.build-id/{mapped.build_id[:2]}/{mapped.build_id[2:]}"
        yield from (entry, f"{entry}/elf", f"{entry}/vdso")


def _read(file: BinaryIO, build_id: str) -> _Section | None:
    elf = ELFFile(file)
    notes = (note for segment in elf.iter_segments("PT_NOTE") for note in segment.iter_notes())
    own = next((note["n_desc"] for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), "")
    # An old perf pads every build id to 20 bytes.
    if build_id and own[:40].ljust(40, "0") != build_id.ljust(40, "0"):
        return None
    section = elf.get_section_by_name(".eh_frame")
    if section is None or section["sh_type"] == "SHT_NOBITS":
        return None
    loads = [(each["p_offset"], each["p_filesz"], each["p_vaddr"]) for each in elf.iter_segments("PT_LOAD")]
    return _Section(section.data(), section["sh_addr"], loads)
