"""Split what one function counted among its callers, by the call tree."""

from __future__ import annotations

from collections.abc import Iterator

from pmutrace.analysis import typed_names
from pmutrace.analysis.rows import ELAPSED, TRACER, Cell, Row
from pmutrace.analysis.sites import is_runtime
from pmutrace.analysis.summary import Summary
from pmutrace.analysis.tree import Node
from pmutrace.errors import Error, did_you_mean

_NO_CALLER = "(no caller)"


def split(summary: Summary, name: str) -> None:
    """Replace the rows by one for each caller, with what the function counted when called from there.

    These add up to the function's own row. A recursive call counts under the caller of the outermost call.
    """
    if summary.by not in ("name", "line"):
        raise Error(
            f"--callers gives functions, or with --by frame:line their lines, and cannot go by {summary.by}"
        )
    function = _function(summary, name)
    # The tree does not have these two.
    measures = [
        m for m, cell in function.cells.items() if cell.total is not None and m not in (ELAPSED, TRACER)
    ]
    by_line = summary.by == "line"
    found: dict[str, Row] = {}
    for caller, node in (_calling_lines if by_line else _calls)(summary.tree, function.name):
        below = [each for _, each in node.walk()]
        own = [each for each in below if _function_of(each) == function.name]
        cells = {
            m: Cell(
                sum(each.own.get(m, 0) for each in below),
                sum(each.own.get(m, 0) for each in own),
                function.cells[m].marks,
            )
            for m in measures
        }
        calls = sum(each.calls for each in (below if function.kind == "sample" else own))
        title, site = (caller.name, caller.site) if caller else (_NO_CALLER, None)
        row = Row(
            function.kind, site.place if by_line and site and site.line else title, calls, cells, site=site
        )
        found[row.name] = found[row.name].plus(row) if row.name in found else row
    summary.replace_rows(found.values(), f"each row is what {function.name} counted under one caller")


def _function_of(node: Node) -> str | None:
    return node.site.function if node.site else node.name


def _function(summary: Summary, name: str) -> Row:
    """The row of the function that the user named. With --by line, the sum of the rows of its lines."""
    known: dict[str, Row] = {}
    for row in summary.rows:
        if (key := row.site.function if row.site else row.name) and row.kind != "event":
            known[key] = known[key].plus(row) if key in known else row._replace(name=key)
    if not known:
        raise Error("the trace has no stacks: record with -g, --calls or spans")
    typed, matches = name.strip(), typed_names.candidates(name, known)
    if len(matches) > 1:
        raise Error(
            f"{typed!r} could be several functions: choose from {', '.join(map(repr, sorted(matches)[:20]))}"
        )
    if not matches:
        hint = did_you_mean(typed, list(dict.fromkeys([*known, *map(typed_names.last_word, known)])))
        raise Error(f"no function is called {typed!r}: {hint or 'see the report'}")
    return known[matches[0]]


def is_in_runtime(node: Node) -> bool:
    return bool(node.site and is_runtime(node.site.module))


def walk(tree: Node, stop_at: str | None = None) -> Iterator[tuple[Node | None, Node]]:
    """Each node with its caller, but none below a function called `stop_at`.

    Python code calls other code through the interpreter, so the interpreter's frames are skipped as callers.
    They still count as the callers of each other, and of the kernel's functions.
    """
    pending: list[tuple[Node, Node | None, Node | None]] = [
        (each, None, None) for each in tree.children.values()
    ]
    while pending:
        node, parent, python = pending.pop()
        is_inside = is_in_runtime(node)
        yield parent if is_inside or node.kind == "kernel" else python or parent, node
        if stop_at is None or _function_of(node) != stop_at:
            # `python` is the Python frame from which only the interpreter's frames lead here.
            python = node if node.kind == "python" else python if is_inside else None
            pending += [(each, node, python) for each in node.children.values()]


def _calls(tree: Node, name: str) -> Iterator[tuple[Node | None, Node]]:
    """The function's outermost nodes, each with its caller."""
    return ((caller, node) for caller, node in walk(tree, name) if _function_of(node) == name)


def _calling_lines(tree: Node, name: str) -> Iterator[tuple[Node | None, Node]]:
    """Like `_calls`, but the caller is the frame that --by line would give the cost to."""
    pending: list[tuple[Node, Node | None]] = [(each, None) for each in tree.children.values()]
    while pending:
        node, caller = pending.pop()
        if _function_of(node) == name:
            yield caller, node
        else:
            nearest = node if caller is None or _takes_over(node, caller) else caller
            pending += [(each, nearest) for each in node.children.values()]


def _takes_over(node: Node, caller: Node) -> bool:
    """Whether a frame is charged for its calls, in place of the caller that is charged so far."""
    if _has_line(node):
        return not (caller.kind == "python" and is_in_runtime(node))
    if node.kind == "kernel":
        return caller.kind == "kernel"
    # A line of the C library only started the program, or called it back.
    return not _has_line(caller) or (caller.kind != "python" and is_in_runtime(caller))


def _has_line(node: Node) -> bool:
    return bool(node.site and node.site.line)
