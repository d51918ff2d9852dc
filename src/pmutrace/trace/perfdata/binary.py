"""Read numbers and texts in the byte order of the machine that recorded them."""

from __future__ import annotations

import struct
from typing import Any


class Malformed(Exception):
    """The bytes are not what perf writes. The text says how."""


class Bytes:
    def __init__(self, data: bytes, order: str) -> None:
        self.data, self.order, self.at = data, order, 0

    @property
    def left(self) -> int:
        return len(self.data) - self.at

    def take(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise Malformed("ends too early")
        self.at += size
        return self.data[self.at - size : self.at]

    def unpack(self, form: str) -> tuple[Any, ...]:
        return struct.unpack(self.order + form, self.take(struct.calcsize(self.order + form)))

    def number(self, form: str) -> int:
        return int(self.unpack(form)[0])

    def text(self, size: int) -> str:
        return self.take(size).partition(b"\0")[0].decode(errors="surrogateescape")

    def sized_text(self) -> str:
        return self.text(self.number("I"))

    def terminated_text(self) -> str:
        return self.text(self.data.find(b"\0", self.at) + 1 - self.at)
