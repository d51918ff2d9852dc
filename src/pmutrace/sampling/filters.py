"""Turn a filter on samples into the tree that native/samples evaluates."""

from __future__ import annotations

import struct
from typing import Any

from pmutrace._native import samples
from pmutrace.errors import did_you_mean, pointing_at
from pmutrace.syntax import filter as syntax

# In the order of `enum filter_field` in native/samples/selection.h.
_VALUES = ("ip", "pid", "tid", "period", "addr", "vpid", "vtid", "procname", "cpu_id")
_CONTEXTS = ("pid", "tid", "vpid", "vtid", "procname", "cpu_id")


def compiled(text: str, fields: list[str], pids: tuple[int, ...] = ()) -> object:
    """A filter for the samples that pass `text` and belong to one of `pids`. None if neither is given.

    `fields` are those that the samples have. Raises Error for a filter that could never be evaluated.
    """
    if not text:
        return samples.compile_filter(_among(pids)) if pids else None
    known = {"field": [name for name in fields if name in _VALUES], "ctx": _CONTEXTS}

    def field(node: syntax.Name) -> tuple[Any, ...]:
        if node.name not in known.get(node.scope, ()):
            usable = [*known["field"], *(f"$ctx.{name}" for name in _CONTEXTS)]
            typed = text[node.start : node.end]
            hint = did_you_mean(typed, usable) or f"it can use {', '.join(usable)}"
            raise pointing_at(text, node.start, node.end, f"bad filter: a sample has no {typed!r}", hint)
        return "field", _VALUES.index(node.name)

    def tree(node: syntax.Node) -> tuple[Any, ...]:
        match node:
            case syntax.Number(int(value)):
                return "integer", value
            case syntax.Number():
                return "real", struct.unpack("Q", struct.pack("d", node.value))[0]
            case syntax.Name():
                return field(node) if node.element is None else ("element", node.element, field(node))
            case syntax.Unary():
                return tree(node.operand) if node.operator == "+" else (node.operator, 0, tree(node.operand))
            case syntax.Binary(right=syntax.Pattern(parts)):
                pattern = tuple(part.encode(errors="surrogateescape") for part in parts)
                found = ("match", pattern, tree(node.left))
                return found if node.operator == "==" else ("!", 0, found)
        assert isinstance(node, syntax.Binary)
        return node.operator, 0, tree(node.left), tree(node.right)

    own = tree(syntax.parse(text))
    return samples.compile_filter(("&&", 0, _among(pids), own) if pids else own)


def _among(pids: tuple[int, ...]) -> tuple[Any, ...]:
    """A test for any of these pids. The tree is balanced, so that it stays shallow with many pids."""
    if half := len(pids) // 2:
        return "||", 0, _among(pids[:half]), _among(pids[half:])
    return "==", 0, ("field", _VALUES.index("vpid")), ("integer", pids[0])
