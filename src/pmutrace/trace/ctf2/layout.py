"""Put a trace's layout together from the fragments of its CTF 2 metadata."""

from __future__ import annotations

from typing import NamedTuple

from pmutrace.trace.ctf2.field_classes import FieldBuilder
from pmutrace.trace.ctf2.fragments import Metadata
from pmutrace.trace.ctf2.schema import SCOPES, Object
from pmutrace.trace.fields import Field
from pmutrace.trace.layout import ROLES, Clock, EventLayout, Layout, MetadataError, StreamLayout, make_clock

_NO_NAME = "<unknown>"  # as Babeltrace prints it


class _Stream(NamedTuple):
    layout: StreamLayout  # without its events
    roots: dict[str, Field]
    shared: tuple[Field, ...]  # the contexts that a user sees in each of its events
    events: dict[int, EventLayout]


def build(metadata: Metadata, counters: frozenset[str]) -> Layout:
    """`counters` names the fields in which 2**64 - 1 means no value."""
    builder, offset = _Builder(counters), 0
    try:
        for index, (offset, body) in enumerate(metadata.fragments):  # noqa: B007
            if (body["type"] == "preamble") != (index == 0):
                raise MetadataError("the first fragment must be the preamble, and no other may be")
            _FRAGMENTS[body["type"]](builder, body)
        return builder.finish(metadata.is_cut_short)
    except MetadataError as error:
        raise MetadataError(str(error), offset) from None


def _identity(body: Object) -> str:
    return repr([body.get(key) for key in ("uid", "namespace", "name")])


def _has_role(field: Field) -> bool:
    return any(0 <= register < len(ROLES) for register in (field.store, *field.copies))


def _members(scope: Field | None) -> tuple[Field, ...]:
    return scope.members if scope else ()


class _Builder:
    def __init__(self, counters: frozenset[str]) -> None:
        self._fields = FieldBuilder(counters)
        self._identity = ""
        self._has_trace_class = False
        self._header: Field | None = None
        self._clocks: dict[str, Clock] = {}
        self._streams: dict[int, _Stream] = {}

    def preamble(self, body: Object) -> None:
        if "uuid" in body:
            self._fields.uuid = bytes(body["uuid"])
            self._identity = self._fields.uuid.hex()

    def alias(self, body: Object) -> None:
        if body["name"] in self._fields.aliases:
            raise MetadataError(f"two field class aliases are called {body['name'][:60]!a}")
        self._fields.check_aliases_in(body["field-class"])
        self._fields.aliases[body["name"]] = self._fields.resolve(body["field-class"])

    def trace(self, body: Object) -> None:
        if self._has_trace_class or self._streams:
            raise MetadataError("there may be one trace class, before every data stream class")
        self._has_trace_class = True
        if "uid" in body:
            self._identity = _identity(body) + self._identity
        self._header = self._fields.scope(SCOPES[0], body.get("packet-header-field-class"))

    def clock(self, body: Object) -> None:
        if body["id"] in self._clocks:
            raise MetadataError(f"two clock classes have the id {body['id'][:60]!a}")
        offset, origin = body.get("offset-from-origin", {}), body.get("origin")
        if offset.get("cycles", 0) >= body["frequency"]:
            raise MetadataError("the cycles of a clock's offset must be fewer than its frequency")
        if origin is None:  # Its times can be compared only with those of the same clock.
            origin = f"unknown {_identity(body)}"
        elif origin != "unix-epoch":
            origin = _identity(origin)
        self._clocks[body["id"]] = make_clock(
            body["frequency"],
            offset.get("seconds", 0),
            offset.get("cycles", 0),
            origin.removeprefix("unix-epoch"),
        )

    def stream(self, body: Object) -> None:
        id_, clock_id = body.get("id", 0), body.get("default-clock-class-id")
        if id_ in self._streams:
            raise MetadataError(f"two data stream classes have the id {id_}")
        if clock_id is not None and clock_id not in self._clocks:
            raise MetadataError(f"no clock class before this data stream class has the id {clock_id[:60]!a}")
        self._fields.has_clock = clock_id is not None
        roots = self._fields.locations.roots = {SCOPES[0]: self._header} if self._header else {}
        packet, header, common = (
            self._fields.scope(key, body.get(f"{key}-field-class")) for key in SCOPES[1:4]
        )
        shared = (*(field for field in _members(packet) if not _has_role(field)), *_members(common))
        clock = None if clock_id is None else self._clocks[clock_id]
        self._streams[id_] = _Stream(StreamLayout(id_, packet, header, common, clock, ()), roots, shared, {})

    def event(self, body: Object) -> None:
        id_, stream_id, name = (
            body.get("id", 0),
            body.get("data-stream-class-id", 0),
            body.get("name", _NO_NAME),
        )
        if stream_id not in self._streams:
            raise MetadataError(f"no data stream class before event {name[:60]!a} has the id {stream_id}")
        stream = self._streams[stream_id]
        if id_ in stream.events:
            raise MetadataError(f"two events of data stream class {stream_id} have the id {id_}")
        self._fields.locations.roots = dict(stream.roots)
        try:
            context = self._fields.scope(SCOPES[4], body.get("specific-context-field-class"))
            payload = self._fields.scope(SCOPES[5], body.get("payload-field-class"))
        except MetadataError as error:
            raise MetadataError(f"in event {name[:60]!a}, {error}") from None
        self._fields.count_fields(1 + len(stream.shared))
        contexts = stream.shared + _members(context)
        stream.events[id_] = EventLayout(
            id_, name, context, payload, contexts + _members(payload), len(contexts)
        )

    def finish(self, is_cut_short: bool) -> Layout:
        if not self._streams:
            cut = "is cut short, and " if is_cut_short else ""
            raise MetadataError(f"it {cut}declares no data stream class")
        self._fields.finish()
        locations, ids = self._fields.locations, sorted(self._streams)
        if ROLES.index("stream_id") not in locations.last_with_role and 0 in self._streams:
            ids = [0]  # A packet that names no stream class belongs to class 0.
        streams = tuple(
            stream.layout._replace(events=tuple(stream.events[key] for key in sorted(stream.events)))
            for stream in (self._streams[id_] for id_ in ids)
        )
        return Layout(self._identity, self._header, streams, locations.registers, is_cut_short)


_FRAGMENTS = {
    "preamble": _Builder.preamble,
    "field-class-alias": _Builder.alias,
    "trace-class": _Builder.trace,
    "clock-class": _Builder.clock,
    "data-stream-class": _Builder.stream,
    "event-record-class": _Builder.event,
}
