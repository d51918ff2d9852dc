"""Find the separate file that holds an ELF file's debug information."""

from __future__ import annotations

import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO

FOLDER = "/usr/lib/debug"


def by_build_id(build_id: str) -> str:
    return f"{FOLDER}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"


def candidates(path: str, build_id: str, link: str, roots: Sequence[str]) -> Iterator[BinaryIO]:
    """Open each file in the places where gdb looks. A root is a container's root folder, or "" for ours."""
    folder = os.path.dirname(path)
    places = [by_build_id(build_id)] if build_id else []
    if link:
        places += [f"{each}/{link}" for each in (folder, f"{folder}/.debug", FOLDER + folder)]
    for root in roots:
        yield from filter(None, (open_regular(root + place) for place in places if place != path))


def crc32(file: BinaryIO) -> int:
    """The checksum by which a debug link identifies its file."""
    file.seek(0)
    crc = 0
    while block := file.read(1 << 20):
        crc = zlib.crc32(block, crc)
    return crc


def open_regular(path: str) -> BinaryIO | None:
    """Open a path only if it is a regular file. Opening a device or a pipe could block, or have an effect."""
    try:
        return open(path, "rb") if stat.S_ISREG(os.stat(path).st_mode) else None
    except (OSError, ValueError):
        return None
