"""Add events' stacks to Arrow record batches, as a column of lists of frames."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow

from pmutrace.symbols.frame import Frame

_TEXT = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
_MOST_ROWS = 1 << 15  # A row can have a thousand frames.


def added(batches: Any, stacks: Iterator[list[Frame]], keys: Sequence[str]) -> Any:
    """`stacks` has one for each row. An event with no stack gets null."""
    name = "stack"
    while name in batches.schema.names:
        name += "_"
    frame_type = pyarrow.struct([(key, pyarrow.int64() if key == "line" else _TEXT) for key in keys])
    schema = batches.schema.append(pyarrow.field(name, pyarrow.list_(frame_type)))

    def widened() -> Iterator[Any]:
        for batch in batches:
            for first in range(0, len(batch), _MOST_ROWS):
                rows = batch.slice(first, _MOST_ROWS)
                column = _column(itertools.islice(stacks, len(rows)), keys)
                yield pyarrow.RecordBatch.from_arrays([*rows.columns, column], schema=schema)

    return pyarrow.RecordBatchReader.from_batches(schema, widened())


def _column(stacks: Iterable[list[Frame]], keys: Sequence[str]) -> Any:
    numbers: dict[Frame, int] = {}
    chosen, offsets, is_null = array("i"), array("i", [0]), []
    for stack in stacks:
        chosen.extend([numbers.setdefault(frame, len(numbers)) for frame in stack])
        offsets.append(len(chosen))
        is_null.append(not stack)
    members = [_member([getattr(frame, key) for frame in numbers], key) for key in keys]
    frames = pyarrow.StructArray.from_arrays(members, names=keys).take(_numbers(chosen))
    return pyarrow.ListArray.from_arrays(
        _numbers(offsets), frames, mask=pyarrow.array(is_null, pyarrow.bool_())
    )


def _member(values: list[Any], key: str) -> Any:
    if key == "line":
        return pyarrow.array(values, pyarrow.int64())
    texts = [text and text.encode(errors="backslashreplace").decode() for text in values]
    return pyarrow.array(texts, pyarrow.string()).dictionary_encode()


def _numbers(values: array[int]) -> Any:
    return pyarrow.Array.from_buffers(pyarrow.int32(), len(values), [None, pyarrow.py_buffer(values)])
