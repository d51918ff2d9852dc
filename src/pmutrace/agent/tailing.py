"""Read the new events of traces that are still being written, as `tail -f` does."""

from __future__ import annotations

import os
import struct

from pmutrace.agent import files
from pmutrace.agent.stream_files import HEADER_SIZE, MAX_METADATA, File, Folder, Packet
from pmutrace.tuples import NamedTuple

_MAX_WAITING = 4 << 20  # How many bytes of one stream may be read ahead of the caller.
_MAX_DEPTH = 8
_MAX_PACKETS_KNOWN = 100_000
_EVENT_HEADER = struct.Struct("<HQ")
_SEQUENCE_SIZE = 8


class Piece(NamedTuple):
    """Some consecutive events of one packet."""

    begin: int
    end: int
    context: bytes  # The fields of the packet's context that follow those of a Packet.
    events: bytes
    header: Packet

    def packet(self, instance: int) -> bytes:
        size = 8 * (HEADER_SIZE + len(self.context) + len(self.events))
        magic, stream_id = self.header[:2]
        header = Packet(magic, stream_id, instance, self.begin, self.end, size, size, 0)
        return header.pack() + self.context + self.events


class Stream:
    """What has been read from one stream. The caller removes the pieces that it has used."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.lost = 0
        self.is_behind = False  # Its files hold events that have not been read yet.


class Source:
    """One trace: a folder with a metadata file. It stays the same when rotation moves its files."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = ""
        self.metadata = b""
        self.streams: list[Stream] = []
        self.newest: dict[int, Stream] = {}  # by instance id


