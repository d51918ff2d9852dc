"""Warn about the comparisons in a filter that are always true or always false."""

from __future__ import annotations

import operator
from collections.abc import Iterator

from pmutrace.kernel import tasks
from pmutrace.kernel.filters import Filter, nodes
from pmutrace.kernel.source import Source
from pmutrace.kernel.tracepoints import PRIORITIES
from pmutrace.kernel.values import Scalar
from pmutrace.syntax.filter import Binary, Name, Node, Number, Unary

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_PRIORITY_RANGE = -101, 39  # from a deadline task to nice 19


def find(test: Filter, source: Source) -> Iterator[str]:
    for node in nodes(test.tree):
        if isinstance(node, Binary) and node.operator in _COMPARISONS:
            yield from _check_comparison(node, source)


def _number(node: Node) -> int | None:
    if isinstance(node, Unary) and node.operator == "-" and (value := _number(node.operand)) is not None:
        return -value
    return node.value if isinstance(node, Number) and isinstance(node.value, int) else None


def _is_priority(name: Name, source: Source) -> bool:
    if name.scope == "ctx":
        return name.name == "prio"
    return source.name.startswith("sched_") and name.name in PRIORITIES


def _range(name: Name, source: Source) -> tuple[int, int] | None:
    if _is_priority(name, source):
        return _PRIORITY_RANGE
    for value in source.values if name.scope == "field" else ():
        if value.name == name.name and isinstance(value, Scalar) and value.type.size < 8:
            bits = 8 * value.type.size
            return (-(1 << bits - 1), (1 << bits - 1) - 1) if value.type.signed else (0, (1 << bits) - 1)
    return None


def _check_comparison(node: Binary, source: Source) -> Iterator[str]:
    is_name_first = isinstance(node.left, Name)
    name, other = (node.left, node.right) if is_name_first else (node.right, node.left)
    if not isinstance(name, Name) or (number := _number(other)) is None or not (ends := _range(name, source)):
        return
    low, high = ends
    if low <= number <= high:
        return
    field = f"$ctx.{name.name}" if name.scope == "ctx" else name.name

    def spelled(value: int) -> str:
        return f"'{field} {node.operator} {value}'" if is_name_first else f"'{value} {node.operator} {field}'"

    holds = _COMPARISONS[node.operator](*((low, number) if is_name_first else (number, low)))
    verdict = f"{spelled(number)} {'always matches' if holds else 'can never match'}"
    if _is_priority(name, source) and low <= number - tasks.MAX_RT_PRIO <= high + 1:
        remedy = f"write {spelled(number - tasks.MAX_RT_PRIO)}"
        yield f"{verdict}: priorities are the kernel's less {tasks.MAX_RT_PRIO}, as in LTTng; {remedy}"
    else:
        yield f"{verdict}: {field} is from {low} to {high}"
