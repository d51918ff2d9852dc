"""Give a trace's events as Arrow record batches."""

from __future__ import annotations

import array
import functools
import itertools

from pmutrace._native.decode import Columns
from pmutrace.errors import Error
from pmutrace.trace.fields import ABSENT, ARRAY, BLOB, BOOLEAN, FLOAT, INTEGER, STRING, STRUCT, VARIANT, Field
from pmutrace.tuples import NamedTuple

try:
    import pyarrow
except ImportError:
    raise Error("tables need pyarrow: pip install 'pmutrace[arrow]'") from None

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    from pmutrace.trace.catalog import EventClass
    from pmutrace.trace.reader import Reader

# A column of 32-bit numbers then just fills a huge page.
_BATCH_ROWS = 2**19 - 2048
_BATCH_CELLS = 2**24
_FIRST_BATCH_ROWS = 2**13


class Shape(NamedTuple):
    """A column's type."""

    kind: int
    width: int = 0  # of a number, in bytes
    signed: bool = False
    names: tuple[str, ...] = ()
    members: tuple[Shape, ...] = ()


_STRING = Shape(STRING)  # It takes any value: what is not text is written as JSON.
_DOUBLE = Shape(FLOAT, 8)
_BOOLEAN = Shape(INTEGER, 1, names=("boolean",))  # The decoder gives a byte for each.
_NOTHING = Shape(STRING, signed=True)  # Only nulls: Parquet has no empty structure.


def _shape(field: Field) -> Shape:
    members = tuple(map(_shape, field.members))
    if field.form == BOOLEAN:
        return _BOOLEAN
    if field.kind == BLOB:
        return Shape(BLOB)
    if field.kind == INTEGER:
        return Shape(INTEGER, next(width for width in (1, 2, 4, 8) if field.bits <= width * 8), field.signed)
    if field.kind == ARRAY:
        return Shape(ARRAY, members=members)
    if field.kind == STRUCT and members:
        return Shape(STRUCT, names=tuple(member.name for member in field.members), members=members)
    if field.kind in (STRUCT, VARIANT, ABSENT):
        return functools.reduce(_unite, members, _NOTHING)
    return _DOUBLE if field.kind == FLOAT else _STRING


def _unite(a: Shape, b: Shape) -> Shape:
    """A shape that holds the values of both exactly."""
    if b in (a, _NOTHING):
        return a
    if a == _NOTHING:
        return b
    if a.kind == b.kind == INTEGER:
        signed = a.signed or b.signed
        width = max(shape.width * (2 if signed and not shape.signed else 1) for shape in (a, b))
        return Shape(INTEGER, width, signed) if width <= 8 else _STRING
    if {a.kind, b.kind} == {INTEGER, FLOAT}:
        return _DOUBLE if min(a.width, b.width) < 8 else _STRING
    if a.kind == b.kind and a.names == b.names:
        return a._replace(members=tuple(map(_unite, a.members, b.members)))
    return _STRING


def _type(shape: Shape) -> Any:
    if shape == _BOOLEAN:
        return pyarrow.bool_()
    if shape.kind == BLOB:
        return pyarrow.binary()
    if shape.kind == INTEGER:
        return pyarrow.type_for_alias(f"{'int' if shape.signed else 'uint'}{shape.width * 8}")
    if shape.kind == ARRAY:
        return pyarrow.list_(_type(shape.members[0]))
    if shape.kind == STRUCT:
        return pyarrow.struct(list(zip(shape.names, map(_type, shape.members), strict=True)))
    return pyarrow.float64() if shape.kind == FLOAT else pyarrow.string()


def _array(shape: Shape, filled: Any) -> Any:
    if shape == _BOOLEAN:
        return _array(Shape(INTEGER, 1), filled).cast(pyarrow.bool_())
    length, *memory, members = filled
    used = {STRUCT: 1, STRING: 3, BLOB: 3}.get(shape.kind, 2)
    buffers = [None if block is None else pyarrow.py_buffer(block) for block in memory[:used]]
    children = list(map(_array, shape.members, members))
    return pyarrow.Array.from_buffers(_type(shape), length, buffers, children=children or None)


def _strings(texts: Iterable[str]) -> Any:
    """As `pyarrow.array` would give, without its slow import of pandas."""
    encoded = [text.encode() for text in texts]
    offsets = array.array("i", itertools.accumulate(map(len, encoded), initial=0))
    return _array(_STRING, (len(encoded), None, offsets, b"".join(encoded), ()))


def _column_names(class_: EventClass, taken: Iterable[str]) -> list[str]:
    """As in `event[name]`, the last field of a name has it. Others get a prefix."""
    used, names = set(taken), []
    for slot in reversed(range(len(class_.fields))):
        name = class_.fields[slot].name
        while name in used:
            name = f"{'context' if slot < class_.payload_start else 'fields'}.{name}"
        used.add(name)
        names.append(name)
    return names[::-1]


def batches(
    trace: Reader,
    name: str,
    begin: int | None = None,
    end: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> Any:
    """A `pyarrow.RecordBatchReader` of the events with a name. `progress` is given the bytes read."""
    classes = [trace.classes[index] for index in trace.select(name)]
    event_names = {text: number for number, text in enumerate(sorted({class_.name for class_ in classes}))}
    shapes = {"timestamp": Shape(INTEGER, 8, signed=True)}
    if "*" in name:
        shapes["event"] = Shape(INTEGER, 4, signed=True)
    fixed = list(shapes)
    # The decoder always has a second column for names, which takes no room if it is not wanted.
    unwanted = [Shape(INTEGER)] * (len(fixed) == 1)

    places: dict[str, int] = {}
    columns_of: dict[tuple[Field, ...], tuple[int, ...]] = {}  # Processes share layouts.
    plans: list[tuple[int, ...]] = [()] * len(trace.classes)
    for class_ in classes:
        if class_.fields not in columns_of:
            keys = _column_names(class_, fixed)
            for key, field in zip(keys, class_.fields, strict=True):
                shapes[key] = _unite(shapes.get(key, _NOTHING), _shape(field))
            columns_of[class_.fields] = tuple(places.setdefault(key, len(places) + 2) for key in keys)
        plans[class_.index_] = (event_names[class_.name], *columns_of[class_.fields])

    first, *rest = shapes.values()
    columns = Columns((first, *unwanted, *rest), tuple(plans))
    dictionary = _strings(event_names)
    types = {key: _type(shape) for key, shape in shapes.items()}
    if not unwanted:
        types["event"] = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    schema = pyarrow.schema(types)
    cursor = trace.cursor([class_.index_ for class_ in classes], begin, end)

    def fill() -> Iterator[Any]:
        most = max(1, min(_BATCH_ROWS, _BATCH_CELLS // len(shapes)))
        rows = min(most, _FIRST_BATCH_ROWS)
        while (filled := columns.fill(cursor, rows))[0][0]:
            arrays = list(map(_array, shapes.values(), filled[:1] + filled[1 + len(unwanted) :]))
            if not unwanted:
                arrays[1] = pyarrow.DictionaryArray.from_arrays(arrays[1], dictionary, safe=False)
            if progress:
                progress(cursor.bytes_read)
            yield pyarrow.RecordBatch.from_arrays(arrays, schema=schema)
            rows = most
        trace.finish(cursor)

    return pyarrow.RecordBatchReader.from_batches(schema, fill())
