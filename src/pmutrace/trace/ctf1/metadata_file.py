"""Get the text out of a metadata file, plain or in packets."""

from __future__ import annotations

import re
import struct

from pmutrace.trace.ctf1.tsdl import MetadataError

MAX_SIZE = 16 << 20

_BYTE_ORDERS = {b"\x57\x1d\xd1\x75": "<", b"\x75\xd1\x1d\x57": ">"}
# Magic, UUID and checksum; content and packet size in bits; three schemes; major and minor version.
_HEADER = "24xII3sBB"
_HEADER_SIZE = struct.calcsize("<" + _HEADER)
_CTF_2 = (
    "this is CTF 2, and pmutrace reads CTF 1.8; "
    "LTTng 2.15 and later write that after 'lttng create --trace-format=ctf-1.8'"
)


def read(path: str) -> tuple[str, int | None]:
    """The text, and the offset from which the packets are broken, if they are."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise MetadataError(error.strerror or str(error)) from None
    if len(content) > MAX_SIZE:
        raise MetadataError(f"it is larger than the limit of {MAX_SIZE >> 20} MiB")
    cut = None
    if content[:4] in _BYTE_ORDERS:
        content, cut = _unpack(content)
    text = content.decode("utf-8-sig", "surrogateescape").rstrip("\0")
    if re.match(r'\s*(\x1e|\[?\s*\{\s*")', text):
        raise MetadataError(_CTF_2)
    if (version := re.match(r"\s*/\* CTF (\d{1,9}\.\d{1,9})", text)) and version[1] != "1.8":
        raise MetadataError(f"this is CTF {version[1]}, and pmutrace reads CTF 1.8")
    return text, cut


def _unpack(content: bytes) -> tuple[bytes, int | None]:
    magic, pieces, offset = content[:4], [], 0
    while offset + _HEADER_SIZE <= len(content) and content.startswith(magic, offset):
        used, size, schemes, major, minor = struct.unpack_from(_BYTE_ORDERS[magic] + _HEADER, content, offset)
        if major == 2:
            raise MetadataError(_CTF_2)
        if any(schemes):
            raise MetadataError("compressed, encrypted or checksummed metadata is not supported", offset)
        if (major, minor) != (1, 8) or not _HEADER_SIZE * 8 <= used <= size:
            break
        pieces.append(content[offset + _HEADER_SIZE : offset + used // 8])
        if offset + used // 8 > len(content):
            return b"".join(pieces), len(content)
        offset += size // 8
    if not pieces:
        raise MetadataError("its first packet's header is damaged")
    return b"".join(pieces), offset if offset < len(content) else None
