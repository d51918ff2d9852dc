"""The numbers, strings and lists that a plan is made of."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


def number(value: int) -> bytes:
    return (value % 2**64).to_bytes(8, "little")


def string(value: str | bytes) -> bytes:
    data = value.encode(errors="backslashreplace") if isinstance(value, str) else value
    return number(len(data)) + data + b"\0"


def listed(items: Iterable[bytes]) -> bytes:
    encoded = list(items)
    return number(len(encoded)) + b"".join(encoded)


def optional(item: bytes | None) -> bytes:
    return listed([] if item is None else [item])
