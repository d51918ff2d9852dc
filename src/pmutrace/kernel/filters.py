"""Compile a filter into the branches that evaluate it in the kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pmutrace.control.settings import Context
from pmutrace.errors import Error, did_you_mean, pointing_at
from pmutrace.kernel import contexts, frame, matching, tasks
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, Label, Program
from pmutrace.kernel.source import Source
from pmutrace.kernel.tracepoints import SCHED_FIELDS
from pmutrace.kernel.values import Block, Items, Scalar, String, Value, Words
from pmutrace.syntax import filter as syntax
from pmutrace.syntax.filter import Binary, Name, Node, Number, Pattern, Unary
from pmutrace.trace import block_names, model

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_LOGICAL = ("&&", "||")
_CPU_ID = Scalar("cpu_id", model.U32, lambda p: p.call("get_smp_processor_id"))


def nodes(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Unary):
        yield from nodes(node.operand)
    elif isinstance(node, Binary):
        yield from nodes(node.left)
        yield from nodes(node.right)


def _text_of(value: Value) -> String | None:
    """A value as a string, if it is one."""
    if isinstance(value, Block) and isinstance(value.type, model.Text):
        return String(value.name, lambda p: p.address(R3, value.base(p), value.offset), value.type.size + 1)
    return value if isinstance(value, String) else None


class Filter:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = syntax.parse(text)
        self._names = [node for node in nodes(self.tree) if isinstance(node, Name)]
        self._matched = {
            node.left
            for node in nodes(self.tree)
            if isinstance(node, Binary) and isinstance(node.right, Pattern)
        }
        self.fields = {name.name for name in self._names if name.scope == "field"}

    def error(self, node: Node, cause: str, hint: str = "", *details: str) -> Error:
        return pointing_at(self.text, node.start, node.end, f"bad filter: {cause}", hint, *details)

    def check_event(self, source: Source, channel: tuple[Context, ...]) -> Error | None:
        """Return the error that says why this filter cannot be applied to an event, or None if it can."""
        counters = {each.field for each in channel if each.kind == "counter"}
        placeholder = Scalar("counter", model.U64, lambda p: None)
        try:
            self.compile(
                Program(), source, lambda field: placeholder if field in counters else None, None, Label()
            )
        except Error as error:
            return error
        return None

    def compile(
        self,
        p: Program,
        source: Source,
        counter: Callable[[str], Value | None],
        tables: matching.Tables | None,
        fails: Label,
    ) -> None:
        """Go to `fails` unless the event passes. With no `tables`, this only checks the filter."""
        values = {name: self._look_up(name, source, counter) for name in self._names}
        _Compiler(self, p, values, tables, fails).branch(self.tree, False, fails, 0)

    def _look_up(self, name: Name, source: Source, counter: Callable[[str], Value | None]) -> Value:
        if name.scope == "app":
            raise self.error(name, "kernel events have no application contexts")
        if name.scope == "ctx":
            if name.name == _CPU_ID.name:
                return _CPU_ID
            if name.name == "stack":
                raise self.error(name, "a filter runs before the stack is taken", "try 'report --callers'")
            if name.name not in contexts.NAMES and not counter(name.name):
                hint = did_you_mean(name.name, [*contexts.NAMES, _CPU_ID.name])
                raise self.error(name, f"the kernel domain has no context {name.name!r}", hint)
            return counter(name.name) or contexts.task_context(name.name, name.name)
        fields = {value.name: value for value in source.values}
        if block_names.STORED_LETTERS in fields and block_names.STORED_FLAGS in fields:
            if name.name == block_names.STORED_FLAGS and name not in self._matched:
                return fields[name.name]
            fields = {block_names.SHOWN.get(stored, stored): value for stored, value in fields.items()}
        if found := fields.get(name.name) or fields.get(SCHED_FIELDS.get(name.name, "")):
            return found
        hint = f"did you mean '$ctx.{name.name}'?" if name.name in contexts.NAMES else ""
        raise self.error(
            name,
            f"{source.name} has no field {name.name!r}",
            hint or did_you_mean(name.name, fields),
            f"its fields: {', '.join(fields) or 'none'}",
        )


class _Compiler:
    """Generates a filter's code. Integers are computed in R0.

    Partial results are kept on the stack, and `depth` says how many of them are in use.
    """

    def __init__(
        self,
        owner: Filter,
        p: Program,
        values: dict[Name, Value],
        tables: matching.Tables | None,
        fails: Label,
    ) -> None:
        self.error, self.p, self.values, self.tables, self.fails = owner.error, p, values, tables, fails

    def branch(self, node: Node, truth: bool, label: Label, depth: int) -> None:
        """Go to `label` if the node evaluates to `truth`."""
        p = self.p
        if isinstance(node, Unary) and node.operator == "!":
            self.branch(node.operand, not truth, label, depth)
        elif isinstance(node, Binary) and node.operator in _LOGICAL:
            decisive, settled = node.operator == "||", Label()
            self.branch(node.left, decisive, label if decisive == truth else settled, depth)
            self.branch(node.right, truth, label, depth)
            p.place(settled)
        elif isinstance(node, Binary) and self.compare_strings(node):
            p.jump_if(R0, "!=" if truth == (node.operator == "==") else "==", 0, label)
        elif isinstance(node, Binary) and node.operator in _OPPOSITES:
            condition = node.operator if truth else _OPPOSITES[node.operator]
            self.operands(node, depth)
            self.compare(condition, self.is_signed(node.left), self.is_signed(node.right), label)
        else:
            self.integer(node, depth)
            p.jump_if(R0, "!=" if truth else "==", 0, label)

    def compare(self, condition: str, left_signed: bool, right_signed: bool, label: Label) -> None:
        """Go to `label` if R0 and R1 meet the condition, even if only one of them is signed."""
        p = self.p
        if condition in ("==", "!=") or not (left_signed or right_signed):
            p.jump_if(R0, condition, R1, label)
        elif left_signed and right_signed:
            p.jump_if(R0, "s" + condition, R1, label)
        else:
            # A negative value is below every unsigned one. Any other compares as unsigned.
            holds_if_negative, fails = condition.startswith("<" if left_signed else ">"), Label()
            p.jump_if(R0 if left_signed else R1, "s<", 0, label if holds_if_negative else fails)
            p.jump_if(R0, condition, R1, label)
            p.place(fails)

    def text(self, node: Node) -> String | None:
        return _text_of(self.values[node]) if isinstance(node, Name) and node.element is None else None

    def compare_strings(self, node: Binary) -> bool:
        """If the node compares strings, leave in R0 whether they match, and return True."""
        left, right = self.text(node.left), self.text(node.right)
        if isinstance(node.right, Pattern):
            if left is None:
                raise self.error(node.left, "this is not a string", "compare it with a number")
            parts = [part.encode(errors="surrogateescape") for part in node.right.parts]
            if not matching.can_match(parts):
                limit = matching.MAX_GLOB
                raise self.error(
                    node.right, f"a pattern with '*' before its end can have {limit} other bytes"
                )
            matching.match(self.p, left, parts, self.tables)
            return True
        if not (left and right and node.operator in ("==", "!=")):
            return False
        if min(left.limit, right.limit) > matching.MAX_COMPARED:
            raise self.error(node, "two strings can be compared only if one is as short as a task's name")
        matching.equal(self.p, left, right)
        return True

    def is_signed(self, node: Node) -> bool:
        """Whether the node's 64-bit value is signed. docs/contexts.md has the rules."""
        if isinstance(node, Name):
            return self.scalar(node).type.signed
        if isinstance(node, Unary):
            return self.is_signed(node.operand) if node.operator == "+" else node.operator != "!"
        if isinstance(node, Binary) and node.operator in ("<<", ">>"):
            return self.is_signed(node.left)
        if isinstance(node, Binary) and node.operator in ("&", "|", "^"):
            return self.is_signed(node.left) or self.is_signed(node.right)
        return False

    def operands(self, node: Binary, depth: int) -> None:
        """Leave the left operand in R0 and the right operand in R1."""
        p, slot = self.p, frame.OPERANDS + 8 * depth
        if depth == frame.MAX_OPERANDS:
            raise self.error(node, f"the kernel has room for {frame.MAX_OPERANDS} levels of brackets")
        self.integer(node.left, depth)
        p.store(FRAME, slot, R0)
        self.integer(node.right, depth + 1)
        p.move(R1, R0)
        p.load(R0, FRAME, slot)

    def integer(self, node: Node, depth: int) -> None:
        p = self.p
        if isinstance(node, Number) and isinstance(node.value, int):
            p.move(R0, node.value)
        elif isinstance(node, Number | Pattern):
            raise self.error(node, "the kernel compares only whole numbers")
        elif isinstance(node, Name):
            scalar = self.scalar(node)
            scalar.load(p)
            p.extend(R0, scalar.type.size, scalar.type.signed)
        elif node.operator in ("!", *_LOGICAL, *_OPPOSITES):
            false, done = Label(), Label()
            self.branch(node, False, false, depth)
            p.move(R0, 1)
            tasks.otherwise(p, false, 0, done)
            p.place(done)
        elif isinstance(node, Unary):
            self.integer(node.operand, depth)
            if node.operator != "+":
                p.apply(R0, "*" if node.operator == "-" else "^", -1)
        else:
            self.operands(node, depth)
            if node.operator in ("<<", ">>"):
                p.jump_if(R1, ">", 63, self.fails)
            p.apply(R0, node.operator, R1)

    def scalar(self, node: Name) -> Scalar:
        value, index = self.values[node], node.element
        if index is None:
            if isinstance(value, Scalar):
                return value
            if _text_of(value):
                raise self.error(node, f"{node.name} is a string", 'compare it with "text", by == or !=')
            raise self.error(node, f"{node.name} is an array", f"choose an element, as in {node.name}[0]")
        if _text_of(value):
            raise self.error(node, "the kernel cannot index a string", 'match a pattern, as in "a*"')
        if isinstance(value, Words) and index < len(value.loads):
            return Scalar(node.name, model.U64, value.loads[index])
        if isinstance(value, Block) and isinstance(value.type, model.Array) and index < value.type.length:
            element = value.type.element

            def load_fixed(p: Program) -> None:
                p.address(R3, value.base(p), value.offset + index * element.size)
                tasks.read_memory(p, element.size)

            return Scalar(node.name, element, load_fixed)
        if isinstance(value, Items) and index < value.limit:

            def load_varying(p: Program) -> None:
                value.locate(p)
                p.jump_if(R2, "<", (index + 1) * value.element.size, self.fails)
                p.apply(R3, "+", index * value.element.size)
                tasks.read_memory(p, value.element.size)

            return Scalar(node.name, value.element, load_varying)
        raise self.error(node, f"{node.name} has no element {index}")
