"""Turn CTF 2's field classes into the decoder's fields."""

from __future__ import annotations

from pmutrace.trace.ctf2.locations import Locations
from pmutrace.trace.ctf2.schema import ENCODINGS, Object
from pmutrace.trace.fields import (
    ABSENT,
    ARRAY,
    BIT_MAP,
    BLOB,
    BOOLEAN,
    FLOAT,
    INTEGER,
    MAPPED,
    NO_REGISTER,
    STRING,
    STRUCT,
    TEXT,
    VARIANT,
    Field,
)
from pmutrace.trace.layout import MAX_DEPTH, MAX_FIELDS, ROLES, MetadataError

# The register of each role that a scope may have. A timestamp in an event's header only moves the clock.
_ROLES = {
    ("packet-header", "packet-magic-number"): ROLES.index("magic"),
    ("packet-header", "data-stream-class-id"): ROLES.index("stream_id"),
    ("packet-header", "data-stream-id"): ROLES.index("stream_instance_id"),
    ("packet-context", "default-clock-timestamp"): ROLES.index("timestamp_begin"),
    ("packet-context", "packet-end-default-clock-timestamp"): ROLES.index("timestamp_end"),
    ("packet-context", "packet-content-length"): ROLES.index("content_size"),
    ("packet-context", "packet-total-length"): ROLES.index("packet_size"),
    ("packet-context", "discarded-event-record-counter-snapshot"): ROLES.index("events_discarded"),
    ("packet-context", "packet-sequence-number"): ROLES.index("packet_seq_num"),
    ("event-record-header", "event-record-class-id"): ROLES.index("id"),
    ("event-record-header", "default-clock-timestamp"): NO_REGISTER,
}
_UNSIGNED, _SIGNED, _BOOLEAN = "an unsigned integer", "a signed integer", "a boolean"
_VALUE_RANGES = {_UNSIGNED: (0, 2**64 - 1), _SIGNED: (-(2**63), 2**63 - 1)}


