"""A call tree as folded stacks, the input of flamegraph.pl, inferno and speedscope."""

from __future__ import annotations

from pmutrace.syntax.escapes import visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pmutrace.analysis.tree import Node


_ENDINGS = {"python": "_[p]", "kernel": "_[k]"}


def lines(tree: Node, measure: str, with_kinds: bool = False) -> Iterator[str]:
    """One for each stack that has a self count."""
    frames: list[str] = []
    for path, node in tree.walk():
        if path:
            frames[len(path) - 1 :] = [
                _frame(node.name) + (_ENDINGS.get(node.kind, "") if with_kinds else "")
            ]
            if count := node.own.get(measure):
                yield f"{';'.join(frames)} {count}\n"


def _frame(name: str) -> str:
    """The format has no quoting, so what would end a frame or a line is spelt as an escape."""
    return visible(name).replace(";", r"\x3b") or '""'
