"""The call tree, with self counts at each node."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


class Node:
    __slots__ = ("children", "inexact", "name", "own")

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.own: dict[str, int] = {}
        self.inexact: set[str] = set()
        self.children: dict[str, Node] = {}

    def child(self, name: str) -> Node:
        if name not in self.children:
            self.children[name] = Node(name)
        return self.children[name]

    def walk(self) -> Iterator[tuple[tuple[str, ...], Node]]:
        """This node and all below it, parents first, each with the names that lead to it."""
        pending: list[tuple[tuple[str, ...], Node]] = [((), self)]
        while pending:
            path, node = pending.pop()
            yield path, node
            pending += [((*path, name), child) for name, child in reversed(node.children.items())]

    def absorb(self, other: Node, *, is_same_work: bool = False) -> None:
        """Add another tree, which is used up. Where both saw the same work, the larger count stands."""
        pending = [(self, other)]
        while pending:
            mine, theirs = pending.pop()
            for measure, count in theirs.own.items():
                before = mine.own.get(measure, 0)
                mine.own[measure] = max(before, count) if is_same_work else before + count
            mine.inexact |= theirs.inexact
            for name, child in theirs.children.items():
                if mine.children.setdefault(name, child) is not child:
                    pending.append((mine.children[name], child))

    def __reduce__(self) -> tuple[Any, ...]:
        # Left to itself, pickle would recurse as deep as the tree.
        return _rebuild, ([(len(path), node.name, node.own, node.inexact) for path, node in self.walk()],)


def _rebuild(nodes: list[tuple[int, str, dict[str, int], set[str]]]) -> Node:
    path: list[Node] = []
    for depth, name, own, inexact in nodes:
        node = path[depth - 1].child(name) if depth else Node(name)
        node.own, node.inexact = own, inexact
        path[depth:] = [node]
    return path[0]
