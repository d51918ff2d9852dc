"""Find the parts of a perf.data file or pipe, and pass them to a conversion."""

from __future__ import annotations

import glob
import os
import shutil
import stat
import tempfile
import time
from typing import IO

from pmutrace.errors import Error
from pmutrace.trace.catalog import Damage
from pmutrace.trace.perfdata import header
from pmutrace.trace.perfdata.binary import Bytes, Malformed
from pmutrace.trace.perfdata.conversion import Conversion
from pmutrace.trace.perfdata.records import MAX_SECTION, Records

_ORDERS = {b"PERFILE2": "<", b"2ELIFREP": ">"}
_PIPE_HEADER_SIZE, _FILE_HEADER_SIZE = 16, 104
_SECTION_SIZE = 16
_PIECE = 256 << 10


def read(path: str, file: IO[bytes], streams: list[IO[bytes]]) -> tuple[Conversion, list[Damage]]:
    start = file.read(_PIPE_HEADER_SIZE)
    if start[:8] not in _ORDERS or len(start) < _PIPE_HEADER_SIZE:
        cause = "it does not start as a perf.data file does" if start else "it is empty"
        if start.startswith(b"PERFFILE"):
            cause = "it is from a perf older than 3.4"
        raise Error(f"cannot read {path}: {cause}; give a trace's folder or a perf.data file")
    status, order = os.fstat(file.fileno()), _ORDERS[start[:8]]
    is_regular = stat.S_ISREG(status.st_mode)
    recorded = status.st_mtime_ns if is_regular else time.time_ns()
    conversion = Conversion(header.Header(path, order), recorded, streams)
    if Bytes(start, order).number("8xQ") == _PIPE_HEADER_SIZE:
        return conversion, _read_records(conversion, file, _PIPE_HEADER_SIZE, None)
    if is_regular:
        damage = _File(conversion, file).read()
        return conversion, damage + _read_more_files(conversion)
    # The samples cannot be read without the descriptions that follow them, so copy the pipe to a file.
    with tempfile.TemporaryFile() as copy:
        copy.write(start)
        shutil.copyfileobj(file, copy)
        return conversion, _File(conversion, copy).read()


def _read_more_files(conversion: Conversion) -> list[Damage]:
    path, damage = conversion.header.path, []
    if not conversion.header.has_more_files:
        return []
    if not (others := sorted(filter(os.path.isfile, glob.glob(f"{glob.escape(path)}.[0-9]*")))):
        raise Error(f"cannot read {path}: its samples are in other files; give the folder that perf wrote")
    for other in others:
        with open(other, "rb") as file:
            damage += [place._replace(path=other) for place in _read_records(conversion, file, 0, None)]
    return damage


def _read_records(conversion: Conversion, file: IO[bytes], at: int, end: int | None) -> list[Damage]:
    records, path = Records(conversion, at), conversion.header.path
    try:
        while piece := file.read(_PIECE if end is None else min(_PIECE, end - at)):
            records.feed(piece)
            at += len(piece)
    except Malformed as error:
        return [Damage(path, records.offset, f"a record {error}; all that follows is skipped")]
    if end is not None and at < end:
        return [
            Damage(path, records.offset, f"the file is cut short, {end - at:,} bytes before its data ends")
        ]
    if records.is_inside_record:
        return [Damage(path, records.offset, "the data is cut short inside a record")]
    return []


class _File:
    def __init__(self, conversion: Conversion, file: IO[bytes]) -> None:
        self._conversion, self._header, self._file = conversion, conversion.header, file
        self._size = file.seek(0, os.SEEK_END)

    def read(self) -> list[Damage]:
        path = self._header.path
        try:
            fields = self._section(0, _FILE_HEADER_SIZE).unpack("16xQQQQQ16x32s")
            attr_size, attrs_at, attrs_size, start, size, features = fields
            self._read_attrs(self._section(attrs_at, attrs_size), attr_size)
        except Malformed as error:
            raise Error(
                f"cannot read {path}: its header {error}, in a file of {self._size:,} bytes"
            ) from None
        self._file.seek(min(start, self._size))
        if not size:
            damage = _read_records(self._conversion, self._file, start, None)
            return damage or [Damage(path, self._size, "perf did not finish the file, so its end is missing")]
        damage = self._read_features(features, start + size) if start + size <= self._size else []
        self._file.seek(min(start, self._size))
        return _read_records(self._conversion, self._file, start, start + size) + damage

    def _section(self, offset: int, size: int) -> Bytes:
        if offset + size > self._size:
            raise Malformed("is cut short")
        if size > MAX_SECTION:
            raise Malformed(f"is larger than the limit of {MAX_SECTION >> 20} MiB")
        self._file.seek(offset)
        return Bytes(self._file.read(size), self._header.order)

    def _read_attrs(self, table: Bytes, size: int) -> None:
        if size <= _SECTION_SIZE or not table.left:
            raise Malformed("declares no event")
        room = self._size
        while table.left:
            attr, ids = table.take(size - _SECTION_SIZE), self._section(*table.unpack("QQ")).data
            if (room := room - len(ids)) < 0:
                raise Malformed("has more ids than fit")
            self._conversion.add_attr(attr, ids)

    def _read_features(self, bitmap: bytes, table: int) -> list[Damage]:
        present, damage = self._features_in(bitmap), []
        for index, feature in enumerate(present):
            offset = table + index * _SECTION_SIZE
            try:
                offset, size = self._section(offset, _SECTION_SIZE).unpack("QQ")
                if offset + size > self._size:
                    raise Malformed("is cut short")
                if feature in header.FEATURES:
                    self._header.add_feature(feature, self._section(offset, size).data)
            except Malformed as error:
                cause = f"the description that follows the samples {error}, so names may be missing"
                damage.append(Damage(self._header.path, min(offset, self._size), cause))
        return damage[:1]

    def _features_in(self, bitmap: bytes) -> list[int]:
        """The numbers of the features in a bitmap.

        The bitmap is made of longs, which have 32 or 64 bits. Every perf sets the bit for the host name, and
        that shows which size is right.
        """
        for form, bits in (("4Q", 64), ("8I", 32)):
            words = Bytes(bitmap, self._header.order).unpack(form)
            present = [n for n in range(256) if words[n // bits] >> n % bits & 1]
            if header.HOSTNAME in present:
                break
        return present
