"""A trace's events as a Parquet file, with a row for each event."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from pmutrace.analysis import destination
from pmutrace.analysis.stacks import Stacks
from pmutrace.analysis.window import Choice, Window
from pmutrace.errors import Error
from pmutrace.trace.arrow import batches
from pmutrace.trace.reader import Reader

try:
    import pyarrow
    import pyarrow.parquet
except ImportError:
    raise Error("Parquet needs pyarrow: pip install 'pmutrace[arrow]'") from None


FORMAT_VERSION = 1
_WHOLE_TRACE = Choice()
_ORIGIN_COLUMNS = ("trace", "host")
_LABEL = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())


class Written(NamedTuple):
    events: int
    lost: int
    lost_packets: int
    damage: list[str]


class Member(NamedTuple):
    """One trace's file, in a folder whose files all have the same columns."""

    path: str
    trace: str  # as the user named it
    columns: list[str]  # for each of the trace's own columns, its name in the file


def write(
    trace: Reader, path: str, progress: Callable[[int], object] | None = None, choice: Choice = _WHOLE_TRACE
) -> Written:
    """`progress` is told how many of the trace's bytes are done."""
    window = choice.within(trace)
    reader = _batches(trace, window, progress)
    return _store(trace, window, reader.schema, reader, path)


def _batches(trace: Reader, window: Window, progress: Callable[[int], object] | None = None) -> Any:
    return Stacks(trace).widen(batches(trace, "*", window.begin, window.end, progress), "*", *window)


def convert(path: str, folder: str, choice: Choice = _WHOLE_TRACE) -> Written:
    """The same as `write`, with arguments that can be sent to a worker."""
    return write(Reader(folder), path, choice=choice)


def schema_of(folder: str) -> Any:
    return _batches(Reader(folder), Window()).schema


def unite(schemas: Iterable[Any]) -> tuple[Any, list[list[str]]]:
    """One schema that holds the values of all `schemas` exactly, and each one's column names in it.

    Other tools take a folder's columns from its first file, and silently drop the columns that it lacks.
    """
    types = dict.fromkeys(_ORIGIN_COLUMNS, _LABEL)
    placed = []
    for schema in schemas:
        names: list[str] = []
        for field in schema:
            name = field.name
            while name in _ORIGIN_COLUMNS or name in names:
                name = f"fields.{name}"
            while (wider := _widest(types.get(name, field.type), field.type)) is None:
                name = f"{name}.{field.type}"
            types[name] = wider
            names.append(name)
        placed.append(names)
    return pyarrow.schema(types), placed


def write_member(
    schema: Any, members: Mapping[str, Member], folder: str, choice: Choice = _WHOLE_TRACE
) -> Written:
    """Write one trace's file of a folder, with the columns of `schema`."""
    member = members[folder]
    if not os.path.isdir(output := os.path.dirname(member.path)):
        raise Error(f"the worker cannot see {output}: write to a file system that the cluster shares")
    trace = Reader(folder)
    window = choice.within(trace)
    reader = _batches(trace, window)
    if len(reader.schema) != len(member.columns):
        raise Error("it changed while it was read: stop its session first")
    hosts = {part.env.get("hostname") for part in trace.parts}
    host = hosts.pop() if len(hosts) == 1 else None
    origin = {"trace": member.trace, "host": None if host is None else str(host)}

    def widened(batch: Any) -> Any:
        columns = {name: _repeated(text, len(batch)) for name, text in origin.items() if text is not None}
        columns |= zip(member.columns, batch.columns, strict=True)
        arrays = [
            columns[field.name].cast(field.type)
            if field.name in columns
            else pyarrow.nulls(len(batch), field.type)
            for field in schema
        ]
        return pyarrow.RecordBatch.from_arrays(arrays, schema=schema)

    return _store(trace, window, schema, map(widened, reader), member.path)


def _widest(a: Any, b: Any) -> Any:
    """The type that holds the values of both exactly, or None."""
    if a == b:
        return a
    if not (pyarrow.types.is_integer(a) and pyarrow.types.is_integer(b)):
        return None
    is_signed = [pyarrow.types.is_signed_integer(kind) for kind in (a, b)]
    bits = max(
        kind.bit_width * (1 if signed == any(is_signed) else 2)
        for kind, signed in zip((a, b), is_signed, strict=True)
    )
    return pyarrow.type_for_alias(f"{'int' if any(is_signed) else 'uint'}{bits}") if bits <= 64 else None


def _repeated(text: str, rows: int) -> Any:
    zeros = pyarrow.repeat(pyarrow.scalar(0, pyarrow.int32()), rows)
    return pyarrow.DictionaryArray.from_arrays(zeros, [text.encode(errors="backslashreplace").decode()])


def _leaves(path: str, type_: Any) -> list[str]:
    """Parquet's names for the columns that hold a field."""
    if pyarrow.types.is_list(type_):
        return _leaves(f"{path}.list.element", type_.value_type)
    if pyarrow.types.is_struct(type_):
        return [leaf for member in type_ for leaf in _leaves(f"{path}.{member.name}", member.type)]
    return [path]


def _store(trace: Reader, window: Window, schema: Any, rows: Iterable[Any], path: str) -> Written:
    counters = {counter.field: counter._asdict() for part in trace.parts for counter in part.counters}
    lost, lost_packets = window.lost_in(trace)
    summary = {
        "format": FORMAT_VERSION,
        "lost": lost,
        "lost_packets": lost_packets,
        "counters": list(counters.values()),
    }
    # Times and counts rise in small steps, so they compress better as differences than with a dictionary.
    rising = [
        f.name for f in schema if f.name in ("timestamp", *counters) and pyarrow.types.is_integer(f.type)
    ]
    events = 0
    with (
        destination.create(path) as file,
        pyarrow.parquet.ParquetWriter(
            file,
            schema.with_metadata({"pmutrace": json.dumps(summary)}),
            compression="zstd",
            use_dictionary=[path for f in schema if f.name not in rising for path in _leaves(f.name, f.type)],
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        ) as writer,
    ):
        for batch in rows:
            writer.write_batch(batch)
            events += len(batch)
    return Written(events, lost, lost_packets, list(map(str, trace.damage)))
