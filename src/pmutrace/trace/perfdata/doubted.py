"""Tell which sampled programs are on this machine, but cannot be trusted for names."""

from __future__ import annotations

import bisect
import functools
import os
import struct
from collections.abc import Iterator

from pmutrace.trace.addresses import Addresses, Mapped

_FILES_SHOWN = 3


def notes(addresses: Addresses) -> Iterator[str]:
    if names := _sampled(addresses):
        more = f" and {len(names) - _FILES_SHOWN:,} more" * (len(names) > _FILES_SHOWN)
        yield (
            f"functions in {', '.join(names[:_FILES_SHOWN])}{more} have no names: the recording has no build "
            "id, and the file may have changed since; record with 'perf record --buildid-mmap'"
        )


def _sampled(addresses: Addresses) -> list[str]:
    @functools.cache
    def has_changed(path: str, inode: int) -> bool:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return False
        # perf's cache links to a file, which moves this time too.
        return status.st_ino != inode or status.st_ctime_ns > addresses.recorded

    doubted = [
        change
        for change in addresses.changes
        if isinstance(change, Mapped)
        and change.inode
        and not change.build_id
        and has_changed(change.path, change.inode)
    ]
    if not doubted:
        return []
    # Of any process, as a child has its parent's mappings.
    hits = sorted({address for _, address, _ in struct.iter_unpack("qQq", addresses.hits)})
    hit = (m for m in doubted if bisect.bisect_left(hits, m.start) < bisect.bisect_left(hits, m.end))
    return sorted({os.path.basename(mapped.path) for mapped in hit})
