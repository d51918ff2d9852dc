"""The files that one CPU's ring buffer is drained into."""

from __future__ import annotations

import errno
import os
from collections import deque
from collections.abc import Iterable

from pmutrace._native import drain
from pmutrace.control.settings import Channel
from pmutrace.system import syscalls
from pmutrace.trace import clock, model, private

_NO_LIMIT = 2**63
_SMALLEST_FILE = 1024
_PARTS = 8  # An overwriting stream gives up this fraction of its memory at a time.


class StreamFiles:
    """One file on disk, or a series of them."""

    def __init__(self, channel: Channel, cpu: int, stream: drain.Stream) -> None:
        stream.namespace_offset = clock.namespace_offset()
        self.cpu, self.stream = cpu, stream
        self._channel = channel
        self._stem = ""
        self._fd = -1
        self._first = self._files = 0
        self._allowance = channel.max_size or _NO_LIMIT

    def begin(self, folder: str) -> None:
        self._stem = f"{folder}/{self._channel.name}_{self.cpu}"
        self._next_file()

    def renew(self) -> None:
        """Continue in a new file, because the present one is full."""
        self._allowance -= self.stream.size
        self.stream.limit = 0
        if self._channel.tracefile_size and self._allowance >= _SMALLEST_FILE:
            try:
                self._next_file()
            except OSError as error:
                self.stream.error = error.errno or errno.EIO

    def cut(self, folder: str) -> None:
        """Move the files that were written so far to another folder, and continue as a new stream."""
        paths = [self._path(number) for number in range(self._first, self._files)]
        self.stream.cut()
        self._first = self._files
        try:
            self._next_file()
        except OSError as error:
            self.stream.error = error.errno or errno.EIO
        for path in filter(os.path.exists, paths):
            os.rename(path, f"{folder}/{os.path.basename(path)}")

    def _path(self, number: int) -> str:
        return f"{self._stem}_{number}" if self._channel.tracefile_size or number else self._stem

    def _next_file(self) -> None:
        size, count = self._channel.tracefile_size, self._channel.tracefile_count
        path = self._path(self._files)
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self.stream.begin_file(fd, min(max(size or _NO_LIMIT, _SMALLEST_FILE), self._allowance))
        self.close()
        self._fd = fd
        if count and self._files >= count:
            try:
                os.unlink(f"{self._stem}_{self._files - count}")
            except FileNotFoundError:
                pass
        self._files += 1

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = -1


def archive(folder: str, streams: Iterable[StreamFiles], target: str, *, runs_on: bool = False) -> None:
    """Move what a trace's streams have written to the folder `target`, and copy its other files there.

    With `runs_on`, both folders get the same lineage file, so that our reader treats them as one trace.
    """
    import shutil

    if runs_on and not os.path.exists(lineage := f"{folder}/{model.LINEAGE}"):
        with open(lineage, "w", opener=private.opener) as file:
            file.write(os.urandom(16).hex())
    private.make_folder(target, exist_ok=True)
    for entry in os.scandir(folder):
        if entry.is_dir():
            shutil.copytree(entry.path, f"{target}/{entry.name}", dirs_exist_ok=True)
        elif entry.name == "metadata" or entry.name.startswith("."):
            shutil.copy(entry.path, target)
    for files in streams:
        files.cut(target)


class StreamMemory:
    """A stream that keeps only its newest packets, in a few files that exist only in memory."""

    def __init__(self, channel: Channel, cpu: int, stream: drain.Stream, size: int) -> None:
        self.cpu, self.stream = cpu, stream
        self._name = f"{channel.name}_{cpu}"
        self._part_size = max(size // _PARTS, _SMALLEST_FILE)
        self._parts: deque[int] = deque()
        self._most_parts = size // self._part_size
        self.renew()

    def renew(self) -> None:
        if len(self._parts) < self._most_parts:
            self._parts.append(syscalls.memfd_create("pmutrace"))
        else:
            self._parts.rotate(-1)
            os.ftruncate(self._parts[-1], 0)
        self.stream.begin_file(self._parts[-1], self._part_size)

    def save(self, folder: str) -> None:
        # Readers skip hidden files, so an incomplete draft does no harm.
        draft = f"{folder}/.{self._name}"
        with open(draft, "wb", opener=private.opener) as file:
            for part in self._parts:
                file.write(os.pread(part, os.fstat(part).st_size, 0))
        os.replace(draft, f"{folder}/{self._name}")

    def close(self) -> None:
        while self._parts:
            os.close(self._parts.pop())
