"""The packets that Python writes: tracks, names and stacks. native/perfetto writes those of events."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, BinaryIO

from pmutrace.errors import Error

try:
    from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos
except ImportError:
    raise Error("this format needs Perfetto's protos: pip install 'pmutrace[perfetto]'") from None

_TRACKS_PER_MACHINE = 2**32
_INT64_END = 2**63


def encodable(text: str) -> str:
    """Escape surrogates, which protobuf's strings cannot hold."""
    return text.encode(errors="backslashreplace").decode()


class Packets:
    """One machine's sequence of packets.

    Perfetto sorts packets by time, and keeps the order of those that have the same time. Tracks and names get
    even numbers here and odd numbers in C, so the two never clash.
    """

    def __init__(self, file: BinaryIO, machine: int) -> None:
        self._file, self.machine = file, machine
        self._tracks = itertools.count(machine * _TRACKS_PER_MACHINE + 2, 2)
        self.last_odd_track, self.last_odd_name = machine * _TRACKS_PER_MACHINE + 1, 1
        self._event_names: dict[str, int] = {}
        self._argument_names: dict[str, int] = {}
        self._batch = protos.Trace()
        self.packet().sequence_flags = protos.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED

    def packet(self) -> Any:
        packet = self._batch.packet.add(trusted_packet_sequence_id=self.machine + 1)
        if self.machine:
            packet.machine_id = self.machine
        return packet

    def flush(self, following: bytes = b"") -> None:
        """Write the packets made so far, then `following`. Perfetto reads joined traces as one trace."""
        self._file.write(self._batch.SerializeToString())
        self._file.write(following)
        self._batch = protos.Trace()

    def track(self, **descriptor: object) -> int:
        uuid = next(self._tracks)
        self.packet().track_descriptor.CopyFrom(protos.TrackDescriptor(uuid=uuid, **descriptor))
        return uuid

    def event_name(self, name: str) -> int:
        return self._event_names.get(name) or self._intern(self._event_names, name, "event_names")

    def argument_name(self, name: str) -> int:
        known = self._argument_names
        return known.get(name) or self._intern(known, name, "debug_annotation_names")

    def instant(self, track: int, time: int, name: str, arguments: Mapping[str, int | str]) -> None:
        packet = self.packet()
        packet.timestamp = time
        event = packet.track_event
        event.type, event.track_uuid, event.name = protos.TrackEvent.TYPE_INSTANT, track, name
        for key, value in arguments.items():
            kind = "string" if isinstance(value, str) else "int" if value < _INT64_END else "uint"
            event.debug_annotations.add(name=key, **{f"{kind}_value": value})

    def _intern(self, known: dict[str, int], name: str, table: str) -> int:
        """A number that stands for the name from here on."""
        number = known[name] = 2 * len(known) + 2
        getattr(self.packet().interned_data, table).add(iid=number, name=encodable(name))
        return number
