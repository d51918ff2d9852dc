"""Encode a filter as the tree that native/core/filter.c evaluates."""

from __future__ import annotations

import struct

from pmutrace.control.settings import Context
from pmutrace.errors import did_you_mean, pointing_at
from pmutrace.session.plan import contexts
from pmutrace.session.plan.encoding import listed, number, string
from pmutrace.syntax import filter as syntax


def encode(text: str, counters: tuple[Context, ...], fields: dict[str, int]) -> bytes:
    """Encode a filter. Raises Error if it could never be evaluated.

    Only a program knows which fields its events have. So the filter refers to a field by its index in
    `fields`, and this function adds the names that are not there yet.
    """
    return _Encoder(text, counters, fields).encode(syntax.parse(text))


class _Encoder:
    def __init__(self, text: str, counters: tuple[Context, ...], fields: dict[str, int]) -> None:
        self.text = text
        self.fields = fields
        self.columns = contexts.TASK_COLUMNS | {
            each.field: contexts.column(each, counters) for each in counters
        }

    def encode(self, node: syntax.Node) -> bytes:
        match node:
            case syntax.Number(int(value)):
                return string("integer") + number(value)
            case syntax.Number():
                return string("real") + struct.pack("<d", node.value)
            case syntax.Name(element=None):
                return self.name(node)
            case syntax.Name(element=int(index)):
                return string("element") + number(index) + self.name(node)
            case syntax.Unary(operator="+"):
                return self.encode(node.operand)
            case syntax.Unary():
                return string(node.operator) + self.encode(node.operand)
            case syntax.Binary(right=syntax.Pattern(parts)):
                found = string("match") + listed(map(string, parts)) + self.encode(node.left)
                return found if node.operator == "==" else string("!") + found
        assert isinstance(node, syntax.Binary)
        return string(node.operator) + self.encode(node.left) + self.encode(node.right)

    def name(self, node: syntax.Name) -> bytes:
        if node.scope == "app":
            return string("context") + contexts.application(node.name).encoded()
        if node.scope == "field":
            return string("field") + number(self.fields.setdefault(node.name, len(self.fields)))
        if node.name not in self.columns:
            hint = did_you_mean(node.name, self.columns)
            if node.name.startswith("perf_"):
                hint = "add the counter to the channel as a context first"
            cause = f"bad filter: the user domain has no context {node.name!r}"
            raise pointing_at(self.text, node.start, node.end, cause, hint)
        return string("context") + self.columns[node.name].encoded()
