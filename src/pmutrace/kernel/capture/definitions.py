"""The recorder's table of the code objects whose definitions the programs have sent."""

from __future__ import annotations

import mmap
import struct

from pmutrace.kernel.capture import codes, records
from pmutrace.symbols import cpython

_GENERATION = 30_000  # the number of ids in one generation


class Definitions:
    """Keeps two generations of definitions, so that its memory is bounded.

    When a generation is full, the epoch changes. The programs then send again the definitions that are still
    in use.
    """

    def __init__(self, sent: mmap.mmap) -> None:
        self._sent = sent
        self._new: dict[int, bytes] = {}
        self._old: dict[int, bytes] = {}
        self._shared: dict[bytes, bytes] = {}  # Processes mostly run the same code.

    def define(self, record: bytes) -> None:
        id_, _, *sizes, _, _ = records.DEFINED.unpack_from(record)
        if len(self._new) >= _GENERATION:
            self._old, self._new, self._shared = self._new, {}, {}
            [epoch] = struct.unpack_from("<I", self._sent, codes.EPOCH)
            struct.pack_into("<I", self._sent, codes.EPOCH, (epoch + 1) % 2**32)
        body = bytes(records.FIRST_LINE) + record[records.FIRST_LINE : records.DEFINED.size + sum(sizes)]
        self._new[id_] = self._shared.setdefault(body, body)

    def describe(self, code: int, instruction: int) -> tuple[str, str, int | None, int] | None:
        """The qualified name, the file, the line and the first line."""
        if (record := self._new.get(code) or self._old.get(code)) is None:
            return None
        _, first_line, name_size, file_size, _, name_kind, file_kind = records.DEFINED.unpack_from(record)
        file_at = records.DEFINED.size + name_size
        name = cpython.text_of(record[records.DEFINED.size : file_at], name_kind)
        file = cpython.text_of(record[file_at : file_at + file_size], file_kind)
        return name, file, cpython.line_of(record[file_at + file_size :], first_line, instruction), first_line
