"""Read the fold's *slices*: single spans and calls, which it stores in columns."""

from __future__ import annotations

import struct

from pmutrace.analysis.plan import SPAN_BEGIN, SPAN_END
from pmutrace.analysis.rows import (
    CALL_KINDS,
    ELAPSED,
    LOST,
    TIME,
    UNSEEN_SWITCH,
    WAITS,
    is_counter,
    label,
    reasons_of,
)
from pmutrace.trace.fields import ARRAY, BLOB, FLOAT, INTEGER, STRING, TEXT
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pmutrace._native.fold import RawSlices
    from pmutrace.analysis.plan import Plan
    from pmutrace.trace.catalog import EventClass
    from pmutrace.trace.fields import Field

MAX_FIELD_COLUMNS = 1000
SET_AT_END = 2  # in a field's `present`

OWN_FIELDS = ("span_name", "span_id", "tid")  # Every span has these. The user did not give them.
_NUMBER, _TEXT, _BYTE_ARRAY = range(3)  # as in native/fold/slices.c
_ELAPSED_BIT = 1
_FORMATS = {"name": "I", "kind": "B", "begin": "q", "end": "q", "pid": "i", "tid": "i", "depth": "I"}
_FORMATS |= {"unfinished": "B", "reasons": "B", "caused_reasons": "B", "int": "q", "float": "d"}


class Wanted(NamedTuple):
    """Which slices to keep, and which of their columns."""

    kinds: tuple[str, ...] = CALL_KINDS
    most: int = 0  # Keep so many of the longest in each part, or up to about twice as many. 0 keeps all.
    own: bool = True  # self counts
    fields: bool = True
    costliest: int = 0  # With `most`, also keep so many of those that caused most of each measure.


class FieldColumn(NamedTuple):
    """The values of one type of one field. For str and bytes, `values` has indexes into the texts."""

    name: str
    kind: str  # int, uint, bool, float, str or bytes
    values: memoryview[Any]
    present: memoryview  # 0 where a slice lacks it


class Texts:
    """The distinct names and values of a part's slices. `renamed` has the final names of functions."""

    def __init__(self, data: memoryview, offsets: memoryview) -> None:
        self.data, self.offsets = data, offsets
        self.renamed: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> str:
        return self.renamed.get(index) or self.raw(index).decode(errors="backslashreplace")

    def raw(self, index: int) -> bytes:
        return bytes(self.data[self.offsets[index] : self.offsets[index + 1]])


class Layout:
    """Which column each field of a part's spans goes to."""

    def __init__(self, wanted: Wanted, plan: Plan, classes: Sequence[EventClass]) -> None:
        self.wanted, self.plan = wanted, plan
        self.columns: dict[tuple[str, str], int] = {}
        self.is_cut = False
        fields = tuple(
            self._fields(class_) if wanted.fields and step.action in (SPAN_BEGIN, SPAN_END) else ()
            for class_, step in zip(classes, plan.steps, strict=True)
        )
        kinds = sum(1 << CALL_KINDS.index(kind) for kind in wanted.kinds)
        self.for_fold = (kinds, wanted.most, wanted.costliest, wanted.own, len(self.columns), fields)

    def _fields(self, class_: EventClass) -> tuple[tuple[int, int, int], ...]:
        payload = list(enumerate(class_.fields))[class_.payload_start :]
        lengths = {f"_{field.name.replace('.', '_')}_length" for _, field in payload if field.kind == ARRAY}
        found = []
        for slot, field in payload:
            if field.name in OWN_FIELDS or field.name in lengths or not (kind := _kind(field)):
                continue
            if (field.name, kind) not in self.columns and len(self.columns) == MAX_FIELD_COLUMNS:
                self.is_cut = True
                continue
            form = _BYTE_ARRAY if field.kind == ARRAY else _TEXT if kind in ("str", "bytes") else _NUMBER
            found.append((slot, self.columns.setdefault((field.name, kind), len(self.columns)), form))
        return tuple(found)


