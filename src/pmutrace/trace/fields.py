"""The fields of a trace that is being read, in the form that the C decoder takes."""

# The kinds of fields. native/decode/layout.h has the same numbers. A STRING ends at a NUL, and a TEXT has a
# length. An enumeration is an INTEGER with labels. An optional field is a VARIANT whose second option is
# ABSENT.
INTEGER, FLOAT, STRING, TEXT, ARRAY, STRUCT, VARIANT, BLOB, ABSENT = range(9)
# The forms, which say what an INTEGER stands for. MAPPED is CTF 2's enumeration. A BIT_MAP has named bits.
NUMBER, MAPPED, BOOLEAN, BIT_MAP = range(4)
NO_REGISTER = -1


class Field:
    """One field at one place in a trace's layout.

    The decoder keeps the values that it needs again, such as lengths and tags, in numbered registers.
    """

    __slots__ = (
        "align",
        "base",
        "big_endian",
        "bits",
        "checks_order",
        "choices",
        "copies",
        "expected",
        "flags",
        "form",
        "is_clock",
        "is_counter",
        "is_reversed",
        "is_variable",
        "kind",
        "labels",
        "length",
        "members",
        "name",
        "signed",
        "source",
        "store",
        "unit",
    )

    def __init__(self, name: str, kind: int, align: int = 1) -> None:
        self.name = name
        self.kind = kind
        self.align = align  # in bits
        self.bits = 0  # of an INTEGER or a FLOAT
        self.signed = False  # of an INTEGER, or of a VARIANT's tag
        self.big_endian = False
        self.base = 10
        self.labels: tuple[tuple[str, int, int], ...] = ()  # label, lowest and highest value
        self.is_clock = False  # It moves the stream's clock.
        self.is_counter = False  # 2**64 - 1 means that it was not read.
        self.members: tuple[Field, ...] = ()  # a STRUCT's, a VARIANT's options, or an ARRAY's one element
        self.choices: tuple[tuple[int, int, int], ...] = ()  # a VARIANT's option, lowest and highest tag
        self.length = 0  # of an ARRAY or a TEXT that has no `source`
        self.source = NO_REGISTER  # where its length or tag is
        self.store = NO_REGISTER  # where its value goes

        # Only CTF 2 has the rest.
        self.form = NUMBER
        self.flags: tuple[tuple[str, int, int], ...] = ()  # name, mask and 0
        self.copies: tuple[int, ...] = ()  # more registers that take its value
        self.is_variable = False  # an INTEGER in LEB128
        self.is_reversed = False  # Its bits come in the other order than its byte order implies.
        self.checks_order = False  # A field of the other byte order in its first byte is damage.
        self.unit = 1  # of a STRING or a TEXT, in bytes: UTF-8, UTF-16 or UTF-32
        self.expected = b""  # the only value that a BLOB may have
