"""Give a trace's events as Arrow record batches."""

from __future__ import annotations

import array
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pmutrace._native.decode import Columns, Cursor
from pmutrace.errors import Error
from pmutrace.trace.catalog import EventClass
from pmutrace.trace.fields import ABSENT, ARRAY, BLOB, BOOLEAN, FLOAT, INTEGER, STRING, STRUCT, VARIANT, Field
from pmutrace.trace.reader import Reader

try:
    import pyarrow
except ImportError:
    raise Error("tables need pyarrow: pip install 'pmutrace[arrow]'") from None

# With this many rows, a column of 32-bit numbers just fits in one huge page.
_BATCH_ROWS = 2**19 - 2048
_BATCH_CELLS = 2**24  # A table with many columns gets batches with fewer rows.
_FIRST_BATCH_ROWS = 2**13  # It is small, so that a small table takes little memory.
_FIRST_FIELD_COLUMN = 2  # The decoder's first two columns are always the time and the event's name.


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
_ONLY_NULLS = Shape(STRING, signed=True)  # It stands for an empty structure, which Parquet lacks.
_TIME = Shape(INTEGER, 8, signed=True)
_NAME_NUMBER = Shape(INTEGER, 4, signed=True)  # an index into the sorted names of the events
_UNUSED = Shape(INTEGER, 0)  # It takes no memory.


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
        return functools.reduce(_unite, members, _ONLY_NULLS)
    return _DOUBLE if field.kind == FLOAT else _STRING


def _unite(a: Shape, b: Shape) -> Shape:
    """A shape that holds the values of both exactly."""
    if b in (a, _ONLY_NULLS):
        return a
    if a == _ONLY_NULLS:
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
    """Wrap the memory of one filled column in an Arrow array, without copying it."""
    if shape == _BOOLEAN:
        return _array(Shape(INTEGER, 1), filled).cast(pyarrow.bool_())
    length, *memory, members = filled
    buffer_count = {STRUCT: 1, STRING: 3, BLOB: 3}.get(shape.kind, 2)
    buffers = [None if block is None else pyarrow.py_buffer(block) for block in memory[:buffer_count]]
    children = list(map(_array, shape.members, members))
    return pyarrow.Array.from_buffers(_type(shape), length, buffers, children=children or None)


def _strings(texts: Iterable[str]) -> Any:
    """The same as `pyarrow.array(texts)`, which is slow because it imports pandas."""
    encoded = [text.encode() for text in texts]
    offsets = array.array("i", itertools.accumulate(map(len, encoded), initial=0))
    return _array(_STRING, (len(encoded), None, offsets, b"".join(encoded), ()))


def _column_names(class_: EventClass, taken: Iterable[str]) -> list[str]:
    """A column's name for each field of a class.

    If several fields have one name, the last one keeps it, as in `event[name]`. The others get a prefix.
    """
    used, names = set(taken), []
    for slot in reversed(range(len(class_.fields))):
        name = class_.fields[slot].name
        while name in used:
            name = f"{'context' if slot < class_.payload_start else 'fields'}.{name}"
        used.add(name)
        names.append(name)
    return names[::-1]


def _lay_out(
    trace: Reader, classes: list[EventClass], event_names: list[str], fixed: dict[str, Shape]
) -> tuple[dict[str, Shape], tuple[tuple[int, ...], ...]]:
    """The shape of each field's column by its name, and the plan of each class as `Columns` takes it."""
    name_numbers = {name: number for number, name in enumerate(event_names)}
    shapes: dict[str, Shape] = {}
    numbers: dict[str, int] = {}
    columns_of: dict[tuple[Field, ...], tuple[int, ...]] = {}  # Many processes have the same fields.
    plans: list[tuple[int, ...]] = [()] * len(trace.classes)
    for class_ in classes:
        if class_.fields not in columns_of:
            names = _column_names(class_, fixed)
            for name, field in zip(names, class_.fields, strict=True):
                shapes[name] = _unite(shapes.get(name, _ONLY_NULLS), _shape(field))
                numbers.setdefault(name, _FIRST_FIELD_COLUMN + len(numbers))
            columns_of[class_.fields] = tuple(numbers[name] for name in names)
        plans[class_.index_] = (name_numbers[class_.name], *columns_of[class_.fields])
    return shapes, tuple(plans)


def _fill(columns: Columns, cursor: Cursor, trace_size: int, most_rows: int) -> Iterator[list[Any]]:
    """Each batch, as `Columns.fill` gives it."""
    rows, rows_after, rows_done = min(most_rows, _FIRST_BATCH_ROWS), 0, 0
    while True:
        filled = columns.fill(cursor, rows, rows_after)
        length = filled[0][0]
        if not length:
            return
        yield filled
        # Assume that the rest of the trace has as many rows for each byte as the part that was read.
        rows_done += length
        rows_left = rows_done * trace_size // max(1, cursor.bytes_read) - rows_done
        rows = most_rows
        rows_after = min(rows, max(0, rows_left - rows))


def batches(
    trace: Reader,
    name: str,
    begin: int | None = None,
    end: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> Any:
    """A `pyarrow.RecordBatchReader` of the events with a name. `progress` is given the bytes read so far."""
    classes = [trace.classes[index] for index in trace.select(name)]
    event_names = sorted({class_.name for class_ in classes})
    shows_names = "*" in name
    fixed = {"timestamp": _TIME, "event": _NAME_NUMBER} if shows_names else {"timestamp": _TIME}
    shapes, plans = _lay_out(trace, classes, event_names, fixed)
    columns = Columns((_TIME, _NAME_NUMBER if shows_names else _UNUSED, *shapes.values()), plans)

    types = {key: _type(shape) for key, shape in (fixed | shapes).items()}
    if shows_names:
        types["event"] = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    schema = pyarrow.schema(types)
    dictionary = _strings(event_names)
    cursor = trace.cursor([class_.index_ for class_ in classes], begin, end)
    most_rows = max(1, min(_BATCH_ROWS, _BATCH_CELLS // len(schema)))

    def read() -> Iterator[Any]:
        for times, names, *fields in _fill(columns, cursor, trace.size, most_rows):
            arrays = [_array(_TIME, times)]
            if shows_names:
                numbers = _array(_NAME_NUMBER, names)
                arrays.append(pyarrow.DictionaryArray.from_arrays(numbers, dictionary, safe=False))
            arrays += map(_array, shapes.values(), fields)
            if progress:
                progress(cursor.bytes_read)
            yield pyarrow.RecordBatch.from_arrays(arrays, schema=schema)
        trace.finish(cursor)

    return pyarrow.RecordBatchReader.from_batches(schema, read())
