"""Get the text out of a metadata file, plain or in packets."""

from __future__ import annotations

import re
import struct

from pmutrace.trace.layout import MetadataError

MAX_SIZE = 16 << 20

_BYTE_ORDERS = {b"\x57\x1d\xd1\x75": "<", b"\x75\xd1\x1d\x57": ">"}
# Magic, UUID and checksum; content and packet size in bits; three schemes; major and minor version.
_HEADER = "24xII3sBB"
_HEADER_SIZE = struct.calcsize("<" + _HEADER)
# The header's size in each version of CTF. CTF 2 adds three spare bytes, and a field with the header's size.
_HEADER_SIZES = {(1, 8): _HEADER_SIZE, (2, 0): _HEADER_SIZE + 7}


def read(path: str) -> tuple[str, int | None]:
    """The text, and the offset at which the packets are damaged or cut short.

    That is None if they are whole.
    """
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
    if (version := re.match(r"\s*/\* CTF (\d{1,9}\.\d{1,9})", text)) and version[1] != "1.8":
        raise MetadataError(f"this is CTF {version[1]}, and pmutrace reads CTF 1.8 and CTF 2")
    return text, cut


def is_ctf_2(text: str) -> bool:
    return bool(re.match(r'\s*(\x1e|(\[\s*)?\{\s*")', text, re.ASCII))


def _unpack(content: bytes) -> tuple[bytes, int | None]:
    magic, pieces, offset = content[:4], [], 0
    while offset + _HEADER_SIZE <= len(content) and content.startswith(magic, offset):
        used, size, schemes, major, minor = struct.unpack_from(_BYTE_ORDERS[magic] + _HEADER, content, offset)
        if any(schemes):
            raise MetadataError("compressed, encrypted or checksummed metadata is not supported", offset)
        header_size = _HEADER_SIZES.get((major, minor))
        if header_size is None or not header_size * 8 <= used <= size:
            break
        pieces.append(content[offset + header_size : offset + used // 8])
        if offset + used // 8 > len(content):
            return b"".join(pieces), len(content)
        offset += size // 8
    if not pieces:
        raise MetadataError("its first packet's header is damaged")
    # An editor may have ended the file with a line break.
    return b"".join(pieces), offset if content[offset:].strip() else None
