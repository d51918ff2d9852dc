"""Parse perf's language for the formulas of metrics."""

from __future__ import annotations

from pmutrace.errors import Error, did_you_mean, pointing_at
from pmutrace.metrics.formula import FUNCTIONS, IF, INPUT, NEGATE, NUMBER, PRECEDENCE, Builder, Formula

MAX_LENGTH = 64 * 1024
MAX_DEPTH = 100

# The argument of these functions is a name, and not a value.
_NAME_FUNCTIONS = ("source_count", "has_event", "strcmp_cpuid_str")
_WORD = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:@")
_TERMS = _WORD | frozenset("=,-")
_ALIAS = (_WORD | {"-"}) - {"@", ":"}
_MOST_HYPHENS = 6
_SIGN_HINTS = {
    "=": "a formula has no name, no '=' and no '=='",
    "**": "there are no powers: multiply, and write 1e6 for a million",
}


class Names:
    """What the names in a formula mean. Here each name is an input. Subclasses look names up."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.depth = 0

    def knows(self, name: str) -> bool:
        """Whether the name exists. The parser uses this to tell a hyphen in a name from a subtraction."""
        return "-" not in name

    def value(self, name: str) -> int:
        return self.builder.add(INPUT, name)

    def constant(self, name: str) -> int:
        raise Error(f"the constant #{name} is not known here")

    def answer(self, question: str, name: str) -> int:
        raise Error(f"{question}() is not known here")


def parse(text: str, names: Names | None = None) -> Formula:
    names = names or Names()
    return names.builder.finish(add(text, names))


def add(text: str, names: Names) -> int:
    """Add a formula's steps to `names.builder`, and return the index of its result."""
    if len(text) > MAX_LENGTH:
        raise Error(f"a formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}")
    parser = _Parser(text, names)
    result = parser.conditional()
    if parser.peek():
        raise parser.expected("an operator or the end")
    return result


def split(text: str) -> list[str]:
    """The names and formulas in a list with commas between them."""
    items, start, depth, at = [], 0, 0, 0
    while at < len(text):
        if text[at] in _WORD or text[at] == "\\":
            at = _word_end(text, at)
            continue
        depth += (text[at] == "(") - (text[at] == ")")
        if text[at] == "," and depth <= 0:
            items.append(text[start:at])
            start = at + 1
        at += 1
    return [item.strip() for item in (*items, text[start:])]


def _run_end(text: str, at: int, alphabet: frozenset[str]) -> int:
    while at < len(text) and (text[at] in alphabet or text[at] == "\\"):
        at += 2 if text[at] == "\\" else 1
    return min(at, len(text))


def _ends_a_value(text: str, at: int) -> bool:
    while text[at : at + 1].isspace():
        at += 1
    return text[at : at + 1] in "+*/%<>&|^),"


def _word_end(text: str, start: int) -> int:
    """The end of the name that begins at `start`.

    A name can contain terms without backslashes in two forms: between two '@', or between two '/' if a term
    has a '='. `PMU/EVENT/` is also a name, if no divisor follows it.
    """
    end = _run_end(text, start, _WORD)
    if text.count("@", start, end) == 1:
        close = _run_end(text, end, _TERMS - {"@"})
        if text.startswith("@", close):
            return _run_end(text, close, _WORD)
    elif text.startswith("/", end):
        close = _run_end(text, end + 1, _ALIAS)
        if start < end < close - 1 and text.startswith("/", close) and _ends_a_value(text, close + 1):
            return close + 1
        close = _run_end(text, end + 1, _TERMS)
        if (
            text.startswith("/", close)
            and "=" in text[end:close].replace("\\=", "")
            and "@" not in text[end:close]
        ):
            return _run_end(text, close + 1, _WORD)
    return end


def _unescaped(word: str) -> str:
    letters = iter(word)
    return "".join(next(letters, "") if c == "\\" else "/" if c == "@" else c for c in letters)


