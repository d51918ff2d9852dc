"""Resolve a filter's names against one event, into the tree that the writer evaluates."""

from __future__ import annotations

from collections.abc import Sequence

from pmutrace.agent import layout
from pmutrace.control.settings import Context
from pmutrace.errors import did_you_mean, pointing_at
from pmutrace.syntax import filter as syntax

Tree = tuple[object, ...]


class _NoSuchField(Exception):
    pass


def check(text: str, counters: tuple[Context, ...]) -> None:
    """Raise Error for a filter that could never be evaluated. Which fields exist is known only later."""
    _Resolver(text, None, counters).resolve(syntax.parse(text))


def resolve(text: str, fields: tuple[str, ...], counters: tuple[Context, ...]) -> Tree | None:
    """None if the event lacks one of the filter's fields. As in LTTng, it then never passes."""
    try:
        return _Resolver(text, fields, counters).resolve(syntax.parse(text))
    except _NoSuchField:
        return None


def either(trees: Sequence[Tree]) -> Tree:
    half = len(trees) // 2
    return ("either", either(trees[:half]), either(trees[half:])) if half else trees[0]


class _Resolver:
    def __init__(self, text: str, fields: tuple[str, ...] | None, counters: tuple[Context, ...]) -> None:
        self.text = text
        self.fields = fields
        self.contexts = layout.TASK_COLUMNS | {each.field: layout.column(each, counters) for each in counters}

    def resolve(self, node: syntax.Node) -> Tree:
        match node:
            case syntax.Number():
                return ("number", node.value)
            case syntax.Name(element=None):
                return self.name(node)
            case syntax.Name(element=int(index)):
                return ("element", self.name(node), min(index, 2**31))
            case syntax.Unary(operator="+"):
                return self.resolve(node.operand)
            case syntax.Unary():
                return (node.operator, self.resolve(node.operand))
            case syntax.Binary(right=syntax.Pattern(parts)):
                encoded = tuple(part.encode(errors="backslashreplace") for part in parts)
                found = ("match", self.resolve(node.left), encoded)
                return found if node.operator == "==" else ("!", found)
        assert isinstance(node, syntax.Binary)
        return (node.operator, self.resolve(node.left), self.resolve(node.right))

    def name(self, node: syntax.Name) -> Tree:
        if node.scope == "app":
            return ("context", ("app", 0, node.name))
        if node.scope == "field":
            if self.fields is not None and node.name not in self.fields:
                raise _NoSuchField
            return ("field", self.fields.index(node.name) if self.fields else 0)
        if node.name not in self.contexts:
            hint = did_you_mean(node.name, self.contexts)
            if node.name.startswith("perf_"):
                hint = "add the counter to the channel as a context first"
            cause = f"bad filter: the user domain has no context {node.name!r}"
            raise pointing_at(self.text, node.start, node.end, cause, hint)
        return ("context", self.contexts[node.name].recipe)
