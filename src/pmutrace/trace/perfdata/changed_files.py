"""Warn of sampled files that may have changed since the recording, so that their functions get no names."""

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
        more = f" and {len(names) - _FILES_SHOWN:,} more" if len(names) > _FILES_SHOWN else ""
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
        # perf's cache makes a hard link to a file, which also changes its ctime.
        return status.st_ino != inode or status.st_ctime_ns > addresses.recorded

    changed = [
        change
        for change in addresses.changes
        if isinstance(change, Mapped)
        and change.inode
        and not change.build_id
        and has_changed(change.path, change.inode)
    ]
    if not changed:
        return []
    # Take the addresses of all processes, because a child has its parent's mappings.
    hits = sorted({address for _, address, _ in struct.iter_unpack("qQq", addresses.hits)})
    hit = (m for m in changed if bisect.bisect_left(hits, m.start) < bisect.bisect_left(hits, m.end))
    return sorted({os.path.basename(mapped.path) for mapped in hit})
