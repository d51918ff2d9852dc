"""Put JSON and columns of numbers into one compressed text, which scripts/data.js unpacks."""

from __future__ import annotations

import base64
import json
import struct
import zlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

_TYPES = ((1 << 8, "B"), (1 << 16, "H"), (1 << 32, "I"))
_LEVEL = 4  # Higher levels take several times as long, and save little.


@dataclass
class Numbers:
    """A column of whole numbers, none negative."""

    values: Sequence[int]


def pack(data: object) -> str:
    """The columns come first, then the JSON, and last the JSON's offset."""
    body = bytearray()

    def store(column: Numbers) -> dict[str, tuple[str, int, int]]:
        if not (largest := max(column.values, default=0)):
            return {"(column)": ("", 0, len(column.values))}
        code = next((code for limit, code in _TYPES if largest < limit), "d")
        body.extend(bytes(-len(body) % 8))
        reference = {"(column)": (code, len(body), len(column.values))}
        body.extend(array(code, column.values))
        return reference

    text = json.dumps(data, separators=(",", ":"), default=store, allow_nan=False)
    body += text.encode() + struct.pack("<I", len(body))
    return base64.b64encode(zlib.compress(body, _LEVEL)).decode()
