"""Intern stacks for Perfetto: each is written once, and afterwards only its number is written."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from pmutrace.analysis.stacks import describe
from pmutrace.export.perfetto.packets import Packets, encodable
from pmutrace.symbols.frame import PYTHON, Frame


class Callstacks:
    """The interned stacks of one machine's packets."""

    def __init__(self, packets: Packets) -> None:
        self._packets = packets
        self._numbers: dict[str, dict[Hashable, int]] = {}
        self._interned: Any = None

    def number(self, frames: Sequence[Frame]) -> int:
        """The number of a sample's stack. The frames are innermost first. New ones are written now."""
        self._interned = None
        ids = tuple(map(self._frame, reversed(frames)))
        return self._known("callstacks", ids) or self._add("callstacks", ids, frame_ids=ids)

    def text(self, frames: Sequence[Frame]) -> int:
        """The number of a stack as text, with a line for each frame. It is an argument of an event."""
        self._interned = None
        table, key = "debug_annotation_string_values", tuple(frames)
        if not (number := self._known(table, key)):
            lines = "\n".join(f"{frame.kind}: {describe(frame)}" for frame in frames)
            number = self._add(table, key, str=encodable(lines).encode())
        return number

    def _known(self, table: str, key: Hashable) -> int:
        return self._numbers.setdefault(table, {}).get(key, 0)

    def _add(self, table: str, key: Hashable, **fields: object) -> int:
        number = self._numbers[table][key] = len(self._numbers[table]) + 1
        if self._interned is None:
            self._interned = self._packets.packet().interned_data
        getattr(self._interned, table).add(iid=number, **fields)
        return number

    def _text(self, table: str, text: str) -> int:
        return self._known(table, text) or self._add(table, text, str=encodable(text).encode())

    def _frame(self, frame: Frame) -> int:
        if number := self._known("frames", frame):
            return number
        source = {"source_path_iid": self._text("source_paths", frame.file)} if frame.file else {}
        return self._add(
            "frames",
            frame,
            function_name_id=self._text("function_names", frame.name),
            mapping_id=self._mapping("[python]" if frame.kind == PYTHON else frame.module or "[unknown]"),
            rel_pc=len(self._numbers["frames"]),  # Perfetto merges frames that have the same `rel_pc`.
            line_number=min(max(frame.line or 0, 0), 2**31),
            kind_str=encodable(frame.kind),
            **source,
        )

    def _mapping(self, module: str) -> int:
        if number := self._known("mappings", module):
            return number
        path = [self._text("mapping_paths", step) for step in module.split("/") if step]
        return self._add("mappings", module, path_string_ids=path)
