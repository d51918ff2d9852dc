"""Cut a snapshot down to a size."""

from __future__ import annotations

import os

from pmutrace.agent import files
from pmutrace.agent.stream_files import File


def limit(folder: str, size: int) -> None:
    """Keep the newest packets of all the streams, up to `size` bytes of them."""
    packets, starts = [], {}
    for parent, _, names in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names if name[0] != "." and name != files.METADATA):
            with File(os.open(path, os.O_RDONLY | os.O_NOFOLLOW)) as file:
                packets += [
                    (each.end, offset, each.packet_size // 8, path) for offset, each in file.packets()
                ]
                starts[path] = file.size()
    for _, offset, length, path in sorted(packets, reverse=True):
        if (size := size - length) < 0:
            break
        starts[path] = offset
    for path, start in starts.items():
        if start:
            with File(os.open(path, os.O_RDWR | os.O_NOFOLLOW)) as file:
                kept = file.read(file.size(), start)
                file.write(kept)
                os.ftruncate(file.fd, len(kept))
            if not kept:
                os.unlink(path)