class _Place:
    """How far a file has been read."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.offset = 0
        self.taken = 0  # How many bytes of events have been read from the packet at `offset`.


class Tail:
    """The traces that pmutrace writes under some folders, which need not exist yet."""

    def __init__(self, *tops: str) -> None:
        self.sources: dict[str, Source] = {}
        self.has_missed_files = False
        self._tops = tops
        self._places: dict[tuple[str, str], _Place] = {}
        self._last_numbers: dict[Stream, int] = {}
        # When a recording ends, the packets of many processes are merged into one folder. They must not be
        # read twice. So this has the bytes read from each recent packet, by channel and first timestamp.
        self._taken: dict[tuple[str, int], int] = {}
        self._found: set[tuple[str, str]] = set()  # The files that the last `look` found.
        self._finished_chunks: set[str] = set()

    def streams(self) -> list[Stream]:
        return [stream for source in self.sources.values() for stream in source.streams]

    def forget_missing(self) -> None:
        """Forget the files that the last `look` did not find. Call this only if they cannot come back."""
        self._places = {key: place for key, place in self._places.items() if key in self._found}
        names = {name for name, _ in self._found}
        self.sources = {name: source for name, source in self.sources.items() if name in names}
        self._last_numbers = {each: self._last_numbers[each] for each in self.streams()}

    def look(self) -> None:
        """Add the new events of all traces to their streams' `pieces`."""
        self._found.clear()
        for stream in self.streams():
            stream.is_behind = False
        for top in self._tops:
            try:
                with Folder(os.path.realpath(top)) as folder:
                    self._walk(folder, os.path.realpath(top), 0)
            except FileNotFoundError:
                continue

    def _walk(self, folder: Folder, path: str, depth: int) -> None:
        names = folder.names()
        if files.METADATA in names:
            self._read_trace(folder, path)
            return
        is_archives = folder.name == files.ARCHIVES
        # Older files first: the archives, the chunk that is being filled, and then what is being written.
        for name in sorted(names, key=lambda name: (name != files.ARCHIVES, _chunk_number(name), name)):
            inner = f"{path}/{name}"
            is_hidden = name[0] == "." and not name.startswith(files.CHUNK_DRAFT)
            if is_hidden or depth == _MAX_DEPTH or inner in self._finished_chunks:
                continue
            try:
                with Folder(name, folder) as child:
                    self._walk(child, inner, depth + 1)
            except OSError:
                continue  # It is a file, or it has just been moved, and the next look will find it.
            if is_archives and not any(stream.is_behind for stream in self.streams()):
                self._finished_chunks.add(inner)

    def _read_trace(self, folder: Folder, path: str) -> None:
        name = "/".join(path.split("/")[-2:])
        source = self.sources.get(name) or self.sources.setdefault(name, Source(name))
        source.path = path
        source.metadata = source.metadata or folder.read(files.METADATA, MAX_METADATA)
        self._found.add((name, files.METADATA))
        has_grown = False
        for file_name in folder.stream_names():
            self._found.add((name, file_name))
            with folder.open(file_name) as file:
                if place := self._places.get((name, file_name)) or self._add(source, file_name, file):
                    has_grown |= self._read_file(source, file, place)
            if has_grown:  # Read the metadata after the events, so that it declares them all.
                source.metadata = max(source.metadata, folder.read(files.METADATA, MAX_METADATA), key=len)
                has_grown = False

    def _add(self, source: Source, name: str, file: File) -> _Place | None:
        if not (found := next(file.packets(), None)):
            return None
        first = found[1]
        stream = source.newest.get(first.stream_instance_id)
        is_opening = first.content_size // 8 <= _head_size(source) and not first.discarded
        if not stream or (is_opening and stream.lost):
            source.streams.append(stream := Stream())
            source.newest[first.stream_instance_id] = stream
        number = files.file_number(name)
        self.has_missed_files |= number > self._last_numbers.get(stream, number) + 1 and not is_opening
        self._last_numbers[stream] = number
        place = self._places[source.name, name] = _Place(stream)
        return place

    def _read_file(self, source: Source, file: File, place: _Place) -> bool:
        stream, head_size, count = place.stream, _head_size(source), len(place.stream.pieces)
        # A packet may grow or be split until a later one has events. So find the last with events first.
        last = -1
        for offset, packet in file.packets(place.offset):
            stream.lost = max(stream.lost, packet.discarded)
            if packet.content_size // 8 > head_size:
                last = offset
                if offset - place.offset > 2 * _MAX_WAITING:
                    break
        waiting = sum(len(piece.events) for piece in stream.pieces)
        for offset, packet in file.packets(place.offset):
            if offset > last:
                break
            if stream.is_behind or waiting > _MAX_WAITING:
                stream.is_behind = True
                break
            if offset != place.offset:
                place.offset, place.taken = offset, 0
            if packet.content_size // 8 > head_size and (piece := self._take(source, file, place, packet)):
                stream.pieces.append(piece)
                waiting += len(piece.events)
        return len(stream.pieces) > count

    def _take(self, source: Source, file: File, place: _Place, packet: Packet) -> Piece | None:
        head_size, offset = _head_size(source), place.offset
        start = file.read(head_size + _EVENT_HEADER.size, offset)[HEADER_SIZE:]
        if len(start) < head_size - HEADER_SIZE + _EVENT_HEADER.size:
            return None
        context, first_time = start[: -_EVENT_HEADER.size], _time_of(start[-_EVENT_HEADER.size :])
        if _is_per_cpu(source):
            context = bytes(_SEQUENCE_SIZE) + context[_SEQUENCE_SIZE:]
        key = (source.name.rsplit("-", 2)[0], first_time)
        taken = self._taken.get(key, 0) if "-merged-" in source.name else place.taken
        size = packet.content_size // 8 - head_size - taken
        if size < _EVENT_HEADER.size or len(events := file.read(size, offset + head_size + taken)) < size:
            return None
        self._taken[key] = place.taken = taken + size
        if len(self._taken) > _MAX_PACKETS_KNOWN:
            self._taken = dict(list(self._taken.items())[_MAX_PACKETS_KNOWN // 2 :])
        return Piece(_time_of(events), file.latest_end(offset, packet), context, events, packet)


def _time_of(events: bytes) -> int:
    time: int = _EVENT_HEADER.unpack_from(events)[1]
    return time


def _chunk_number(name: str) -> int:
    number = name.rpartition("-")[2]
    return int(number) if number.isdecimal() and len(number) < 20 else 2**64


def _is_per_cpu(source: Source) -> bool:
    return b" packet_seq_num;\n" in source.metadata[:8192]


def _head_size(source: Source) -> int:
    """The size of a packet's header and context, in bytes."""
    if _is_per_cpu(source):
        return HEADER_SIZE + _SEQUENCE_SIZE + 4
    return HEADER_SIZE + 4 * (b"} vpid;\n" in source.metadata[:8192])