class _Parser:
    def __init__(self, text: str, names: Names) -> None:
        self.text, self.names, self.at = text, names, 0
        self.add = names.builder.add

    def conditional(self) -> int:
        self.names.depth += 1
        if self.names.depth > MAX_DEPTH:
            raise self.error(self.at, f"the formula is nested more than {MAX_DEPTH} deep")
        result = self.binary()
        if self.take_word("if"):
            condition = self.binary()
            if not self.take_word("else"):
                raise self.expected("'else'")
            result = self.add(IF, condition, result, self.conditional())
        self.names.depth -= 1
        return result

    def binary(self) -> int:
        values, operators = [self.signed()], list[str]()
        while True:
            sign = self.peek()
            if sign in ("<", ">") and self.text.startswith("=", self.at + 1):
                sign += "="
            while operators and PRECEDENCE[operators[-1]] >= PRECEDENCE.get(sign, 0):
                values[-2:] = [self.add(operators.pop(), *values[-2:])]
            if sign not in PRECEDENCE:
                return values[0]
            self.at += len(sign)
            operators.append(sign)
            values.append(self.signed())

    def signed(self) -> int:
        is_negative = False
        while self.peek() == "-":
            self.at, is_negative = self.at + 1, not is_negative
        value = self.primary()
        return self.add(NEGATE, value) if is_negative else value

    def primary(self) -> int:
        first, start = self.peek(), self.at
        if first == "(":
            self.at += 1
            inner = self.conditional()
            self.require(")")
            return inner
        if (number := self.number()) is not None:
            return self.add(NUMBER, number)
        self.at += first == "#"
        word = self.name()
        if first != "#" and self.peek() == "(":
            return self.call(word.lower(), start)
        try:
            return self.names.constant(word) if first == "#" else self.names.value(word)
        except Error as error:
            raise error if "\n" in str(error) else self.error(start, str(error)) from None

    def call(self, function: str, start: int) -> int:
        if function not in (*FUNCTIONS, *_NAME_FUNCTIONS):
            known = (*FUNCTIONS, *_NAME_FUNCTIONS)
            hint = did_you_mean(function, known) or f"there are {', '.join(known)}"
            raise self.error(start, f"unknown function {function!r}", hint)
        self.require("(")
        if function in FUNCTIONS:
            left = self.conditional()
            self.require(",")
            result = self.add(function, left, self.conditional())
        else:
            self.peek()
            start, self.at = self.at, _run_end(self.text, self.at, _TERMS | {"/"})
            if start == self.at:
                raise self.expected("a name")
            result = self.names.answer(function, _unescaped(self.text[start : self.at]))
        self.require(")")
        return result

    def number(self) -> float | None:
        text, end = self.text, _run_end(self.text, self.at, _WORD)
        if self.peek() not in tuple("0123456789."):
            return None
        if text[end - 1] in "eE" and text.startswith(("+", "-"), end) and text[self.at : end][:2] != "0x":
            end = _run_end(text, end + 1, _WORD)
        word = text[self.at : end]
        try:
            value = float(int(word, 16) if word.startswith("0x") else word)
        except (ValueError, OverflowError):
            return None
        start, self.at = self.at, end
        if value == float("inf"):
            raise self.error(start, "the number is too large")
        return value

    def name(self) -> str:
        text, start = self.text, self.at
        ends = [_word_end(text, start)]
        if ends[0] == start or text[start : ends[0]] in ("if", "else"):
            raise self.expected("a number, an event, a metric or '('")
        while (
            len(ends) <= _MOST_HYPHENS and text[ends[-1] :][:1] == "-" and text[ends[-1] + 1 :][:1] in _WORD
        ):
            ends.append(_word_end(text, ends[-1] + 1))
        joined = (end for end in reversed(ends[1:]) if self.names.knows(_unescaped(text[start:end])))
        self.at = next(joined, ends[0])
        if self.at == ends[0] != ends[-1] and not text[ends[0] + 1].isdigit():
            # If neither the first word nor the whole is a known name, report the whole as misspelt.
            first = _unescaped(text[start : self.at])
            self.at = ends[0] if self.names.knows(first) else ends[-1]
        return _unescaped(text[start : self.at])

    def peek(self) -> str:
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        return self.text[self.at : self.at + 1]

    def take_word(self, word: str) -> bool:
        self.peek()
        end = _run_end(self.text, self.at, _WORD)
        if self.text[self.at : end].lower() != word:
            return False
        self.at = end
        return True

    def require(self, sign: str) -> None:
        if self.peek() != sign:
            raise self.expected(repr(sign))
        self.at += 1

    def expected(self, what: str) -> Error:
        found = repr(self.peek()) if self.peek() else "the end"
        near = self.text[max(0, self.at - 1) : self.at + 1]
        hint = next((hint for sign, hint in _SIGN_HINTS.items() if near.endswith(sign)), "")
        return self.error(self.at, f"expected {what} in the formula, but found {found}", hint)

    def error(self, start: int, cause: str, hint: str = "") -> Error:
        return pointing_at(self.text, start, self.at, cause, hint)
