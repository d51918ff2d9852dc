"""The call tree, with self counts at each node."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pmutrace.analysis.rows import Site


class Node:
    __slots__ = ("calls", "children", "inexact", "kind", "name", "own", "site")

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.kind = ""  # python, native or kernel in a sampled stack, and otherwise its row's kind
        self.site: Site | None = None
        self.calls = 0  # or the samples that end here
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
        """Move another tree's nodes into this one. With `is_same_work`, keep the larger of two counts."""
        pending = [(self, other)]
        while pending:
            mine, theirs = pending.pop()
            for measure, count in theirs.own.items():
                before = mine.own.get(measure, 0)
                mine.own[measure] = max(before, count) if is_same_work else before + count
            mine.calls = max(mine.calls, theirs.calls) if is_same_work else mine.calls + theirs.calls
            mine.inexact |= theirs.inexact
            for name, child in theirs.children.items():
                if mine.children.setdefault(name, child) is not child:
                    pending.append((mine.children[name], child))

    def __reduce__(self) -> tuple[Any, ...]:
        # Without this, pickle would recurse as deep as the tree.
        return _rebuild, (
            [(len(p), n.name, n.own, n.inexact, n.kind, n.site, n.calls) for p, n in self.walk()],
        )


def _rebuild(nodes: list[tuple[int, str, dict[str, int], set[str], str, Site | None, int]]) -> Node:
    path: list[Node] = []
    for depth, name, own, inexact, kind, site, calls in nodes:
        node = path[depth - 1].child(name) if depth else Node(name)
        node.own, node.inexact, node.kind, node.site, node.calls = own, inexact, kind, site, calls
        path[depth:] = [node]
    return path[0]