def _kind(field: Field) -> str | None:
    if field.kind == INTEGER:
        return "bool" if field.bits == 8 and not field.signed else "int" if field.signed else "uint"
    if field.kind == ARRAY:
        return "bytes" if field.members[0].kind == INTEGER and field.members[0].bits == 8 else None
    return {FLOAT: "float", STRING: "str", TEXT: "str", BLOB: "bytes"}.get(field.kind)


class Slices:
    """The slices of one part, in the order of their beginning. Each column has an item for each."""

    name: memoryview  # an index into `texts`
    kind: memoryview  # an index into CALL_KINDS
    begin: memoryview  # ns since the epoch
    end: memoryview
    id: memoryview  # a span's span_id; for a call, a number that is unique in the part
    parent: memoryview  # an id, or 0
    pid: memoryview  # 0 where events do not say it; see `pid_of`
    tid: memoryview
    task: memoryview  # 0 for none
    depth: memoryview  # the number of slices around it in its own thread or task
    unfinished: memoryview  # 1 where its beginning or its end is not known
    inexact: memoryview  # a mask of measures; `bits` has the bit of each
    reasons: memoryview  # why it is inexact, with a bit for each of rows.REASONS
    absent: memoryview  # like `inexact`, for a counter that was not read
    caused_inexact: memoryview  # like `inexact` and `reasons`, for the work in other tasks and threads
    caused_reasons: memoryview

    def __init__(self, raw: RawSlices, layout: Layout, host: str, pid: int | None, wait_marks: int) -> None:
        """`wait_marks` has the reasons that apply to the waits of every slice."""
        self.count, self.dropped, names, buffers, data, offsets = raw
        self.host, self.process = host, pid
        self.group = 0  # the same for channels that saw the same work
        zeros, rest = memoryview(bytes(8 * self.count)), iter(buffers)

        def view(buffer: Any, format_: Any) -> memoryview[Any]:
            whole = zeros[: self.count * struct.calcsize(format_)] if buffer is None else memoryview(buffer)
            return whole.cast(format_)

        fixed = {name: next(rest) for name in names.split()}
        self.blank = {name for name, buffer in fixed.items() if buffer is None}  # columns that are all zero
        vars(self).update({name: view(buffer, _FORMATS.get(name, "Q")) for name, buffer in fixed.items()})
        measures, sampled = layout.plan.measures, layout.plan.sampled
        self.bits = {m: 1 << at for at, m in enumerate(measures) if m != ELAPSED and m not in sampled}
        total, own, caused = ({measure: next(rest) for measure in measures} for _ in range(3))
        self.total = {m: view(total[m], "Q") for m in self.bits}
        self.own = {m: view(own[m], "Q") for m in self.bits if layout.wanted.own}
        self.caused = {m: self.total[m] if caused[m] is None else view(caused[m], "Q") for m in self.bits}
        waits = {name: next(rest) for name in WAITS}
        self.in_doubt = view(next(rest), "Q")  # the ns in which a switch to some thread was missing
        has_waits = any(buffer is not None for buffer in waits.values())
        self.waits = {name: view(buffer, "Q") for name, buffer in waits.items() if has_waits}
        self.shared_wait_marks = wait_marks if has_waits else 0
        self.fields = [
            FieldColumn(name, kind, view(values, _FORMATS.get(kind, "Q")), view(present, "B"))
            for (name, kind), values, present in zip(layout.columns, rest, rest, strict=True)
            if present is not None
        ]
        self.texts = Texts(memoryview(data or b""), memoryview(offsets or bytes(8)).cast("Q"))

    def __len__(self) -> int:
        return self.count

    def __getstate__(self) -> Any:
        """A worker on a cluster sends its slices back, and pickle takes no memoryview."""
        return _convert(vars(self), memoryview, lambda view: _Copy(view.tobytes(), view.format))

    def __setstate__(self, state: Any) -> None:
        vars(self).update(_convert(state, _Copy, lambda copy: memoryview(copy.data).cast(copy.format)))

    @property
    def by_measure(self) -> list[dict[str, Any]]:
        """The tables whose keys change when a counter gets another label."""
        return [self.bits, self.total, self.own, self.caused]

    def pid_of(self, row: int) -> int | None:
        return self.pid[row] or self.process

    def extra_marks(self, row: int) -> int:
        """The reasons that make a slice's `caused` inexact and do not apply to its totals."""
        counters = sum(bit for measure, bit in self.bits.items() if is_counter(measure))
        if not (inexact := self.caused_inexact[row] & counters):
            return 0
        if inexact & ~self.inexact[row]:
            return self.caused_reasons[row]
        return self.caused_reasons[row] & ~self.reasons[row]

    def wait_marks(self, row: int) -> int:
        """Why a slice's waits are inexact, by the same rule as for a row."""
        if not self.waits:
            return 0
        own = self.reasons[row] if self.inexact[row] & _ELAPSED_BIT else 0
        unseen = UNSEEN_SWITCH if self.in_doubt[row] else 0
        return own | unseen | self.shared_wait_marks | self.caused_reasons[row] & LOST

    def fields_of(self, row: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for field in self.fields:
            if field.present[row] == SET_AT_END or (field.present[row] and field.name not in found):
                found[field.name] = self._value(field.kind, field.values[row])
        return found

    def _value(self, kind: str, stored: Any) -> Any:
        if kind in ("str", "bytes"):
            return self.texts.raw(stored) if kind == "bytes" else self.texts[stored]
        return bool(stored) if kind == "bool" else stored

    def as_json(self, row: int) -> dict[str, Any]:
        """A slice in the form of a report's row that has one call."""

        def counts(columns: dict[str, memoryview]) -> dict[str, int | None]:
            return {
                measure: None if self.absent[row] & self.bits[measure] else column[row]
                for measure, column in columns.items()
                if is_counter(measure)
            }

        fields = {name: _json_value(value) for name, value in self.fields_of(row).items()}
        return {
            "name": self.texts[self.name[row]],
            "kind": CALL_KINDS[self.kind[row]],
            "begin": self.begin[row],
            "end": self.end[row],
            "elapsed": {"total": self.end[row] - self.begin[row]},
            "time": {"total": self.total[TIME][row], "self": self.own[TIME][row] if self.own else None},
            "id": self.id[row],
            "parent": self.parent[row] or None,
            "host": self.host,
            "pid": self.pid_of(row),
            "tid": self.tid[row],
            "fields": fields,
            "total": counts(self.total),
            "self": counts(self.own),
            "caused": counts(self.caused),
            **({"waits": {name: column[row] for name, column in self.waits.items()}} if self.waits else {}),
            "unfinished": bool(self.unfinished[row]),
            "inexact": self._inexact(row),
            "calls": 1,
        }

    def _inexact(self, row: int) -> dict[str, list[str]]:
        marks = {label(m): self.reasons[row] for m, bit in self.bits.items() if self.inexact[row] & bit}
        if self.unfinished[row]:
            marks["elapsed"] = self.reasons[row]
        marks |= {"caused": self.extra_marks(row), "waits": self.wait_marks(row)}
        return {figure: reasons_of(bits) for figure, bits in marks.items() if bits}


def _json_value(value: Any) -> Any:
    """JSON has no bytes, no infinity and no NaN."""
    if isinstance(value, bytes):
        return list(value)
    return str(value) if isinstance(value, float) and value - value != 0 else value


class _Copy(NamedTuple):
    data: bytes
    format: Any


def _convert(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A copy of nested containers, with `change` made to each item of one kind."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: _convert(item, kind, change) for key, item in value.items()}
    if isinstance(value, Texts):
        texts = Texts(_convert(value.data, kind, change), _convert(value.offsets, kind, change))
        texts.renamed = value.renamed
        return texts
    if isinstance(value, FieldColumn):
        return FieldColumn(*_convert(list(value), kind, change))
    return [_convert(item, kind, change) for item in value] if isinstance(value, list) else value
