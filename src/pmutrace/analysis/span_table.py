"""Give a trace's spans as an Arrow table, which uses the fold's columns without a copy."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from pmutrace.analysis.rows import LOST, TIME, WAITS, is_counter
from pmutrace.analysis.slices import SET_AT_END
from pmutrace.errors import Error

try:
    import pyarrow
except ImportError:
    raise Error("tables need pyarrow: pip install 'pmutrace[arrow]'") from None

# `pyarrow.compute` writes the documentation of all its functions when it is imported, which takes as long as
# folding a million events. Methods such as `cast`, `take` and `filter` import it too. So this module calls
# the functions by name.
try:
    from pyarrow import _compute as compute
except ImportError:
    from pyarrow import compute

if TYPE_CHECKING:
    from pmutrace.analysis.slices import FieldColumn, Slices
    from pmutrace.analysis.summary import Summary

_INT, _UINT, _TEXT, _FLAG = pyarrow.int64(), pyarrow.uint64(), pyarrow.string(), pyarrow.bool_()
_FIRST = {"name": _TEXT, "begin": _INT, "end": _INT, "id": _UINT, "parent": _UINT, "tid": pyarrow.int32()}
_LAST = {"elapsed": _INT, "time": _INT, "pid": pyarrow.int32(), "unfinished": _FLAG, "inexact": _FLAG}
_FIELD_TYPES = {"int": _INT, "uint": _UINT, "bool": _FLAG, "float": pyarrow.float64(), "str": _TEXT}
_FIELD_TYPES["bytes"] = pyarrow.binary()
# While the table is built, these prefixes keep the names of fields, counters and waits apart.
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
        flat = _call("take", flat, _call("sort_indices", flat["begin"]))
    return _arranged(flat, counters)


def _call(function: str, *arguments: Any, options: Any = None) -> Any:
    return compute.call_function(function, list(arguments), options)


def _cast(values: Any, type_: Any, *, may_round: bool = False) -> Any:
    options = compute.CastOptions.unsafe(type_) if may_round else compute.CastOptions.safe(type_)
    return _call("cast", values, options=options)


def _common_type(kinds: set[str]) -> Any:
    if len(kinds) == 1:
        return _FIELD_TYPES[min(kinds)]
    return pyarrow.float64() if kinds == {"int", "float"} else _TEXT


def _array(type_: Any, column: memoryview[Any], is_valid: Any = None) -> Any:
    validity = None if is_valid is None else is_valid.buffers()[1]
    return pyarrow.Array.from_buffers(type_, len(column), [validity, pyarrow.py_buffer(column)])


def _scalar(type_: Any, value: int) -> Any:
    """Like `pyarrow.scalar`, which is slow because it imports pandas."""
    stored = pyarrow.py_buffer(value.to_bytes(type_.byte_width, "little"))
    return pyarrow.Array.from_buffers(type_, 1, [None, stored])[0]


def _is_set(column: memoryview) -> Any:
    return _cast(_array(pyarrow.type_for_alias(f"uint{8 * column.itemsize}"), column), _FLAG)


def _has_any_bit(column: memoryview, bits: int) -> Any:
    return _cast(_call("bit_wise_and", _array(_UINT, column), _scalar(_UINT, bits)), _FLAG)


def _all(value: bool, length: int) -> Any:
    return pyarrow.repeat(_cast(_scalar(pyarrow.uint8(), value), _FLAG), length)


def _is_set_in(slices: Slices, name: str) -> Any:
    """A column that is all zero has no memory yet, so it is not read."""
    return _all(False, len(slices)) if name in slices.blank else _is_set(getattr(slices, name))


def _is_inexact(slices: Slices) -> Any:
    """Whether any figure is inexact: a total, what the span caused, or its waits."""
    if slices.shared_wait_marks:
        return _all(True, len(slices))
    flags = _is_set_in(slices, "inexact")
    if slices.waits:
        flags = _call("or", flags, _is_set(slices.in_doubt))
    if "caused_inexact" in slices.blank:
        return flags
    counters = sum(bit for measure, bit in slices.bits.items() if is_counter(measure))
    flags = _call("or", flags, _has_any_bit(slices.caused_inexact, counters))
    if slices.waits:
        reasons = _cast(_array(pyarrow.uint8(), slices.caused_reasons), _UINT)
        flags = _call("or", flags, _cast(_call("bit_wise_and", reasons, _scalar(_UINT, LOST)), _FLAG))
    return flags


def _texts(slices: Slices, places: Any, type_: Any) -> Any:
    buffers = [None, *map(pyarrow.py_buffer, (slices.texts.offsets, slices.texts.data))]
    texts = pyarrow.Array.from_buffers(pyarrow.large_binary(), len(slices.texts), buffers)
    texts = _cast(texts, pyarrow.binary())
    if type_ == _TEXT:
        try:
            texts = _cast(texts, _TEXT)
        except pyarrow.ArrowInvalid:  # Some text is not UTF-8.
            texts = pyarrow.array(map(slices.texts.__getitem__, range(len(texts))), _TEXT)
    return _call("take", texts, places)


def _field(slices: Slices, field: FieldColumn, type_: Any) -> Any:
    is_text = field.kind in ("str", "bytes")
    stored = _UINT if is_text or field.kind == "bool" else _FIELD_TYPES[field.kind]
    values = _array(stored, field.values, _is_set(field.present))
    if is_text:
        return _texts(slices, values, type_)
    return _cast(_cast(values, _FIELD_TYPES[field.kind]), type_, may_round=True)


def _part(slices: Slices, schema: Any, pattern: str) -> Any:
    places = _array(pyarrow.uint32(), slices.name)
    columns = {"name": _texts(slices, places, _TEXT)}
    columns |= {name: _array(_FIRST[name], getattr(slices, name)) for name in ("begin", "end", "id", "tid")}
    columns["parent"] = _array(_UINT, slices.parent, _is_set_in(slices, "parent"))
    columns["elapsed"] = _call("subtract", columns["end"], columns["begin"])
    columns["time"] = _array(_INT, slices.total[TIME])
    if "pid" not in slices.blank:
        columns["pid"] = _array(_LAST["pid"], slices.pid, _is_set(slices.pid))
    elif slices.process:
        columns["pid"] = pyarrow.repeat(_scalar(_LAST["pid"], slices.process), len(slices))
    columns["unfinished"] = _is_set_in(slices, "unfinished")
    columns["inexact"] = _is_inexact(slices)
    for field in slices.fields:
        key = _FIELD + field.name
        values = _field(slices, field, schema.field(key).type)
        if key in columns:
            is_final = _call(
                "equal", _array(pyarrow.uint8(), field.present), _scalar(pyarrow.uint8(), SET_AT_END)
            )
            values = _call("if_else", is_final, values, _call("coalesce", columns[key], values))
        columns[key] = values
    for measure, bit in slices.bits.items():
        is_read = None if "absent" in slices.blank else _call("invert", _has_any_bit(slices.absent, bit))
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
    options = compute.MatchSubstringOptions(rf"(?s)\A{escaped}\z")
    return _call("filter", whole, _call("match_substring_regex", columns["name"], options=options))


def _once(channels: list[Any]) -> Any:
    """A span that several channels recorded has one row, with the counters of them all."""
    if len(channels) == 1:
        return channels[0]
    both = pyarrow.concat_tables(channels)
    functions = {name: "any" if name == "inexact" else "first" for name in both.column_names if name != "id"}
    joined = both.group_by("id", use_threads=False).aggregate(list(functions.items()))
    arrays = [joined["id" if name == "id" else f"{name}_{functions[name]}"] for name in both.column_names]
    return pyarrow.Table.from_arrays(arrays, schema=both.schema)


def _struct(flat: Any, prefix: str, names: list[str], *, may_be_null: bool = False) -> Any:
    type_ = pyarrow.struct([(name, _INT) for name in names])
    if not names:
        return pyarrow.nulls(len(flat))
    chunks = []
    for batch in flat.select([prefix + name for name in names]).to_batches():
        is_valid = _call("is_valid", batch[0]).buffers()[1] if may_be_null else None
        chunks.append(pyarrow.Array.from_buffers(type_, len(batch), [is_valid], children=batch.columns))
    return pyarrow.chunked_array(chunks, type_)


def _arranged(flat: Any, counters: list[str]) -> Any:
    """Give the columns their public names and order."""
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
