"""Write CTF 2 traces by hand."""

import json
import struct
from typing import NamedTuple

from pmutrace.trace import fields
from pmutrace.trace.ctf1 import layout, tsdl
from pmutrace.trace.ctf2.schema import SCOPES


def of(type_, **properties):
    return {"type": type_, **{key.replace("_", "-"): value for key, value in properties.items()}}


def fixed(what, length=8, byte_order="little-endian", **properties):
    return of(f"fixed-length-{what}", length=length, byte_order=byte_order, **properties)


def unsigned(length=8, **properties):
    return fixed("unsigned-integer", length, **properties)


def signed(length=8, **properties):
    return fixed("signed-integer", length, **properties)


def role(*roles, length=8):
    return unsigned(length, roles=list(roles))


def structure(**members):
    return of("structure", member_classes=[{"name": key, "field-class": one} for key, one in members.items()])


def at(*path, origin=None):
    return {"path": list(path), **({"origin": origin} if origin else {})}


def text(*path, origin=None, **properties):
    return of("dynamic-length-string", length_field_location=at(*path, origin=origin), **properties)


def optional(selector, class_, **properties):
    return of("optional", selector_field_location=at(selector), field_class=class_, **properties)


def variant(selector, *classes):
    options = [{"selector-field-ranges": [[n, n]], "field-class": one} for n, one in enumerate(classes)]
    return of("variant", selector_field_location=at(selector), options=options)


PREAMBLE = of("preamble", version=2, uuid=list(range(16)))
BOOLEAN = fixed("boolean")
STRING = of("null-terminated-string")
VARIABLE = of("variable-length-unsigned-integer")


def fragments(payload, before=(), **stream):
    event = of("event-record-class", name="e", payload_field_class=payload)
    return [PREAMBLE, *before, of("data-stream-class", **stream), event]


def metadata(fragments):
    return "".join(f"\x1e{json.dumps(fragment)}\n" for fragment in fragments).encode()


def in_packets(content, order="<", step=100):
    pieces = [content[start : start + step] for start in range(0, len(content), step)]
    head = struct.Struct(order + "I16s4xII3xBB3xI")
    return b"".join(
        head.pack(0x75D11D57, bytes(range(16)), (44 + len(piece)) * 8, (44 + step + 4) * 8, 2, 0, 44 * 8)
        + piece.ljust(step + 4, b"\0")
        for piece in pieces
    )


def write(folder, fragments, data=b""):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metadata").write_bytes(fragments if isinstance(fragments, bytes) else metadata(fragments))
    (folder / "stream").write_bytes(data)
    return folder


def timed(payload, before=(), **clock):
    """Each packet starts with `times`, and each event with one byte of its time."""
    return fragments(
        payload,
        [*before, of("clock-class", **{"id": "c", "frequency": 10**9} | clock)],
        default_clock_class_id="c",
        packet_context_field_class=structure(
            begin=role("default-clock-timestamp", length=64),
            end=role("packet-end-default-clock-timestamp", length=64),
        ),
        event_record_header_field_class=structure(time=role("default-clock-timestamp")),
    )


def times(begin, end):
    return struct.pack("<QQ", begin, end)


class Case(NamedTuple):
    fragments: list
    data: bytes
    values: list  # each event's contexts and fields
    has_oracle: bool = True  # False where Babeltrace 2.1.1 aborts, refuses, or prints control characters


