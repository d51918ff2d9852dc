"""The files that one CPU's ring is drained into."""

from __future__ import annotations

import os

from pmutrace._native import drain
from pmutrace.control.settings import Channel

_NO_LIMIT = 2**63


class StreamFiles:
    def __init__(self, channel: Channel, cpu: int, ring: int, ring_size: int, time: int) -> None:
        self.cpu = cpu
        self.stream = drain.Stream(ring, ring_size, cpu, time)
        self._channel = channel
        self._fd = -1

    def begin(self, folder: str) -> None:
        self._fd = os.open(
            f"{folder}/{self._channel.name}_{self.cpu}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666
        )
        self.stream.begin_file(self._fd, self._channel.max_size or _NO_LIMIT)

    def renew(self) -> None:
        self.stream.limit = 0

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = -1
