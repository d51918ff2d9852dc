"""Parse a filter in LTTng's syntax into a tree with spans."""

from __future__ import annotations

import re

from pmutrace.errors import Error, pointing_at
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

MAX_LENGTH = 4096
MAX_DEPTH = 64


class Number(NamedTuple):
    value: int | float
    start: int
    end: int


class Pattern(NamedTuple):
    """A string literal. An unescaped ``*``, which matches any text, stands between each two `parts`."""

    parts: tuple[str, ...]
    start: int
    end: int


class Name(NamedTuple):
    scope: str  # "field", "ctx" or "app"
    name: str  # For "app", PROVIDER:NAME.
    element: int | None  # as in name[3]
    start: int
    end: int


class Unary(NamedTuple):
    operator: str  # ! ~ - +
    operand: Node
    start: int
    end: int


class Binary(NamedTuple):
    """A string literal is only ever the `right` of ``==`` or ``!=``, with a Name on the left."""

    operator: str
    left: Node
    right: Node
    start: int
    end: int


Node = Number | Pattern | Name | Unary | Binary

# Loosest first. Unlike C, LTTng binds the bitwise operators tighter than comparisons.
_LEVELS = ("||", "&&", "== !=", "< <= > >=", "|", "^", "&", "<< >>")
_BINDING = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_TOKEN = r"""(?xs)\s*(?:
    (?P<float>(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)
  | (?P<integer>\d\w*)
  | (?P<string>"(?:[^"\\]|\\.)*")
  | (?P<name>\$app\.[\w.]+:\w+|\$ctx\.perf:[-\w:]+|\$ctx\.\w+|[A-Za-z_]\w*)
  | (?P<other>[<>=!]=|<<|>>|&&|\|\||.|$))"""
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_HINTS = {
    "=": "compare with '=='",
    '"': "this string is never closed",
    "'": "strings take double quotes",
    "$": "contexts are $ctx.NAME or $app.PROVIDER:NAME",
    "and": "write '&&'",
    "or": "write '||'",
    **dict.fromkeys("+-*/%", "filters have no arithmetic"),
}


def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise Error(f"the filter has {len(text)} characters, and the limit is {MAX_LENGTH}")
    parser = _Parser(text)
    tree = parser.condition(parser.expression(0, 0))
    if parser.token:
        parser.refuse("an operator")
    return tree


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = re.finditer(_TOKEN, text, re.ASCII)
        self.advance()

    def advance(self) -> None:
        match = next(self.tokens)
        self.kind = match.lastgroup or ""
        self.token = match[self.kind].strip()
        self.start, self.end = match.span(self.kind)

    def refuse(self, expected: str) -> NoReturn:
        hint = _HINTS.get(self.token, "")
        raise pointing_at(self.text, self.start, self.end, f"bad filter: expected {expected}", hint)

    def close(self, bracket: str) -> int:
        if self.token != bracket:
            self.refuse(repr(bracket))
        end = self.end
        self.advance()
        return end

    def condition(self, node: Node) -> Node:
        if isinstance(node, Pattern):
            cause = "bad filter: a string can only be compared with a field, by '==' or '!='"
            raise pointing_at(self.text, node.start, node.end, cause)
        return node

    def expression(self, level: int, depth: int) -> Node:
        left = self.operand(depth)
        while _BINDING.get(self.token, -1) >= level:
            operator = self.token
            self.advance()
            depth += 1
            right = self.expression(_BINDING[operator] + 1, depth)
            start, end = left.start, right.end
            if isinstance(left, Pattern):
                left, right = right, left
            if not (operator in ("==", "!=") and isinstance(left, Name)):
                self.condition(right)
            left = Binary(operator, left, right, start, end)
        return left

    def operand(self, depth: int) -> Node:
        kind, token, start, end = self.kind, self.token, self.start, self.end
        if depth > MAX_DEPTH:
            raise pointing_at(self.text, start, end, f"bad filter: more than {MAX_DEPTH} operators deep")
        if kind == "other" and token not in ("(", "!", "~", "-", "+"):
            self.refuse("a field, a number or a string")
        if kind == "integer":
            return Number(self.integer(), start, end)
        self.advance()
        if kind == "float":
            return Number(float(token), start, end)
        if kind == "string":
            return Pattern(_split_at_stars(token[1:-1]), start, end)
        if kind == "name":
            scope, name = token[1:].split(".", 1) if token[0] == "$" else ("field", token)
            if scope == "ctx":  # LTTng also names a counter as `add-context` does.
                name = re.sub("[-:]", "_", name)
            if self.token != "[":
                return Name(scope, name, None, start, end)
            self.advance()
            return Name(scope, name, self.integer(), start, self.close("]"))
        if token == "(":
            inner = self.expression(0, depth + 1)
            self.close(")")
            return inner
        operand = self.condition(self.operand(depth + 1))
        return Unary(token, operand, start, operand.end)

    def integer(self) -> int:
        digits = self.token.rstrip("uUlL")
        try:
            value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        except ValueError:
            self.refuse("a whole number")
        if value >= 2**64:
            self.refuse("a number that fits 64 bits")
        self.advance()
        return value


def _split_at_stars(literal: str) -> tuple[str, ...]:
    parts = [""]
    for escaped, plain in re.findall(r"(?s)\\(.)|(.)", literal):
        if plain == "*":
            parts.append("")
        else:
            parts[-1] += plain or _ESCAPES.get(escaped, escaped)
    return tuple(parts)