WIDE = "aé€😀"
ENCODINGS = ["utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be"]
CASES = {
    "bits": Case(
        fragments(
            structure(
                array=fixed("bit-array", 12),
                small=fixed("boolean", 4),
                map=fixed("bit-map", flags={"z": [[0, 0]], 'a"': [[1, 2], [0, 0]], "k": [[3, 3]]}),
            )
        ),
        b"\x35\xa2\x03\0\0\x80",
        [{"array": 0x235, "small": True, "map": 3}, {"array": 0, "small": False, "map": 128}],
    ),
    "bit order": Case(
        fragments(
            structure(
                a=unsigned(3, bit_order="last-to-first"),
                b=signed(13, bit_order="last-to-first"),
                c=unsigned(16, byte_order="big-endian", bit_order="first-to-last"),
                d=unsigned(16, byte_order="big-endian", bit_order="last-to-first"),
            )
        ),
        b"\x09\x00\x80\x00\x12\x34",
        [{"a": 4, "b": -4096, "c": 1, "d": 0x1234}],
    ),
    "mappings": Case(
        fragments(structure(e=signed(mappings={"a": [[-3, 2]], "b": [[2, 3], [9, 9]]}))),
        b"\xff\2\x09\x20",
        [{"e": value} for value in (-1, 2, 9, 32)],
    ),
    "variable length": Case(
        fragments(structure(u=VARIABLE, s=of("variable-length-signed-integer", preferred_display_base=16))),
        b"\xe5\x8e\x26\xc0\xbb\x78" + b"\xff" * 9 + b"\1" + b"\x80" * 9 + b"\x7f" + b"\0\x3f",
        [{"u": 624485, "s": -123456}, {"u": 2**64 - 1, "s": -(2**63)}, {"u": 0, "s": 63}],
    ),
    "floats": Case(
        fragments(structure(a=fixed("floating-point-number", 32, "big-endian"))),
        struct.pack(">f", -2.5),
        [{"a": -2.5}],
    ),
    "half floats": Case(
        fragments(structure(a=fixed("floating-point-number", 16))),
        struct.pack("<3e", -2.5, 2**-24, 65504),
        [{"a": -2.5}, {"a": 2**-24}, {"a": 65504.0}],
        has_oracle=False,
    ),
    "blobs": Case(
        fragments(
            structure(
                a=of("static-length-blob", length=3),
                n=VARIABLE,
                b=of("dynamic-length-blob", length_field_location=at("n"), media_type="image/png"),
            )
        ),
        b"\1\xab\0\2\0\xffabc\0",
        [{"a": b"\1\xab\0", "n": 2, "b": b"\0\xff"}, {"a": b"abc", "n": 0, "b": b""}],
    ),
    **{
        encoding: Case(
            fragments(
                structure(
                    a=STRING | {"encoding": encoding},
                    b=of("static-length-string", length=24, encoding=encoding),
                    n=unsigned(),
                    c=text("n", encoding=encoding),
                )
            ),
            f"{WIDE}\0".encode(encoding)
            + "x\0y".encode(encoding).ljust(24, b"\0")
            + bytes([len(WIDE.encode(encoding))])
            + WIDE.encode(encoding),
            [{"a": WIDE, "b": "x", "n": len(WIDE.encode(encoding)), "c": WIDE}],
        )
        for encoding in ENCODINGS
    },
    "broken text": Case(
        fragments(structure(a=of("static-length-string", length=5, encoding="utf-16le"))),
        b"\0\xd8a\0b",
        [{"a": "\ufffda\ufffd"}],
        has_oracle=False,
    ),
    "optionals": Case(
        fragments(
            structure(
                b=BOOLEAN,
                o=optional("b", STRING),
                n=signed(),
                p=optional("n", structure(x=BOOLEAN), selector_field_ranges=[[-1, 0], [5, 9]]),
            )
        ),
        b"\7a\0\xff\1" + b"\0\1",
        [{"b": True, "o": "a", "n": -1, "p": {"x": True}}, {"b": False, "o": None, "n": 1, "p": None}],
    ),
    "a length in a variant": Case(
        fragments(
            structure(
                tag=unsigned(),
                v=variant("tag", structure(n=unsigned()), structure(n=unsigned(16))),
                t=text("v", "n"),
            )
        ),
        b"\0\1a" + b"\1\2\0bc",
        [{"tag": 0, "v": {"n": 1}, "t": "a"}, {"tag": 1, "v": {"n": 2}, "t": "bc"}],
    ),
    "locations in arrays": Case(
        fragments(
            structure(
                n=unsigned(),
                items=of(
                    "dynamic-length-array",
                    length_field_location=at("n"),
                    minimum_alignment=16,
                    element_field_class=structure(
                        n=unsigned(),
                        outer=text(None, "n"),
                        inner=text("items", "n", origin="event-record-payload"),
                    ),
                ),
            )
        ),
        b"\2-\1abc\3defgh",
        [{"n": 2, "items": [{"n": 1, "outer": "ab", "inner": "c"}, {"n": 3, "outer": "de", "inner": "fgh"}]}],
    ),
    "aliases": Case(
        fragments(
            structure(a="counted", b="again"),
            [
                of("field-class-alias", name="byte", field_class=unsigned()),
                of("field-class-alias", name="counted", field_class=structure(n="byte", t=text("n"))),
                of("field-class-alias", name="again", field_class="counted"),
            ],
        ),
        b"\1a\2bc",
        [{"a": {"n": 1, "t": "a"}, "b": {"n": 2, "t": "bc"}}],
    ),
    "roles under any name": Case(
        fragments(
            structure(t=text("n", origin="event-record-header")),
            [
                of(
                    "trace-class",
                    environment={"hostname": "host", "vpid": 7},
                    packet_header_field_class=structure(
                        m=role("packet-magic-number", length=32),
                        u=of("static-length-blob", length=16, roles=["metadata-stream-uuid"]),
                    ),
                )
            ],
            packet_context_field_class=structure(
                size=VARIABLE | {"roles": ["packet-total-length", "packet-content-length"]},
                packet_size=unsigned(),
            ),
            event_record_header_field_class=structure(n=unsigned()),
        ),
        b"".join(b"\xc1\x1f\xfc\xc1" + bytes(range(16)) + b"\xc8\1" + rest for rest in (b"\5\1a", b"\6\1b")),
        [{"packet_size": 5, "t": "a"}, {"packet_size": 6, "t": "b"}],
        has_oracle=False,
    ),
    "a role that some packets lack": Case(
        fragments(
            structure(a=unsigned()),
            packet_context_field_class=structure(b=BOOLEAN, o=optional("b", role("packet-total-length"))),
        ),
        b"\1\x18\5" + b"\0\6\7\x08",
        [{"b": True, "o": 24, "a": 5}, *({"b": False, "o": None, "a": a} for a in (6, 7, 8))],
        has_oracle=False,
    ),
    "a clock": Case(
        timed(
            structure(a=unsigned()),
            frequency=1000,
            origin="unix-epoch",
            offset_from_origin={"seconds": 1_700_000_000, "cycles": 7},
        ),
        times(250, 300) + b"\xfb\1\2\2",
        [{"a": 1}, {"a": 2}],
    ),
    "any text as a name": Case(
        fragments(structure(**{'_a "\\\n\x1bé': unsigned()})), b"\1", [{'_a "\\\n\x1bé': 1}], has_oracle=False
    ),
}

