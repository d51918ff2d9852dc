"""A call tree as columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pmutrace.analysis import callers
from pmutrace.analysis.rows import CALL_KINDS, TIME
from pmutrace.reporting.page.packing import Numbers
from pmutrace.syntax.escapes import visible

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pmutrace.analysis.tree import Node

_KINDS = (*CALL_KINDS, "python", "native", "kernel")


class Frames:
    """The tree's nodes, depth first. Nodes share a *frame* if name, kind and being a call are the same."""

    def __init__(self, tree: Node) -> None:
        self.nodes: list[Node] = []
        self._parents: list[int] = []
        pending = [(0, tree)]
        while pending:
            parent, node = pending.pop()
            pending += [(len(self.nodes), child) for child in reversed(node.children.values())]
            self._parents.append(parent)
            self.nodes.append(node)
        self._places = {id(node): at for at, node in enumerate(self.nodes)}

    def places(self, stacks: Sequence[tuple[int, str]]) -> list[int]:
        """The node of each of a timeline's stacks. One that the tree has dropped is summed in its caller."""
        places = [0]
        for caller, name in stacks[1:]:
            parent = self.nodes[places[caller]]
            places.append(self._places[id(parent.children.get(name, parent))])
        return places

    def counts(self, measures: Sequence[str], key: Callable[[str], str] = str) -> dict[str, Numbers]:
        columns = zip(measures, map(key, measures), strict=True)
        return {m: Numbers([node.own.get(stored, 0) for node in self.nodes]) for m, stored in columns}

    def as_data(self, measures: Sequence[str]) -> dict[str, Any]:
        # A Python frame can come from --calls or from a sample. Only calls have a TIME.
        is_call = [False]
        for parent, node in zip(self._parents[1:], self.nodes[1:], strict=True):
            is_call.append(is_call[parent] or TIME in node.own or node.kind in CALL_KINDS)
        frames = {("all", "", False): 0}
        kinds = [node.kind if node.kind in _KINDS else "other" for node in self.nodes]
        keys = list(zip((node.name for node in self.nodes), kinds, is_call, strict=True))[1:]
        called_by = {
            id(node): self._places[id(caller)] for caller, node in callers.walk(self.nodes[0]) if caller
        }
        return {
            "parent": Numbers(self._parents),
            "caller": Numbers([called_by.get(id(node), 0) for node in self.nodes]),
            "isRuntime": Numbers([callers.is_in_runtime(node) for node in self.nodes]),
            "frame": Numbers([0, *(frames.setdefault(key, len(frames)) for key in keys)]),
            "names": [visible(name) for name, _, _ in frames],
            "kinds": [kind or "other" for _, kind, _ in frames],
            "isCall": [flag for _, _, flag in frames],
            "own": self.counts(measures),
            "inexact": {m: Numbers([m in node.inexact for node in self.nodes]) for m in measures},
            "before": None,
        }