class FieldBuilder:
    """Builds the scopes of one trace, each after those that are decoded before it."""

    def __init__(self, counters: frozenset[str]) -> None:
        self._counters = counters
        self._size = 0
        # For each field that can give a length or choose an option: _UNSIGNED, _SIGNED or _BOOLEAN.
        self._categories: dict[Field, str] = {}
        self._fixed: list[Field] = []
        self.aliases: dict[str, Object] = {}
        self.locations = Locations(self.count_fields)
        self.uuid = b""
        self.has_clock = False

    def count_fields(self, fields: int) -> None:
        self._size += fields
        if self._size > MAX_FIELDS:
            raise MetadataError(f"it has more fields and labels than the limit of {MAX_FIELDS:,}")

    def resolve(self, class_: Object | str) -> Object:
        if not isinstance(class_, str):
            return class_
        if class_ not in self.aliases:
            raise MetadataError(f"no field class alias before it is called {class_[:60]!a}")
        return self.aliases[class_]

    def check_aliases_in(self, class_: Object | str) -> None:
        """Check that an alias uses only the aliases before it, so that none can contain itself."""
        if isinstance(class_, str):
            self.resolve(class_)
            return
        for holder in (class_, *class_.get("member-classes", ()), *class_.get("options", ())):
            for key in holder.keys() & {"field-class", "element-field-class"}:
                self.check_aliases_in(holder[key])

    def scope(self, scope: str, class_: Object | str | None) -> Field | None:
        if class_ is None:
            return None
        locations = self.locations
        locations.scope = scope
        try:
            if self.resolve(class_)["type"] != "structure":
                raise MetadataError("it must be a structure")
            locations.roots[scope] = root = self._field("", class_)
        except MetadataError as error:
            path = "/".join([scope, *(field.name[:60] for field in locations.open if field.name)])
            raise MetadataError(f"{path[:200]!a}: {error}") from None
        return root

    def finish(self) -> None:
        """Turn on the check that no byte has fields of both byte orders, if this trace could have such a
        byte.
        """
        partial = [field for field in self._fixed if field.bits % 8 or field.align % 8]
        if len({field.big_endian for field in partial}) > 1 and any(field.bits % 8 for field in partial):
            for field in partial:
                field.checks_order = True

    def _field(self, name: str, class_: Object | str) -> Field:
        self.count_fields(1)
        if len(self.locations.open) > MAX_DEPTH:
            raise MetadataError(f"field classes are nested deeper than the limit of {MAX_DEPTH}")
        class_ = self.resolve(class_)
        kind, fill = _TYPES[class_["type"]]
        field = Field(name, kind)
        self.locations.open.append(field)
        fill(self, field, class_)
        self.locations.open.pop()
        return field

    def _fixed_length(self, field: Field, class_: Object) -> None:
        field.bits, field.align = class_["length"], class_.get("alignment", 1)
        field.big_endian = class_["byte-order"] == "big-endian"
        field.is_reversed = class_.get("bit-order") == (
            "first-to-last" if field.big_endian else "last-to-first"
        )
        self._fixed.append(field)

    def _bit_array(self, field: Field, class_: Object) -> None:
        self._fixed_length(field, class_)
        field.base = 16

    def _bit_map(self, field: Field, class_: Object) -> None:
        self._bit_array(field, class_)
        flags = []
        for name, ranges in sorted(class_["flags"].items()):
            self.count_fields(len(ranges))
            mask = 0
            for low, high in ranges:
                mask |= (2 << high) - (1 << low)
            if mask >> field.bits:
                raise MetadataError(f"flag {name[:60]!a} has a bit past the map's {field.bits}")
            flags.append((name, mask, 0))
        field.form, field.flags = BIT_MAP, tuple(flags)

    def _boolean(self, field: Field, class_: Object) -> None:
        self._fixed_length(field, class_)
        field.form, self._categories[field] = BOOLEAN, _BOOLEAN

    def _integer(self, field: Field, class_: Object) -> None:
        if "length" in class_:
            self._fixed_length(field, class_)
        else:
            field.bits, field.align, field.is_variable = 64, 8, True
        field.signed = "unsigned" not in class_["type"]
        field.base = class_.get("preferred-display-base", 10)
        self._categories[field] = _SIGNED if field.signed else _UNSIGNED
        if mappings := class_.get("mappings"):
            self.count_fields(sum(map(len, mappings.values())))
            field.form = MAPPED
            field.labels = tuple((name, low, high) for name, pairs in mappings.items() for low, high in pairs)
        is_top = len(self.locations.open) == 2
        field.is_counter = field.name in self._counters and is_top and field.bits == 64 and not field.signed
        self.count_fields(len(class_.get("roles", ())))
        for role in dict.fromkeys(class_.get("roles", ())):
            self._give_role(field, role, is_top)

    def _give_role(self, field: Field, role: str, is_top: bool) -> None:
        locations = self.locations
        register = _ROLES.get((locations.scope, role))
        if register is None:
            raise MetadataError(f"an integer in this scope cannot have the role {role[:60]!a}")
        if role.endswith("clock-timestamp") and not self.has_clock:
            raise MetadataError("it is a timestamp, and its data stream class has no default clock class")
        is_first = is_top and not locations.members[locations.open[0]]
        if role == "packet-magic-number" and not (is_first and field.bits == 32):
            raise MetadataError("the magic number must be the header's first member, and have 32 bits")
        field.is_clock |= role == "default-clock-timestamp"
        if register == NO_REGISTER:
            return
        locations.last_with_role[register] = field
        # Through `copies`, the decoder learns for each packet whether a nested field was there.
        if field.store == NO_REGISTER and (is_top or locations.scope == "event-record-header"):
            field.store = register
        else:
            field.copies += (register,)

    def _length(self, field: Field, class_: Object) -> None:
        if "length-field-location" in class_:
            self._refer(field, class_["length-field-location"], _UNSIGNED)
        else:
            field.length = class_.get("length", 0)

    def _refer(self, field: Field, location: Object, *categories: str) -> str:
        """Set the register that gives a field's length or tag.

        Returns the category of the field behind it.
        """
        targets = self.locations.find(location)
        found = {self._categories.get(target, "") for target in targets if target.kind != ABSENT}
        if len(found) != 1 or (category := found.pop()) not in categories:
            raise MetadataError(
                f"its field location must name {' or '.join(categories)}, the same in each option"
            )
        field.source = self.locations.register(targets)
        return category

    def _string(self, field: Field, class_: Object) -> None:
        field.align = 8
        field.unit, field.big_endian = ENCODINGS[class_.get("encoding", "utf-8")]
        self._length(field, class_)

    def _blob(self, field: Field, class_: Object) -> None:
        field.align = 8
        self._length(field, class_)
        self.count_fields(len(class_.get("roles", ())))
        for role in class_.get("roles", ()):
            if (self.locations.scope, role) != ("packet-header", "metadata-stream-uuid"):
                raise MetadataError(f"a BLOB in this scope cannot have the role {role[:60]!a}")
            if field.length != 16 or not self.uuid:
                raise MetadataError("the metadata's UUID must have 16 bytes, and the preamble must give it")
            field.expected = self.uuid

    def _structure(self, field: Field, class_: Object) -> None:
        members = self.locations.members[field] = {}
        for member in class_.get("member-classes", ()):
            name = member["name"]
            if name in members:
                raise MetadataError(f"two members are called {name[:60]!a}")
            members[name] = self._field(name, member["field-class"])
        field.members = tuple(members.values())
        field.align = max([class_.get("minimum-alignment", 1), *(member.align for member in field.members)])

    def _array(self, field: Field, class_: Object) -> None:
        self._length(field, class_)
        field.members = (self._field("", class_["element-field-class"]),)
        field.align = max(class_.get("minimum-alignment", 1), field.members[0].align)

    def _optional(self, field: Field, class_: Object) -> None:
        category = self._refer(field, class_["selector-field-location"], _BOOLEAN, _UNSIGNED, _SIGNED)
        if (category == _BOOLEAN) == ("selector-field-ranges" in class_):
            raise MetadataError(
                "it must have 'selector-field-ranges' if, and only if, its selector is an integer"
            )
        if category == _BOOLEAN:
            field.choices = ((0, 1, 1), (1, 0, 0))
        else:
            self._choose(field, category, [class_])
            field.choices += ((1, *_VALUE_RANGES[category]),)
        field.members = (self._field("", class_["field-class"]), Field("", ABSENT))

    def _variant(self, field: Field, class_: Object) -> None:
        options = class_["options"]
        self._choose(
            field, self._refer(field, class_["selector-field-location"], _UNSIGNED, _SIGNED), options
        )
        names = [option["name"] for option in options if "name" in option]
        if len(set(names)) < len(names):
            raise MetadataError("two options have the same name")
        field.members = tuple(
            self._field(option.get("name", ""), option["field-class"]) for option in options
        )

    def _choose(self, field: Field, category: str, options: list[Object]) -> None:
        ranges = sorted(
            (low, high, index)
            for index, option in enumerate(options)
            for low, high in option["selector-field-ranges"]
        )
        self.count_fields(len(ranges))
        least, most = _VALUE_RANGES[category]
        reach, owner = least - 1, 0
        for low, high, index in ranges:
            if low < least or high > most:
                raise MetadataError(
                    f"its selector is {category}, which cannot hold the range from {low} to {high}"
                )
            if low <= reach and index != owner:
                raise MetadataError(f"the value {low} chooses two options")
            reach, owner = max(reach, high), index
        field.signed = category == _SIGNED
        field.choices = tuple((index, low, high) for low, high, index in ranges)


