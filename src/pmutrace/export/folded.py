"""A call tree as folded stacks, the input of flamegraph.pl, inferno and speedscope."""

from __future__ import annotations

from collections.abc import Iterator

from pmutrace.analysis.tree import Node
from pmutrace.syntax.escapes import visible

_ENDINGS = {"python": "_[p]", "kernel": "_[k]"}


def lines(tree: Node, measure: str, with_kinds: bool = False) -> Iterator[str]:
    """A line for each stack that has a self count."""
    frames: list[str] = []
    for path, node in tree.walk():
        if path:
            ending = _ENDINGS.get(node.kind, "") if with_kinds else ""
            frames[len(path) - 1 :] = [_frame(node.name) + ending]
            if count := node.own.get(measure):
                yield f"{';'.join(frames)} {count}\n"


def _frame(name: str) -> str:
    """Escape the characters that would end a frame or a line, because the format has no quoting."""
    return visible(name).replace(";", r"\x3b") or '""'