_ROLE_NAMES = [
    "packet-magic-number",
    "data-stream-class-id",
    "data-stream-id",
    "default-clock-timestamp",
    "packet-end-default-clock-timestamp",
    "packet-content-length",
    "packet-total-length",
    "discarded-event-record-counter-snapshot",
    "packet-sequence-number",
    "event-record-class-id",
]


def convert(folder):
    """Replace a folder's CTF 1.8 metadata with CTF 2 that describes the same streams."""
    source = tsdl.Source((folder / "metadata").read_text())
    env = source.take_env()
    built, places = layout.build(source.parse(env), frozenset()), {}

    def class_of(field, scope, path):
        order = "big-endian" if field.big_endian else "little-endian"
        length = (
            {"length_field_location": places[field.source]} if field.source >= 0 else {"length": field.length}
        )
        size = "dynamic" if field.source >= 0 else "static"
        if field.kind == fields.INTEGER:
            places[field.store] = at(*path, origin=scope)
            class_ = (signed if field.signed else unsigned)(
                field.bits, byte_order=order, alignment=field.align
            )
            roles = {*_ROLE_NAMES[max(field.store, 0) : field.store + 1], *_ROLE_NAMES[3:4] * field.is_clock}
            return (
                class_ | {"preferred-display-base": field.base} | ({"roles": sorted(roles)} if roles else {})
            )
        if field.kind == fields.FLOAT:
            return fixed("floating-point-number", field.bits, order, alignment=field.align)
        if field.kind in (fields.STRING, fields.TEXT):
            return STRING if field.kind == fields.STRING else of(f"{size}-length-string", **length)
        if field.kind == fields.ARRAY:
            element = class_of(field.members[0], scope, path)
            return of(f"{size}-length-array", element_field_class=element, **length)
        if field.kind == fields.STRUCT:
            members = {one.name: class_of(one, scope, [*path, one.name]) for one in field.members}
            return structure(**members) | {"minimum-alignment": field.align}
        options = [
            {"selector-field-ranges": ranges, "field-class": class_of(one, scope, path)}
            for index, one in enumerate(field.members)
            if (ranges := [[low, high] for option, low, high in field.choices if option == index])
        ]
        return of("variant", selector_field_location=length["length_field_location"], options=options)

    def scopes(first, *roots):
        return {
            f"{scope.removeprefix('event-record-') if first == 4 else scope}-field-class": class_of(
                root, scope, []
            )
            for scope, root in zip(SCOPES[first:], roots, strict=False)
            if root
        }

    found = [of("preamble", version=2), of("trace-class", environment=env, **scopes(0, built.packet_header))]
    for stream in built.streams:
        about = scopes(1, stream.packet_context, stream.event_header, stream.event_context)
        if clock := stream.clock:
            seconds, ns = divmod(clock.offset, 10**9)
            offset = {"seconds": seconds, "cycles": ns * clock.frequency // 10**9}
            about["default-clock-class-id"] = id_ = str(stream.id)
            found.append(
                of(
                    "clock-class",
                    id=id_,
                    frequency=clock.frequency,
                    origin="unix-epoch",
                    offset_from_origin=offset,
                )
            )
        found.append(of("data-stream-class", id=stream.id, **about))
        for event in stream.events:
            about = scopes(4, event.context, event.payload)
            found.append(
                of(
                    "event-record-class",
                    id=event.id,
                    name=event.name,
                    data_stream_class_id=stream.id,
                    **about,
                )
            )
    (folder / "metadata").write_bytes(metadata(found))
