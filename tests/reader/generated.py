"""Write traces with known contents and random layouts, which use all the features of TSDL."""

import itertools
import random
import struct


class Bits:
    """A packet that is being written."""

    def __init__(self, big_endian):
        self.big_endian, self.digits = big_endian, []

    def align(self, bits):
        self.digits += "0" * (-len(self.digits) % bits)

    def put(self, value, size, swapped=False):
        value %= 2**size
        if swapped:
            value = int.from_bytes(value.to_bytes(size // 8, "big"), "little")
        self.digits += f"{value:0{size}b}"[:: 1 if self.big_endian else -1]

    def bytes(self):
        self.align(8)
        text, step = "".join(self.digits), 1 if self.big_endian else -1
        return bytes(int(text[i : i + 8][::step], 2) for i in range(0, len(text), 8))


class Type:
    """A field's type: the TSDL before and after its name, and a function that writes a value.

    `write(bits, earlier_fields)` chooses the value, and returns it.
    """

    def __init__(self, specifier, align, write, suffix=""):
        self.specifier, self.align, self._write, self.suffix = specifier, align, write, suffix

    def write(self, bits, scope):
        bits.align(self.align)
        return self._write(bits, scope)


class Generator:
    """`tame` avoids what babeltrace2 2.0 gets wrong.

    It shows an earlier event's text for an empty one, prints integers of 61 to 63 bits as 0x0, and fails on
    many lengths and tags that are not at the top of the payload.
    """

    def __init__(self, seed, tame):
        self.tame = tame
        self.random = random.Random(seed)
        self.packed = seed % 3 == 0  # as LTTng's and ours are, which the decoder has fast paths for
        self.big_endian = self.random.random() < 0.5 and not self.packed
        self.names = (f"f{number}" for number in itertools.count())
        self.definitions = []

    def integer(self, choices=None):
        pick = self.random.choice
        size, signed = (
            pick([8, 16, 32, 64, self.random.randint(3, 60 if self.tame else 64)]),
            not choices and pick([False, True]),
        )
        align = pick([1, 8, 8, 8, 16, 64])
        swapped = size % 8 == 0 and align >= 8 and self.random.random() < 0.2
        order = "native" if not swapped else "le" if self.big_endian else "network"
        if self.packed:
            size, align, swapped, order = (size + 7) // 8 * 8, 8, False, "le"
        low, high = (-(2 ** (size - 1)), 2 ** (size - 1) - 1) if signed else (0, 2**size - 1)

        def write(bits, scope):
            value = pick(choices or [low, high, 0, 1, *(self.random.randint(low, high) for _ in range(4))])
            bits.put(value, size, swapped)
            return value

        attributes = (
            f"size = {size}; align = {align:#x}; signed = {pick([int(signed), str(signed).lower()])};"
        )
        base = pick(["10", "10", "x", "octal", "2"])
        return Type(f"integer {{ {attributes} base = {base}; byte_order = {order}; }}", align, write)

    def enum(self):
        integer = self.integer([0, 1, 2, 3, 4, 5, 7])
        labels = 'ZERO, "a \\"b\\"" = 1 ... 3, BOTH = 3 ... 04, NEXT, ZERO = 5,'
        return Type(f"enum : {integer.specifier} {{ {labels} }}", integer.align, integer.write)

    def float(self):
        code, size, digits = self.random.choice([("f", 32, (8, 24)), ("d", 64, (11, 53))])
        align = 8 if self.packed else self.random.choice([1, 8, 32])

        def write(bits, scope):
            packed = struct.pack(f">{code}", self.random.uniform(-1, 1) * 10 ** self.random.randint(-9, 9))
            bits.put(int.from_bytes(packed), size)
            return struct.unpack(f">{code}", packed)[0]

        attributes = "exp_dig = {}; mant_dig = {}; align = {};".format(*digits, align)
        return Type(f"floating_point {{ {attributes} }}", align, write)

    def string(self):
        def write(bits, scope):
            text = "".join(
                self.random.choices(
                    "abc \"'?\\\n\t\x01\x1b\x7fé€😀\u2028", k=self.random.randrange(self.tame, 12)
                )
            )
            for byte in text.encode() + b"\0":
                bits.put(byte, 8)
            return text

        return Type(self.random.choice(["string", "string { encoding = UTF8; }"]), 8, write)

    def text(self, length):
        def write(bits, scope):
            text = "".join(self.random.choices("abcdefg\0", k=scope.get(length, length)))
            text = f"a{text[1:]}" if self.tame else text
            for byte in text.encode():
                bits.put(byte, 8)
            return text.partition("\0")[0]

        return Type("integer { size = 8; encoding = ASCII; }", 8, write, self.dimension(length))

    def dimension(self, length):
        return f"[_{length}]" if isinstance(length, str) else f"[{length}]"

    def array(self, length, depth):
        element = self.any(depth + 1)

        def write(bits, scope):
            return [element.write(bits, scope) for _ in range(scope.get(length, length))]

        return Type(element.specifier, element.align, write, self.dimension(length) + element.suffix)

    def variant(self, tag, depth):
        options = [self.any(depth + 1) for _ in range(3)]
        body = " ".join(f"{o.specifier} {name}{o.suffix};" for name, o in zip("ABC", options, strict=True))
        return Type(
            f"variant <_{tag}> {{ {body} }}", 1, lambda b, scope: options[min(scope[tag], 2)].write(b, scope)
        )

    def struct(self, depth=0):
        members = {next(self.names): self.integer()}
        for _ in range(self.random.randrange(6 - depth)):
            name, kind = (
                next(self.names),
                self.random.randrange(8 if depth < (1 if self.tame else 3) and not self.packed else 4),
            )
            if kind in (4, 5):
                members[f"{name}_length"] = self.integer(
                    [1, 2, 5] if self.tame and kind == 4 else [0, 1, 2, 5]
                )
                length = f"{name}_length"
                members[name] = self.text(length) if kind == 4 else self.array(length, depth)
            elif kind == 6:
                tag = self.integer([0, 1, 2, 3])
                members[f"{name}_tag"] = Type(
                    f"enum : {tag.specifier} {{ A, B, C = 2 ... 3 }}", tag.align, tag.write
                )
                members[name] = self.variant(f"{name}_tag", depth)
            else:
                members[name] = self.any(depth + 1)

        def write(bits, scope):
            values = {}
            for name, member in members.items():
                values[name] = member.write(bits, values)
            return values

        body = "\n".join(f"{m.specifier} _{name}{m.suffix}; // a field" for name, m in members.items())
        least = self.random.choice([1, 1, 8, 8 if self.packed else 32])
        return Type(
            f"struct {{ {body}\n}} align({least})", max(least, *(m.align for m in members.values())), write
        )

    def any(self, depth):
        makers = [self.integer, self.integer, self.enum, self.float, self.string, lambda: self.text(6)]
        if depth < 3 and not self.packed:
            makers += [lambda: self.struct(depth), lambda: self.array(self.random.randrange(4), depth)]
        type_ = self.random.choice(makers)()
        if self.random.random() < 0.8:
            return type_
        name = f"{next(self.names)}_t"
        if type_.suffix or self.random.random() < 0.5:
            self.definitions.append(f"typedef {type_.specifier} {name}{type_.suffix};")
        else:
            name = "unsigned long" + " long" * len(self.definitions)
            self.definitions.append(f"typealias {type_.specifier} := {name};")
        return Type(name, type_.align, type_.write)


# LTTng's compact header: 5 bits of id and 27 of time, or an escape and both in full.
_PREAMBLE = """/* CTF 1.8 */
typealias integer {{ size = 32; align = 8; }} := uint32_t;
typealias integer {{ size = 64; align = 8; }} := uint64_t;
trace {{
    major = 1; minor = 8; byte_order = {order};
    packet.header := struct {{ uint32_t magic; uint32_t stream_id; uint64_t stream_instance_id; }};
}};
env {{ hostname = "generated"; procname = "p"; vpid = 7; }};
clock {{ name = c; freq = {frequency}; offset_s = 1600000000; offset = 12345678901; }};
typealias integer {{ size = 27; align = 1; map = clock.c.value; }} := short_time;
typealias integer {{ size = 64; align = 8; map = clock.c.value; }} := long_time;
struct compact {{
    enum : integer {{ size = 5; align = 1; }} {{ compact = 0 ... 30, extended = 31 }} id;
    variant <id> {{
        struct {{ short_time timestamp; }} compact;
        struct {{ uint32_t id; long_time timestamp; }} extended;
    }} v;
}} align(8);
"""
_PACKET_CONTEXT = """struct {
    long_time timestamp_begin, timestamp_end; uint64_t content_size, packet_size; uint32_t cpu_id;
}"""


def _write_packet(generator, cpu, time, common, classes, expected):
    pick, bits, begin = generator.random.choice, Bits(generator.big_endian), time
    bits.put(0, 52 * 8)
    for _ in range(generator.random.randrange(60 if generator.packed else 12)):
        id_, step = pick([*classes, *[1] * 8 * generator.packed]), pick([0, 1, 1000, 2**26, 2**26, 2**30])
        time += step
        bits.align(8)
        if id_ < 31 and step < 2**27:
            bits.put(id_, 5), bits.put(time, 27)
        else:
            bits.put(31, 5), bits.align(8), bits.put(id_, 32), bits.put(time, 64)
        context, payload = classes[id_]
        values = {"cpu_id": cpu} | common.write(bits, {}) | (context.write(bits, {}) if context else {})
        expected.append(
            (time, cpu, {"name": f"e{id_}", "context": values, "fields": payload.write(bits, {})})
        )
    content = len(bits.digits)
    bits.align(pick([8, 1024]))
    layout = (">" if generator.big_endian else "<") + "IIQQQQQI"
    head = struct.pack(layout, 0xC1FC1FC1, 3, cpu, begin, time, content, len(bits.digits), cpu)
    return head + bits.bytes()[len(head) :], time


def write(folder, seed, tame=False):
    """Write a trace, and give its events in order, without their times."""
    generator = Generator(seed, tame)
    common = generator.struct(2)
    classes = {id_: (generator.struct(2) if id_ % 2 else None, generator.struct()) for id_ in (0, 1, 30, 77)}
    frequency = generator.random.choice([10**9, 10**9, 10**9, 1_000_000, 2_400_000_007])
    blocks = [
        _PREAMBLE.format(order="be" if generator.big_endian else "le", frequency=frequency),
        *generator.definitions,
        f"stream {{ id = 3; packet.context := {_PACKET_CONTEXT}; event.header := struct compact;",
        f"event.context := {common.specifier}; }};",
    ]
    for id_, (context, payload) in classes.items():
        scopes = (f"context := {context.specifier};" if context else "") + f"fields := {payload.specifier};"
        blocks.append(f'event {{ name = "e{id_}"; id = {id_}; stream_id = 3; {scopes} }};')
    folder.mkdir(parents=True)
    (folder / "metadata").write_text("\n".join(blocks))

    expected = []
    for cpu in range(2):
        time, packets = 1000 + 500 * cpu, []
        for _ in range(3):
            packet, time = _write_packet(generator, cpu, time, common, classes, expected)
            packets.append(packet)
        (folder / f"cpu{cpu}").write_bytes(b"".join(packets))
    return [event for _, _, event in sorted(expected, key=lambda entry: entry[:2])]
