"""Parse TSDL, the language of CTF 1.8 metadata, into blocks of attributes and types."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable

from pmutrace.trace.layout import MAX_DEPTH, MetadataError
from pmutrace.tuples import NamedTuple

MAX_STRING = 1 << 20

_TOKEN = re.compile(
    r"""(?:\s+|/\*.*?(?:\*/|\Z)|//[^\n]*)*+
    ( L?"[^"\\]*(?:\\.[^"\\]*)*+"? | \w+ | := | \.\.\. | -> | L?'(?:\\.[^']{0,8}|[^'\\])' | . | \Z )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_NUMBER = re.compile(r"(0[xX][0-9a-fA-F]{1,32}|0[0-7]{0,32}|[1-9][0-9]{0,31})[uUlL]*")
_ESCAPE = rb"(?s)\\([0-7]{1,3}|[xX][0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"
_CONTROLS = dict(zip(b"abefnrtv", b"\a\b\x1b\f\n\r\t\v", strict=True))
_BLOCKS = frozenset({"trace", "env", "clock", "stream", "event", "callsite"})
_END = ""


class Scalar(NamedTuple):
    keyword: str  # "integer", "floating_point" or "string"
    attributes: dict[str, str | int]


class Enum(NamedTuple):
    container: Type
    labels: tuple[tuple[str, int, int], ...]


class Array(NamedTuple):
    element: Type
    length: int | str  # or the path of the field that holds it


class Struct(NamedTuple):
    members: dict[str, Type]
    align: int


class Variant(NamedTuple):
    options: dict[str, Type]
    tag: str | None


Type = Scalar | Enum | Array | Struct | Variant


class Block(NamedTuple):
    keyword: str
    attributes: dict[str, str | int]
    types: dict[str, Type]


class Declarations(NamedTuple):
    blocks: list[Block]
    env: dict[str, str | int]
    is_cut_short: bool  # The text ends inside a block, which is left out.


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if code[0] in b"01234567":
        return bytes([int(code, 8) & 0xFF])
    if len(code) == 1:
        return bytes([_CONTROLS.get(code[0], code[0])])
    if code[0] in b"xX":
        return bytes([int(code[1:], 16)])
    return chr(min(int(code[1:], 16), 0x10FFFF)).encode(errors="replace")


def _unquote(token: str) -> str:
    if len(token) > MAX_STRING:
        raise MetadataError(f"a string is longer than the limit of {MAX_STRING >> 20} MiB")
    raw = token.removeprefix("L")[1:-1].encode(errors="surrogateescape")
    if b"\\" in raw:
        raw = re.sub(_ESCAPE, _unescape, raw)
    return raw.partition(b"\0")[0].decode(errors="replace")


class Source:
    """A parser for one metadata text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: list[str] = [*_TOKEN.findall(text), _END]
        self._at = 0
        self._env = slice(0, 0)
        self._scopes: list[dict[str, Type]] = [{}]
        self._depth = 0

    def take_env(self) -> dict[str, str | int]:
        """The first `env` block's attributes, without parsing the rest."""
        tokens, start = self._tokens, -1
        while True:
            try:
                start = tokens.index("env", start + 1)
            except ValueError:
                return {}
            if tokens[start + 1] == "{" and (start == 0 or tokens[start - 1] == ";"):
                self._at = start
                env = self._block().attributes
                self._env = slice(start, self._at)
                return env

    def key(self) -> tuple[str, ...]:
        """A key for caching: the tokens without the `env` block, unless other declarations refer to it."""
        rest = self._tokens[: self._env.start] + self._tokens[self._env.stop :]
        return tuple(self._tokens if "env" in rest else rest)

    def parse(self, env: dict[str, str | int]) -> Declarations:
        self._at, blocks = 0, []
        try:
            while (token := self._peek()) != _END:
                if token in _BLOCKS:
                    blocks.append(self._block())
                elif not self._type_definition():
                    self._specifier()
                    self._expect(";")
        except MetadataError:
            # An error in the last token means that the file was cut short. The events before it can be used.
            if self._peek(1) != _END or not any(block.keyword == "event" for block in blocks):
                raise
            return Declarations(blocks, env, is_cut_short=True)
        return Declarations(blocks, env, is_cut_short=False)

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead]

    def _accept(self, token: str) -> bool:
        if self._tokens[self._at] != token:
            return False
        self._at += 1
        return True

    def _fail(self, cause: str) -> MetadataError:
        match = next(itertools.islice(_TOKEN.finditer(self._text), self._at, None), None)
        before = self._text[: match.start(1)] if match else self._text
        line = before.count("\n") + 1
        return MetadataError(f"line {line}: {cause}", len(before.encode(errors="surrogateescape")))

    def _unexpected(self, wanted: str) -> MetadataError:
        found = ascii(self._peek()[:40]) if self._peek() != _END else "the end of the text"
        return self._fail(f"expected {wanted}, found {found}")

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._unexpected(repr(token))

    def _at_word(self) -> bool:
        token = self._tokens[self._at]
        return token.isidentifier() and token.isascii()

    def _word(self) -> str:
        if not self._at_word():
            raise self._unexpected("a name")
        self._at += 1
        return self._tokens[self._at - 1]

    def _path(self) -> str:
        words = [self._word()]
        while self._accept(".") or self._accept("->"):
            words.append(self._word())
        return ".".join(words)

    def _number(self) -> int:
        sign = -1 if self._accept("-") else 1
        self._accept("+")
        token = self._peek()
        if token.endswith("'") and len(token) > 2 and len(character := _unquote(token)) == 1:
            value = ord(character)
        elif match := _NUMBER.fullmatch(token):
            digits = match[1]
            value = int(digits, 16 if digits[1:2] in ("x", "X") else 8 if digits[0] == "0" else 10)
        else:
            raise self._unexpected("a number")
        if value >= 2**64:
            raise self._fail(f"{token} does not fit in 64 bits")
        self._at += 1
        return sign * value

    def _at_string(self) -> bool:
        return self._tokens[self._at].startswith(('"', 'L"'))

    def _string(self) -> str:
        pieces = []
        while self._at_string():
            pieces.append(_unquote(self._peek()))
            self._at += 1
        return "".join(pieces)

    def _value(self) -> str | int:
        if self._at_string():
            return self._string()
        return self._path() if self._at_word() else self._number()

    def _block(self) -> Block:
        block = Block(self._word(), {}, {})
        self._expect("{")
        self._scopes.append({})
        while not self._accept("}"):
            if self._type_definition():
                continue
            if self._peek() in ("struct", "variant", "enum") and self._peek(1) != "=":
                self._specifier()
            else:
                key = self._path()
                if self._accept(":="):
                    block.types[key] = self._specifier()
                else:
                    self._expect("=")
                    block.attributes[key] = self._value()
            self._expect(";")
        self._scopes.pop()
        self._expect(";")
        return block

    def _type_definition(self) -> bool:
        """Parse a `typedef` or a `typealias`, if one is next."""
        if self._accept("typedef"):
            self._scopes[-1].update(self._declarators(self._specifier(before_name=True)))
        elif self._accept("typealias"):
            target = self._dimensions(self._specifier())
            self._expect(":=")
            self._scopes[-1][self._alias(before_name=False)] = target
        else:
            return False
        self._expect(";")
        return True

    def _alias(self, before_name: bool) -> str:
        """A type's name, which may be several words: `unsigned long *`."""
        words = [self._word()]
        while self._at_word() or self._peek() == "*":
            if before_name and self._peek() != "*" and self._peek(1) in (";", ",", "[", ":"):
                break
            words.append(self._peek())
            self._at += 1
        return " ".join(words)

    def _look_up(self, name: str) -> Type:
        for spelling in (name, " ".join(word for word in name.split() if word != "const")):
            for scope in reversed(self._scopes):
                if spelling in scope:
                    return scope[spelling]
        raise self._fail(f"unknown type {name[:80]!r}")

    def _specifier(self, before_name: bool = False) -> Type:
        if self._peek() == "const" and self._peek(1) in _SPECIFIERS:
            self._at += 1
        parse = _SPECIFIERS.get(self._peek())
        if parse is None:
            return self._look_up(self._alias(before_name))
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self._fail(f"types are nested deeper than the limit of {MAX_DEPTH}")
        type_ = parse(self)
        self._depth -= 1
        return type_

    def _scalar(self) -> Type:
        scalar = Scalar(self._word(), {})
        if scalar.keyword == "string" and self._peek() != "{":
            return scalar
        self._expect("{")
        while not self._accept("}"):
            key = self._word()
            self._expect("=")
            scalar.attributes[key] = self._value()
            self._expect(";")
        return scalar

    def _tag_name(self) -> str | None:
        """The name of a `struct`, `variant` or `enum` with its keyword, which is its key in a scope."""
        keyword = self._word()
        return f"{keyword} {self._word()}" if self._at_word() else None

    def _declared(self, name: str | None) -> Type:
        if name is None:
            raise self._unexpected("a name or '{'")
        return self._look_up(name)

    def _define(self, name: str | None, type_: Type) -> Type:
        if name is not None:
            self._scopes[-1][name] = type_
        return type_

    def _struct(self) -> Type:
        name = self._tag_name()
        if self._peek() != "{":
            return self._declared(name)
        members, align = self._members(), 1
        if self._peek() == "align" and self._peek(1) == "(":
            self._at += 2
            align = self._number()
            self._expect(")")
        return self._define(name, Struct(members, align))

    def _variant(self) -> Type:
        name, tag = self._tag_name(), None
        if self._accept("<"):
            tag = self._path()
            self._expect(">")
        if self._peek() == "{":
            return self._define(name, Variant(self._members(), tag))
        declared = self._declared(name)
        return Variant(declared.options, tag) if tag and isinstance(declared, Variant) else declared

    def _enum(self) -> Type:
        name = self._tag_name()
        container = self._specifier() if self._accept(":") else None
        if not self._accept("{"):
            return self._declared(name)
        labels, following = [], 0
        while not self._accept("}"):
            label = self._string() if self._at_string() else self._word()
            low = self._number() if self._accept("=") else following
            high = self._number() if self._accept("...") else low
            labels.append((label, low, high))
            following = high + 1
            if self._peek() != "}":
                self._expect(",")
        return self._define(name, Enum(container or self._look_up("int"), tuple(labels)))

    def _members(self) -> dict[str, Type]:
        members: dict[str, Type] = {}
        self._expect("{")
        self._scopes.append({})
        while not self._accept("}"):
            if self._type_definition():
                continue
            type_ = self._specifier(before_name=True)
            for name, member in self._declarators(type_) if self._peek() != ";" else ():
                if name in members:
                    raise self._fail(f"two fields are called {name!r}")
                members[name] = member
            self._expect(";")
        self._scopes.pop()
        return members

    def _declarators(self, type_: Type) -> list[tuple[str, Type]]:
        declared = [(self._word(), self._dimensions(type_))]
        while self._accept(","):
            declared.append((self._word(), self._dimensions(type_)))
        return declared

    def _dimensions(self, type_: Type) -> Type:
        lengths: list[int | str] = []
        while self._accept("["):
            lengths.append(self._path() if self._at_word() else self._number())
            self._expect("]")
            if len(lengths) > MAX_DEPTH:
                raise self._fail(f"types are nested deeper than the limit of {MAX_DEPTH}")
        for length in reversed(lengths):
            type_ = Array(type_, length)
        return type_


_SPECIFIERS: dict[str, Callable[[Source], Type]] = {
    "integer": Source._scalar,
    "floating_point": Source._scalar,
    "string": Source._scalar,
    "struct": Source._struct,
    "variant": Source._variant,
    "enum": Source._enum,
}
