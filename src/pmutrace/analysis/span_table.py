"""Give a trace's spans as an Arrow table, on the memory of the fold's columns."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from pmutrace.analysis.rows import TIME, WAITS
from pmutrace.analysis.slices import SET_AT_END
from pmutrace.errors import Error

try:
    import pyarrow
    from pyarrow import compute
except ImportError:
    raise Error("tables need pyarrow: pip install 'pmutrace[arrow]'") from None

if TYPE_CHECKING:
    from pmutrace.analysis.slices import FieldColumn, Slices
    from pmutrace.analysis.summary import Summary

_INT, _UINT, _TEXT, _FLAG = pyarrow.int64(), pyarrow.uint64(), pyarrow.string(), pyarrow.bool_()
_FIRST = {"name": _TEXT, "begin": _INT, "end": _INT, "id": _UINT, "parent": _UINT, "tid": pyarrow.int32()}
_LAST = {"elapsed": _INT, "time": _INT, "pid": pyarrow.int32(), "unfinished": _FLAG, "inexact": _FLAG}
_FIELD_TYPES = {"int": _INT, "uint": _UINT, "bool": _FLAG, "float": pyarrow.float64(), "str": _TEXT}
_FIELD_TYPES["bytes"] = pyarrow.binary()
# Until the table is put together, these come before the names of the columns that are not its own.
_FIELD, _TOTAL, _CAUSED, _WAIT = "field:", "total:", "caused:", "wait:"


def table(summary: Summary, pattern: str) -> Any:
    """The spans whose name matches, in the order of their beginning."""
    kinds: dict[str, set[str]] = {}
    for field in (field for slices in summary.slices for field in slices.fields):
        kinds.setdefault(field.name, set()).add(field.kind)
    counters = [name for name, counter in summary.sources.items() if counter.scope == "thread"]
    types = _FIRST | {_FIELD + name: _common_type(found) for name, found in kinds.items()}
    types |= dict.fromkeys((prefix + name for prefix in (_TOTAL, _CAUSED) for name in counters), _INT)
    schema = pyarrow.schema(types | dict.fromkeys((_WAIT + name for name in WAITS), _INT) | _LAST)
    groups: dict[int, list[Any]] = {}
    for slices in filter(len, summary.slices):
        groups.setdefault(slices.group, []).append(_part(slices, schema, pattern))
    parts = [_once(channels) for channels in groups.values()]
    flat = pyarrow.concat_tables(parts) if parts else pyarrow.Table.from_batches([], schema)
    if len(summary.slices) > 1:
        flat = flat.sort_by("begin")
    return _arranged(flat, counters)


def _common_type(kinds: set[str]) -> Any:
    if len(kinds) == 1:
        return _FIELD_TYPES[min(kinds)]
    return pyarrow.float64() if kinds == {"int", "float"} else _TEXT


def _array(type_: Any, column: memoryview[Any], is_valid: Any = None) -> Any:
    validity = None if is_valid is None else is_valid.buffers()[1]
    return pyarrow.Array.from_buffers(type_, len(column), [validity, pyarrow.py_buffer(column)])


def _scalar(type_: Any, value: int) -> Any:
    """As `pyarrow.scalar` would give, without its slow import of pandas."""
    stored = pyarrow.py_buffer(value.to_bytes(type_.byte_width, "little"))
    return pyarrow.Array.from_buffers(type_, 1, [None, stored])[0]


def _is_set(column: memoryview) -> Any:
    return _array(pyarrow.type_for_alias(f"uint{8 * column.itemsize}"), column).cast(_FLAG)


def _texts(slices: Slices, places: Any, type_: Any) -> Any:
    buffers = [None, *map(pyarrow.py_buffer, (slices.texts.offsets, slices.texts.data))]
    raw = pyarrow.Array.from_buffers(pyarrow.large_binary(), len(slices.texts), buffers).cast(
        pyarrow.binary()
    )
    if type_ != _TEXT:
        return raw.take(places)
    try:
        return raw.cast(_TEXT).take(places)
    except pyarrow.ArrowInvalid:
        return pyarrow.array(map(slices.texts.__getitem__, range(len(raw))), _TEXT).take(places)


def _field(slices: Slices, field: FieldColumn, type_: Any) -> Any:
    is_text = field.kind in ("str", "bytes")
    stored = _UINT if is_text or field.kind == "bool" else _FIELD_TYPES[field.kind]
    values = _array(stored, field.values, _is_set(field.present))
    if is_text:
        return _texts(slices, values, type_)
    return values.cast(_FIELD_TYPES[field.kind]).cast(type_, safe=False)


def _part(slices: Slices, schema: Any, pattern: str) -> Any:
    places = _array(pyarrow.uint32(), slices.name)
    columns = {"name": _texts(slices, places, _TEXT)}
    columns |= {name: _array(_FIRST[name], getattr(slices, name)) for name in ("begin", "end", "id", "tid")}
    columns["parent"] = _array(_UINT, slices.parent, _is_set(slices.parent))
    columns["elapsed"] = compute.subtract(columns["end"], columns["begin"])
    columns["time"] = _array(_INT, slices.total[TIME])
    if "pid" not in slices.blank:
        columns["pid"] = _array(_LAST["pid"], slices.pid, _is_set(slices.pid))
    elif slices.process:
        columns["pid"] = pyarrow.repeat(_scalar(_LAST["pid"], slices.process), len(slices))
    never = pyarrow.repeat(_scalar(pyarrow.uint8(), 0).cast(_FLAG), len(slices))
    for name in ("unfinished", "inexact"):
        columns[name] = never if name in slices.blank else _is_set(getattr(slices, name))
    for field in slices.fields:
        key = _FIELD + field.name
        values = _field(slices, field, schema.field(key).type)
        if key in columns:
            is_final = compute.equal(_array(pyarrow.uint8(), field.present), SET_AT_END)
            values = compute.if_else(is_final, values, compute.coalesce(columns[key], values))
        columns[key] = values
    for measure, bit in slices.bits.items():
        is_read = None
        if "absent" not in slices.blank:
            unread = compute.bit_wise_and(_array(_UINT, slices.absent), _scalar(_UINT, bit))
            is_read = compute.invert(unread.cast(_FLAG))
        columns[_TOTAL + measure] = _array(_INT, slices.total[measure], is_read)
        columns[_CAUSED + measure] = _array(_INT, slices.caused[measure], is_read)
    columns |= {_WAIT + name: _array(_INT, column) for name, column in slices.waits.items()}
    # One array of nulls serves every column of its type.
    nulls = {each.type: None for each in schema if each.name not in columns}
    nulls = {type_: pyarrow.nulls(len(slices), type_) for type_ in nulls}
    arrays = [columns[each.name] if each.name in columns else nulls[each.type] for each in schema]
    whole = pyarrow.Table.from_arrays(arrays, schema=schema)
    if pattern == "*":
        return whole
    escaped = ".*".join(re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", piece) for piece in pattern.split("*"))
    return whole.filter(compute.match_substring_regex(columns["name"], rf"(?s)\A{escaped}\z"))


def _once(channels: list[Any]) -> Any:
    """A span that several channels recorded has one row, with the counters of them all."""
    if len(channels) == 1:
        return channels[0]
    both = pyarrow.concat_tables(channels)
    others = [name for name in both.column_names if name != "id"]
    first = both.group_by("id", use_threads=False).aggregate([(name, "first") for name in others])
    arrays = [first["id" if name == "id" else f"{name}_first"] for name in both.column_names]
    return pyarrow.Table.from_arrays(arrays, schema=both.schema)


def _struct(flat: Any, prefix: str, names: list[str], *, may_be_null: bool = False) -> Any:
    type_ = pyarrow.struct([(name, _INT) for name in names])
    if not names:
        return pyarrow.nulls(len(flat))
    chunks = []
    for batch in flat.select([prefix + name for name in names]).to_batches():
        mask = batch[0].is_null() if may_be_null else None
        chunks.append(pyarrow.StructArray.from_arrays(batch.columns, fields=list(type_), mask=mask))
    return pyarrow.chunked_array(chunks, type_)


def _arranged(flat: Any, counters: list[str]) -> Any:
    columns = {name: flat[name] for name in _FIRST}
    taken = {*_FIRST, *_LAST, *counters, "caused", "waits"}
    for key in flat.column_names:
        if key.startswith(_FIELD) and flat[key].null_count < len(flat):
            name = key.removeprefix(_FIELD)
            while name in taken:
                name = f"fields.{name}"
            taken.add(name)
            columns[name] = flat[key]
    for name in counters:
        columns[f"context.{name}" if name in (*_FIRST, *_LAST, "caused", "waits") else name] = flat[
            _TOTAL + name
        ]
    columns["caused"] = _struct(flat, _CAUSED, counters)
    columns["waits"] = _struct(flat, _WAIT, list(WAITS), may_be_null=True)
    columns |= {name: flat[name] for name in _LAST}
    return pyarrow.Table.from_arrays(list(columns.values()), names=list(columns))
