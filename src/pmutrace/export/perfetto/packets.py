"""The packets of Perfetto's protobuf format, written as they are made."""

from __future__ import annotations

import itertools
import json

from pmutrace.errors import Error

try:
    from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos
except ImportError:
    raise Error("this format needs Perfetto's protos: pip install 'pmutrace[perfetto]'") from None

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, BinaryIO

    Arguments = Iterable[tuple[str, object]]

_BEGIN, _END = protos.TrackEvent.TYPE_SLICE_BEGIN, protos.TrackEvent.TYPE_SLICE_END
_INSTANT, _COUNTER = protos.TrackEvent.TYPE_INSTANT, protos.TrackEvent.TYPE_COUNTER
_MAX_INTERNED = 100_000
_TRACKS_PER_MACHINE = 2**32
_INT64_END = 2**63


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class InternedText(int):
    """The number of a text that was written earlier, as the value of an argument."""


class Packets:
    """One machine's sequence of packets. Perfetto sorts them, keeping the order of those with one time."""

    def __init__(self, file: BinaryIO, machine: int) -> None:
        self._file, self._machine = file, machine
        self._tracks = itertools.count(machine * _TRACKS_PER_MACHINE + 1)
        self._event_names: dict[str, int] = {}
        self._argument_names: dict[str, int] = {}
        self._begin_batch()
        self.packet().sequence_flags = protos.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED

    def packet(self) -> Any:
        packet = self._add()
        packet.trusted_packet_sequence_id = self._machine + 1
        if self._machine:
            packet.machine_id = self._machine
        return packet

    def flush(self) -> None:
        """Traces that are put end to end are one trace."""
        self._file.write(self._batch.SerializeToString())
        self._begin_batch()

    def track(self, **descriptor: object) -> int:
        uuid = next(self._tracks)
        self.packet().track_descriptor.CopyFrom(protos.TrackDescriptor(uuid=uuid, **descriptor))
        return uuid

    def begin(self, track: int, time: int, name: str, arguments: Arguments = ()) -> None:
        self._named(_BEGIN, track, time, name, arguments)

    def end(self, track: int, time: int) -> None:
        packet = self.packet()
        packet.timestamp = time
        event = packet.track_event
        event.type, event.track_uuid = _END, track

    def instant(self, track: int, time: int, name: str, arguments: Arguments = ()) -> None:
        self._named(_INSTANT, track, time, name, arguments)

    def sample(self, time: int, cpu: int, pid: int, tid: int, stack: int) -> None:
        """Perfetto draws a flame graph of the samples that are selected."""
        packet = self.packet()
        packet.timestamp = time
        sample = packet.perf_sample
        sample.cpu, sample.pid, sample.tid, sample.callstack_iid = cpu, pid, tid, stack

    def count(self, track: int, time: int, value: int) -> None:
        packet = self.packet()
        packet.timestamp = time
        event = packet.track_event
        event.type, event.track_uuid = _COUNTER, track
        if value < _INT64_END:
            event.counter_value = value
        else:
            event.double_counter_value = value

    def kernel_event(self, cpu: int, time: int, tid: int) -> Any:
        event = self.packet().ftrace_events
        event.cpu = cpu
        return event.event.add(timestamp=time, pid=tid)

    def _begin_batch(self) -> None:
        self._batch = protos.Trace()
        self._add = self._batch.packet.add

    def _named(self, kind: int, track: int, time: int, name: str, arguments: Arguments) -> None:
        packet = self.packet()
        packet.timestamp = time
        event = packet.track_event
        event.type, event.track_uuid = kind, track
        if number := self._event_names.get(name) or _intern(self._event_names, name, packet, "event_names"):
            event.name_iid = number
        else:
            event.name = encodable(name)
        for key, value in arguments:
            argument = event.debug_annotations.add()
            known = self._argument_names
            if number := known.get(key) or _intern(known, key, packet, "debug_annotation_names"):
                argument.name_iid = number
            else:
                argument.name = encodable(key)
            if type(value) is InternedText:
                argument.string_value_iid = value
            elif type(value) is int:
                if value < _INT64_END:
                    argument.int_value = value
                else:
                    argument.uint_value = value
            elif isinstance(value, float):
                argument.double_value = value
            elif isinstance(value, bool):
                argument.bool_value = value
            else:
                argument.string_value = value if isinstance(value, str) else json.dumps(value, default=list)


def _intern(known: dict[str, int], name: str, packet: Any, table: str) -> int:
    """A number that stands for the name from this packet on, or 0."""
    if len(known) >= _MAX_INTERNED:
        return 0
    number = known[name] = len(known) + 1
    getattr(packet.interned_data, table).add(iid=number, name=encodable(name))
    return number
