"""The fields of a trace that is being read, in the form that the C decoder takes."""

# native/decode/layout.h has the same kinds. An enumeration is an INTEGER with labels.
INTEGER, FLOAT, STRING, TEXT, ARRAY, STRUCT, VARIANT = range(7)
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
        "choices",
        "is_clock",
        "is_counter",
        "kind",
        "labels",
        "length",
        "members",
        "name",
        "signed",
        "source",
        "store",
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
