"""Work out from a trace's declarations where each field lies and what it refers to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from pmutrace.trace.ctf1 import tsdl
from pmutrace.trace.fields import ARRAY, FLOAT, INTEGER, NO_REGISTER, STRING, STRUCT, TEXT, VARIANT, Field
from pmutrace.trace.layout import (
    CONTEXT_ROLES,
    HEADER_ROLES,
    MAX_ALIGN,
    MAX_DEPTH,
    MAX_FIELDS,
    MAX_REGISTERS,
    NS_PER_S,
    ROLES,
    Clock,
    EventLayout,
    Layout,
    MetadataError,
    StreamLayout,
    make_clock,
)

_BASES = {
    **dict.fromkeys((10, "decimal", "dec", "d", "i", "u"), 10),
    **dict.fromkeys((16, "hexadecimal", "hex", "x", "X", "p"), 16),
    **dict.fromkeys((8, "octal", "oct", "o"), 8),
    **dict.fromkeys((2, "binary", "bin", "b"), 2),
}
_BOOLEANS = {1: True, "true": True, "TRUE": True, 0: False, "false": False, "FALSE": False}
_IS_BIG_ENDIAN = {"be": True, "network": True, "le": False}
_FLOAT_BITS = {(8, 24): 32, (11, 53): 64}

_Attributes = dict[str, str | int]


def build(declarations: tsdl.Declarations, counters: frozenset[str]) -> Layout:
    """`counters` names the fields in which 2**64 - 1 means no value."""
    return _Builder(declarations, counters).layout()


def _number(
    attributes: _Attributes, key: str, default: int | None, low: int = 0, high: int = 2**64 - 1
) -> int:
    value = attributes.get(key, default)
    if not isinstance(value, int) or not low <= value <= high:
        found = "missing" if value is None else repr(value)[:40]
        raise MetadataError(f"{key!r} is {found}, and must be a number from {low} to {high}")
    return value


def _alignment(attributes: _Attributes, default: int) -> int:
    align = _number(attributes, "align", default, 1, MAX_ALIGN)
    if align & (align - 1):
        raise MetadataError(f"an alignment of {align} is not a power of two")
    return align


def _clock(attributes: _Attributes) -> Clock:
    frequency = _number(attributes, "freq", NS_PER_S, 1)
    cycles = _number(attributes, "offset", 0, -(2**63))
    return make_clock(frequency, _number(attributes, "offset_s", 0, -(2**63)), cycles)


def _is_character(type_: tsdl.Type, field: Field) -> bool:
    encoding = type_.attributes.get("encoding", "none") if isinstance(type_, tsdl.Scalar) else "none"
    return field.bits == 8 and field.align == 8 and str(encoding).lower() != "none"


def _unprefixed(name: str) -> str:
    """Producers put an underscore before a name so that it cannot be a keyword."""
    return name.removeprefix("_")


def _visible_names(declared: Collection[str]) -> list[str]:
    """The names without their leading underscores. It is kept where two names would otherwise be equal."""
    uses = Counter(map(_unprefixed, declared))
    names = [name if uses[_unprefixed(name)] > 1 else _unprefixed(name) for name in declared]
    return names if len(set(names)) == len(names) else list(declared)


def _restore_dots(payload: Field | None, uri: str) -> None:
    """CTF allows no dot in a field's name, so native/core/tsdl.c lists the names that had some."""
    scheme, _, names = uri.rpartition(":")
    if payload and scheme == "pmutrace:dotted":
        dotted = {name.replace(".", "_"): name for name in names.split(",")}
        for field in payload.members:
            field.name = dotted.get(field.name, field.name)


