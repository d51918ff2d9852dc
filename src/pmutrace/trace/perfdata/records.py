"""Split bytes into records. C converts the kernel's records, and those of the perf tool are handled here."""

from __future__ import annotations

from typing import Any

from pmutrace.errors import Error
from pmutrace.trace.perfdata import header
from pmutrace.trace.perfdata.binary import Bytes, Malformed
from pmutrace.trace.perfdata.conversion import Conversion

MAX_SECTION = 256 << 20
# The limit on decompressed data is FREE_EXPANSION bytes, plus MAX_EXPANSION times the compressed size.
FREE_EXPANSION, MAX_EXPANSION = 256 << 20, 4096

# PERF_RECORD_*
_ATTR, _TRACING_DATA, _BUILD_ID, _AUXTRACE_INFO, _AUXTRACE = 64, 66, 67, 70, 71
_EVENT_UPDATE, _FEATURE, _COMPRESSED, _COMPRESSED2 = 78, 80, 81, 83
_MAX_KIND = 255
_HEADER_SIZE = 8
_MESSAGE, _LONGEST_MESSAGE = b"[ perf r", 8192  # perf's closing lines, in a pipe that was saved with 2>&1
# Decompress this much at a time. The decompressor cannot limit its output, and four bytes can expand to 128
# KiB.
_SLICE = 512


class Records:
    """Takes the bytes in pieces of any size. `offset` is where the first unhandled record starts."""

    def __init__(self, conversion: Conversion, offset: int, is_decompressed: bool = False) -> None:
        self.offset = offset
        self._conversion, self._header = conversion, conversion.header
        self._is_decompressed = is_decompressed
        self._rest = b""
        self._trailing_bytes = 0  # bytes that follow the last record, and are not counted in its size
        self._tracing_data: bytearray | None = None
        self._inner: Records | None = None
        self._decompressor: Any = None
        self._expansion_left = FREE_EXPANSION

    @property
    def is_inside_record(self) -> bool:
        return bool(self._rest or self._trailing_bytes or (self._inner and self._inner.is_inside_record))

    def feed(self, piece: bytes) -> None:
        data, at, start = self._rest + piece, 0, self.offset
        while True:
            at = self._take_trailing_bytes(data, at) if self._trailing_bytes else at
            at = self._conversion.feed(data, at)
            self.offset = start + at
            if len(data) - at < _HEADER_SIZE:
                break
            if data.startswith(_MESSAGE, at):
                if (end := data.find(b"\n", at, at + _LONGEST_MESSAGE)) >= 0:
                    at = end + 1
                    continue
                if len(data) - at < _LONGEST_MESSAGE:
                    break
            kind, misc, size = Bytes(data[at : at + _HEADER_SIZE], self._header.order).unpack("IHH")
            if size < _HEADER_SIZE or not 0 < kind <= _MAX_KIND:
                raise Malformed(f"has the impossible type {kind} or size {size}")
            if at + size > len(data):
                break
            self._handle(kind, misc, Bytes(data[at + _HEADER_SIZE : at + size], self._header.order))
            at += size
        self._rest = data[at:]

    def _take_trailing_bytes(self, data: bytes, at: int) -> int:
        size = min(self._trailing_bytes, len(data) - at)
        self._trailing_bytes -= size
        if self._tracing_data is not None:
            self._tracing_data += data[at : at + size]
            if not self._trailing_bytes:
                self._header.add_feature(header.TRACING_DATA, bytes(self._tracing_data))
                self._tracing_data = None
        return at + size

    def _handle(self, kind: int, misc: int, body: Bytes) -> None:
        if kind == _ATTR:
            size = body.number("4xI") or 64  # The first attr had no size.
            body.at = 0
            self._conversion.add_attr(body.take(size), body.take(body.left))
        elif kind == _TRACING_DATA:
            self._trailing_bytes = body.number("I")
            self._tracing_data = bytearray() if self._trailing_bytes else None
            if self._trailing_bytes > MAX_SECTION:
                raise Malformed(f"has more tracing data than the limit of {MAX_SECTION >> 20} MiB")
        elif kind == _BUILD_ID:
            self._header.add_build_id(misc, body.data)
        elif kind in (_AUXTRACE_INFO, _AUXTRACE):
            self._header.has_aux = True
            self._trailing_bytes = body.number("Q") if kind == _AUXTRACE else 0
        elif kind == _EVENT_UPDATE:
            self._header.update_event(body.data)
        elif kind == _FEATURE:
            self._header.add_feature(body.number("Q"), body.take(body.left))
        elif kind in (_COMPRESSED, _COMPRESSED2):
            self._decompress(body.take(body.number("Q") if kind == _COMPRESSED2 else body.left))

    def _decompress(self, data: bytes) -> None:
        """All the compressed records are pieces of one stream."""
        import zstandard

        if self._is_decompressed:
            raise Malformed("is compressed twice")
        if self._inner is None:
            self._inner = Records(self._conversion, 0, is_decompressed=True)
            self._decompressor = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
        for at in range(0, len(data), _SLICE):
            try:
                piece = self._decompressor.decompress(data[at : at + _SLICE])
            except zstandard.ZstdError as error:
                raise Malformed(f"cannot be decompressed ({error})") from None
            self._expansion_left += MAX_EXPANSION * min(_SLICE, len(data) - at) - len(piece)
            if self._expansion_left < 0:
                raise Error(
                    f"cannot read {self._header.path}: at offset {self.offset} it has grown past the limit "
                    f"for decompressed data, {FREE_EXPANSION >> 20} MiB plus {MAX_EXPANSION:,} times its size"
                )
            if piece:
                self._inner.feed(piece)