_TYPES = {
    "fixed-length-bit-array": (INTEGER, FieldBuilder._bit_array),
    "fixed-length-bit-map": (INTEGER, FieldBuilder._bit_map),
    "fixed-length-boolean": (INTEGER, FieldBuilder._boolean),
    "fixed-length-unsigned-integer": (INTEGER, FieldBuilder._integer),
    "fixed-length-signed-integer": (INTEGER, FieldBuilder._integer),
    "fixed-length-floating-point-number": (FLOAT, FieldBuilder._fixed_length),
    "variable-length-unsigned-integer": (INTEGER, FieldBuilder._integer),
    "variable-length-signed-integer": (INTEGER, FieldBuilder._integer),
    "null-terminated-string": (STRING, FieldBuilder._string),
    "static-length-string": (TEXT, FieldBuilder._string),
    "dynamic-length-string": (TEXT, FieldBuilder._string),
    "static-length-blob": (BLOB, FieldBuilder._blob),
    "dynamic-length-blob": (BLOB, FieldBuilder._blob),
    "structure": (STRUCT, FieldBuilder._structure),
    "static-length-array": (ARRAY, FieldBuilder._array),
    "dynamic-length-array": (ARRAY, FieldBuilder._array),
    "optional": (VARIANT, FieldBuilder._optional),
    "variant": (VARIANT, FieldBuilder._variant),
}