class _Builder:
    def __init__(self, declarations: tsdl.Declarations, counters: frozenset[str]) -> None:
        self._declarations = declarations
        self._counters = counters
        traces = self._blocks("trace")
        if len(traces) != 1:
            raise MetadataError(f"CTF metadata has one 'trace' block, and this has {len(traces)}")
        self._trace = traces[0]
        if self._trace.attributes.get("byte_order") not in _IS_BIG_ENDIAN:
            raise MetadataError("the trace's byte_order must be 'le' or 'be'")
        self._clocks = {str(b.attributes.get("name")): _clock(b.attributes) for b in self._blocks("clock")}
        self._stream_clock: Clock | None = None
        self._registers = len(ROLES)
        self._size = 0
        self._scope = ""
        # the scopes that a path can start from, in the order of decoding
        self._scopes: dict[str, dict[str, Field]] = {}
        self._open: list[dict[str, Field]] = []  # the members so far of each enclosing structure
        self._members: dict[Field, dict[str, Field]] = {}  # of each structure, by their declared names

    def _blocks(self, keyword: str) -> list[tsdl.Block]:
        return [block for block in self._declarations.blocks if block.keyword == keyword]

    def layout(self) -> Layout:
        header = self._root(self._trace, "trace", "packet.header")
        streams = self._blocks("stream") or [tsdl.Block("stream", {}, {})]
        events: dict[int, list[tsdl.Block]] = {_number(block.attributes, "id", 0): [] for block in streams}
        if len(events) != len(streams):
            raise MetadataError("two streams have the same id")
        for event in self._blocks("event"):
            stream_id = _number(
                event.attributes, "stream_id", next(iter(events)) if len(events) == 1 else None
            )
            if stream_id not in events:
                raise MetadataError(f"an event belongs to stream {stream_id}, which is not declared")
            events[stream_id].append(event)
        built = [self._stream(block, id_, events[id_]) for block, id_ in zip(streams, events, strict=True)]
        built.sort(key=lambda stream: stream.id)
        uuid = str(self._trace.attributes.get("uuid", "")).lower()
        return Layout(uuid, header, tuple(built), self._registers, self._declarations.is_cut_short)

    def _stream(self, block: tsdl.Block, id_: int, event_blocks: list[tsdl.Block]) -> StreamLayout:
        self._stream_clock = None
        self._scopes = {name: scope for name, scope in self._scopes.items() if name.startswith("trace.")}
        packet, header, common = (
            self._root(block, "stream", key) for key in ("packet.context", "event.header", "event.context")
        )
        clock = self._stream_clock
        shared = [field for field in (packet.members if packet else ()) if not 0 <= field.store < len(ROLES)]
        shared += common.members if common else ()
        events = {}
        for event in event_blocks:
            name = event.attributes.get("name")
            if name is None:
                raise MetadataError("an event has no name")
            try:
                context, payload = (self._root(event, "event", key) for key in ("context", "fields"))
            except MetadataError as error:
                raise MetadataError(f"in event {name!r}: {error}") from None
            self._scopes.pop("event.context", None)
            self._scopes.pop("event.fields", None)
            self._count_fields(1 + len(shared))
            _restore_dots(payload, str(event.attributes.get("model.emf.uri", "")))
            contexts = (*shared, *(context.members if context else ()))
            fields = contexts + (payload.members if payload else ())
            event_id = _number(event.attributes, "id", 0)
            if event_id in events:
                raise MetadataError(f"two events of stream {id_} have the id {event_id}")
            events[event_id] = EventLayout(event_id, str(name), context, payload, fields, len(contexts))
        return StreamLayout(id_, packet, header, common, clock, tuple(events[key] for key in sorted(events)))

    def _root(self, block: tsdl.Block, prefix: str, key: str) -> Field | None:
        type_ = block.types.get(key)
        if type_ is None:
            return None
        self._scope = f"{prefix}.{key}"
        if not isinstance(type_, tsdl.Struct):
            raise MetadataError(f"{self._scope} must be a structure")
        return self._field("", type_, 0)

    def _count_fields(self, fields: int) -> None:
        self._size += fields
        if self._size > MAX_FIELDS:
            raise MetadataError(f"it has more fields and labels than the limit of {MAX_FIELDS:,}")

    def _field(self, name: str, type_: tsdl.Type, depth: int) -> Field:
        self._count_fields(1)
        if depth > MAX_DEPTH:
            raise MetadataError(f"types are nested deeper than the limit of {MAX_DEPTH}")
        if isinstance(type_, tsdl.Scalar):
            return self._scalar(name, type_, depth)
        if isinstance(type_, tsdl.Enum):
            return self._enum(name, type_, depth)
        if isinstance(type_, tsdl.Array):
            return self._array(name, type_, depth)
        if isinstance(type_, tsdl.Struct):
            return self._struct(name, type_, depth)
        return self._variant(name, type_, depth)

    def _scalar(self, name: str, type_: tsdl.Scalar, depth: int) -> Field:
        if type_.keyword == "string":
            return Field(name, STRING, 8)
        attributes = type_.attributes
        field = Field(name, INTEGER if type_.keyword == "integer" else FLOAT)
        if field.kind == INTEGER:
            field.bits = _number(attributes, "size", None, 1, 64)
            signed, base = attributes.get("signed", 0), attributes.get("base", 10)
            if signed not in _BOOLEANS or base not in _BASES:
                raise MetadataError(f"integer {name!r} has an unknown value for 'signed' or 'base'")
            field.signed, field.base = _BOOLEANS[signed], _BASES[base]
            self._give_role(field, attributes.get("map"), depth)
        else:
            digits = _number(attributes, "exp_dig", None), _number(attributes, "mant_dig", None)
            if digits not in _FLOAT_BITS:
                raise MetadataError(f"{name!r} is a floating-point number of neither 32 nor 64 bits")
            field.bits = _FLOAT_BITS[digits]
        field.align = _alignment(attributes, 1 if field.bits % 8 else 8)
        order = attributes.get("byte_order", "native")
        order = self._trace.attributes["byte_order"] if order == "native" else order
        if order not in _IS_BIG_ENDIAN:
            raise MetadataError(f"{name!r} has an unknown byte_order")
        field.big_endian = _IS_BIG_ENDIAN[str(order)]
        return field

    def _give_role(self, field: Field, mapping: str | int | None, depth: int) -> None:
        name, scope = field.name, self._scope
        roles = {"trace.packet.header": HEADER_ROLES, "stream.packet.context": CONTEXT_ROLES}.get(scope, ())
        in_header = scope == "stream.event.header"
        # LTTng's event headers repeat `id` and `timestamp` inside a variant, and the last one counts.
        if (depth == 1 and name in roles) or (in_header and name == "id"):
            field.store = ROLES.index(name)
        field.is_counter = name in self._counters and depth == 1 and field.bits == 64 and not field.signed

        begins_packet = field.store == ROLES.index("timestamp_begin")
        if not (in_header or begins_packet):
            return
        if mapping is not None:
            clock = self._clocks.get(str(mapping).removeprefix("clock.").removesuffix(".value"))
            if clock is None:
                raise MetadataError(f"{name!r} maps to {mapping!r}, which is not a declared clock")
        elif begins_packet or name == "timestamp":
            clock = self._stream_clock or next(iter(self._clocks.values()), Clock(NS_PER_S, 0))
        else:
            return
        if self._stream_clock not in (None, clock):
            raise MetadataError("a stream has timestamps from two clocks")
        field.is_clock, self._stream_clock = True, clock

    def _enum(self, name: str, type_: tsdl.Enum, depth: int) -> Field:
        field = (
            self._field(name, type_.container, depth) if isinstance(type_.container, tsdl.Scalar) else None
        )
        if field is None or field.kind != INTEGER:
            raise MetadataError(f"enumeration {name!r} is not held in an integer")
        self._count_fields(len(type_.labels))
        least, most = (-(2**63), 2**63 - 1) if field.signed else (0, 2**64 - 1)
        ranges: dict[str, list[tuple[str, int, int]]] = {}
        for label, low, high in type_.labels:
            if not least <= low <= high <= most:
                raise MetadataError(f"label {label!r} of {name!r} has a range that its integer cannot hold")
            ranges.setdefault(label, []).append((label, low, high))
        field.labels = tuple(entry for entries in ranges.values() for entry in entries)
        return field

    def _array(self, name: str, type_: tsdl.Array, depth: int) -> Field:
        field, length = Field(name, ARRAY), type_.length
        if isinstance(length, str) and length.startswith("env."):
            length = _number(self._declarations.env, length.removeprefix("env."), None)
        if isinstance(length, str):
            field.source = self._find_earlier_integer(name, length).store
        else:
            field.length = _number({"length": length}, "length", None)
        element = self._field("", type_.element, depth + 1)
        field.align = element.align
        if _is_character(type_.element, element):
            field.kind = TEXT
        else:
            field.members = (element,)
        return field

    def _struct(self, name: str, type_: tsdl.Struct, depth: int) -> Field:
        field = Field(name, STRUCT)
        members = self._members[field] = {}
        if depth == 0:
            self._scopes[self._scope] = members
        elif name:
            # A path may lead into this structure before all of its members are built.
            self._open[-1].setdefault(f"{name}.", field)
        self._open.append(members)
        for visible, (declared, member) in zip(
            _visible_names(type_.members), type_.members.items(), strict=True
        ):
            members[declared] = self._field(visible, member, depth + 1)
        self._open.pop()
        field.members = tuple(member for declared, member in members.items() if declared in type_.members)
        field.align = max(
            [_alignment({"align": type_.align}, 1), *(member.align for member in field.members)]
        )
        return field

    def _variant(self, name: str, type_: tsdl.Variant, depth: int) -> Field:
        tag = self._find_earlier_integer(name, type_.tag) if type_.tag else None
        if tag is None or not tag.labels:
            raise MetadataError(f"variant {name!r} needs an enumeration as its tag")
        field = Field(name, VARIANT)
        field.source, field.signed = tag.store, tag.signed
        options = type_.options
        field.members = tuple(
            self._field(_unprefixed(key), option, depth + 1) for key, option in options.items()
        )
        self._count_fields(len(tag.labels))
        indexes = {_unprefixed(key): i for i, key in enumerate(options)} | {
            key: i for i, key in enumerate(options)
        }
        chosen = (
            (indexes.get(label, indexes.get(_unprefixed(label))), low, high)
            for label, low, high in tag.labels
        )
        field.choices = tuple((index, low, high) for index, low, high in chosen if index is not None)
        return field

    def _find_earlier_integer(self, name: str, path: str) -> Field:
        """The earlier integer field that a path names. It is given a register if it has none."""
        starts, rest = [*reversed(self._open), *reversed(self._scopes.values())], path
        for scope, members in self._scopes.items():
            if path.startswith(f"{scope}."):
                starts, rest = [members], path.removeprefix(f"{scope}.")
        target = next(filter(None, (self._follow(members, rest) for members in starts)), None)
        if target is None or target.kind != INTEGER:
            raise MetadataError(f"{name!r} depends on {path[:80]!r}, which is not an integer before it")
        if target.store == NO_REGISTER:
            if self._registers == MAX_REGISTERS:
                raise MetadataError(f"it has more lengths and tags than the limit of {MAX_REGISTERS:,}")
            target.store = self._registers
            self._registers += 1
        return target

    def _follow(self, members: dict[str, Field], path: str) -> Field | None:
        field = None
        for word in path.split("."):
            spellings = (word, f"_{word}", _unprefixed(word), f"{_unprefixed(word)}.")
            field = next((members[spelling] for spelling in spellings if spelling in members), None)
            if field is None:
                return None
            members = self._members.get(field, {})
        return field
