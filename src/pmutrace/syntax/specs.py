"""Parse perf's event language into a tree whose nodes remember their place in the text.

    spec     = item {"," item}
    item     = [NAME] "{" selector {"," selector} "}" [":" MODIFIERS] | selector
    selector = subject ("/" [term {"," term}] "/" [":"] [MODIFIERS] | [":" [MODIFIERS]])
    subject  = NAME | NAME ":" NAME | NUMBER ":" NUMBER | "mem:" NUMBER ["/" NUMBER] [":" ACCESS]
    term     = NAME ["=" (NUMBER | NAME | QUOTED)] | "@" NAME ["=" NAME]

Spaces may stand between tokens. What a name means is for the resolver to say.
"""

from __future__ import annotations

from pmutrace.errors import Error, pointing_at

MAX_BYTES = 64 * 1024
MAX_WORD = 255
MODIFIER_LETTERS = "ukhIGHpPSDWebR"

_DIGITS = "0123456789"
_ALPHANUMERIC = _DIGITS + "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_DECIMAL = frozenset(_DIGITS)
_HEX = frozenset(_DIGITS + "abcdefABCDEF")
_PLAIN = frozenset(_ALPHANUMERIC + "_")
_NAME = _PLAIN | frozenset("-.*?[]!")
_TERM = _NAME | {":"}
_QUOTED = _TERM | frozenset(",=")
_DRIVER_KEY = _PLAIN | {"."}
_DRIVER_VALUE = _PLAIN | frozenset(".*?:")
_ACCESS = frozenset("rwx")
_MODIFIERS = frozenset(MODIFIER_LETTERS)
# The last two are the byte order mark and the no-break space, which editors and web pages add to text.
_SPACE = frozenset(" \t\n\r\f\v\ufeff\xa0")

NAME, TRACEPOINT, NUMERIC, BREAKPOINT = "name", "tracepoint", "numeric", "breakpoint"


class Span:
    """A range of characters in a spec. It is false when empty."""

    __slots__ = ("end", "source", "start", "text")

    def __init__(self, source: str, start: int, end: int) -> None:
        self.source, self.start, self.end = source, start, end
        self.text = source[start:end]

    def __bool__(self) -> bool:
        return self.end > self.start

    def through(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)

    def letter(self, index: int) -> Span:
        return Span(self.source, self.start + index, self.start + index + 1)

    def error(self, cause: str, hint: str = "", *details: str) -> Error:
        return pointing_at(self.source, self.start, self.end, cause, hint, *details)

    def number(self, what: str) -> int:
        """The 64-bit number written here. A leading 0 does not make it octal."""
        if not is_number(self.text):
            raise self.error(f"{what} must be a number", "write it in decimal, or in hex after 0x")
        value = int(self.text[2:], 16) if self.text.startswith("0x") else int(self.text)
        if value >> 64:
            raise self.error(f"{what} does not fit in 64 bits", "the largest is 0xffffffffffffffff")
        return value


class Term:
    """`key` or `key=value` between slashes. A driver term's key starts with "@"."""

    __slots__ = ("key", "span", "value")

    def __init__(self, span: Span, key: Span, value: Span | None) -> None:
        self.span, self.key, self.value = span, key, value


class Selector:
    """One entry of a spec, which may stand for several events.

    `parts` holds, by `kind`: the name; subsystem and name; type and config; address, length and access.
    `terms` is None where there are no slashes. `colon` is a ':' after the slashes, which few events take.
    """

    __slots__ = ("colon", "kind", "modifiers", "parts", "span", "subject", "terms")

    def __init__(
        self, kind: str, subject: Span, parts: list[Span], terms: list[Term] | None, modifiers: Span
    ) -> None:
        self.kind, self.subject, self.parts = kind, subject, parts
        self.terms, self.modifiers = terms, modifiers
        self.span = subject.through(modifiers)
        self.colon: Span | None = None

    def term_list(self) -> str:
        return ",".join(term.span.text for term in self.terms or ())

    def unmodified(self) -> str:
        """The text without its modifiers."""
        subject = "".join(self.subject.text.split())
        return subject if self.terms is None else f"{subject}/{self.term_list()}/"


class Group:
    """Selectors in braces, or one that stands alone."""

    __slots__ = ("members", "modifiers", "name")

    def __init__(self, members: list[Selector], name: Span | None = None, modifiers: Span | None = None):
        self.members = members
        self.name = name  # None without braces
        self.modifiers = modifiers


def is_hex(text: str) -> bool:
    return bool(text) and _HEX.issuperset(text)


def is_number(text: str) -> bool:
    return is_hex(text[2:]) if text.startswith("0x") else bool(text) and _DECIMAL.issuperset(text)


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def parse(text: str) -> list[Group]:
    if not isinstance(text, str):
        raise Error(f"an event spec is a string such as 'cycles,page-faults', not {type(text).__name__}")
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise Error(f"the event spec is longer than the limit of {MAX_BYTES // 1024} KiB: split it up")
    return _Parser(text).spec()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    def spec(self) -> list[Group]:
        groups = [self.item()]
        while self.take(","):
            groups.append(self.item())
        if self.peek() == "}":
            raise self.here().error("this '}' closes no group", "a group is written {a,b}")
        if self.peek():
            raise self.unexpected("',' or the end", "separate events with ',' and put modifiers after ':'")
        return groups

    def item(self) -> Group:
        start = self.at
        name = self.word(_NAME)
        if self.peek() != "{":
            self.at = start
            return Group([self.selector()])
        brace = self.here()
        self.at += 1
        members = [self.selector()]
        while self.take(","):
            members.append(self.selector())
        if not self.peek():
            raise brace.error("this group is never closed", "add '}'; in a shell, quote the spec")
        if not self.take("}"):
            raise self.unexpected("',' or '}'", "separate events with ','")
        if not self.take(":"):
            if self.peek() == "/":
                raise self.here().error("a group takes no terms", "give them to its members")
            return Group(members, name)
        return Group(members, name, self.required(_PLAIN, "the group's modifiers", "as in {a,b}:u"))

    def selector(self) -> Selector:
        if self.peek() == "{":
            raise self.here().error("groups cannot be nested", "list all the members in one pair of braces")
        first = self.required(_NAME, "an event", "'pmutrace list' shows the events")
        if first.text == "mem" and self.text.startswith(":", self.at):
            kind, parts = BREAKPOINT, self.breakpoint()
        elif is_number(first.text) and self.take(":"):
            kind, parts = NUMERIC, [first, self.required(_PLAIN, "a config", "the form is TYPE:CONFIG")]
        elif second := self.tracepoint_name():
            kind, parts = TRACEPOINT, [first, second]
        else:
            kind, parts = NAME, [first]
        subject = first.through([part for part in parts if part][-1])
        terms = self.terms() if self.peek() == "/" else None
        colon = self.here() if self.peek() == ":" else None
        modified = self.take(":") or terms is not None or (kind == BREAKPOINT and parts[2])
        selector = Selector(kind, subject, parts, terms, self.word(_PLAIN) if modified else self.nothing())
        selector.colon = colon if terms is not None else None
        if self.peek() == ":":
            place = "straight after the closing '/'" if terms is not None else "together, after one ':'"
            raise self.here().error("unexpected ':'", f"write all modifiers {place}")
        return selector

    def tracepoint_name(self) -> Span | None:
        """The name after a colon, unless it can only be read as modifiers."""
        start = self.at
        if self.take(":"):
            name = self.word(_NAME)
            if name and (not _MODIFIERS.issuperset(name.text) or self.peek() in (":", "/")):
                return name
        self.at = start
        return None

    def breakpoint(self) -> list[Span]:
        self.at += 1
        address = self.required(_PLAIN, "an address", "the form is mem:ADDR[/LEN][:rwx]")
        length = access = self.nothing()
        if self.text.startswith("/", self.at) and self.text[self.at + 1 : self.at + 2] in _DECIMAL:
            self.at += 1
            length = self.run(_PLAIN)
        if self.text.startswith((":r", ":w", ":x"), self.at):
            self.at += 1
            access = self.run(_ACCESS)
        return [address, length, access]

    def terms(self) -> list[Term]:
        slash = self.here()
        self.at += 1
        terms = []
        if self.peek() not in ("/", ""):
            terms.append(self.term())
            while self.take(","):
                terms.append(self.term())
        if not self.peek():
            raise slash.error("these terms are never closed", "end them with another '/'")
        if not self.take("/"):
            raise self.unexpected("',' or '/'", "a term is NAME or NAME=VALUE; quote a name as name='a,b=c'")
        return terms

    def term(self) -> Term:
        if self.peek() == "@":
            return self.driver_term()
        key = self.required(_TERM, "a term", "a term is NAME or NAME=VALUE")
        if not self.take("="):
            return Term(key, key, None)
        if self.peek() in ("'", '"'):
            value = self.quoted()
        else:
            value = self.required(_TERM, f"a value for {key.text!r}", "a term is NAME or NAME=VALUE")
        return Term(key.through(self.nothing()), key, value)

    def driver_term(self) -> Term:
        sign = self.here()
        self.at += 1
        key, value = self.run(_DRIVER_KEY), None
        if key and self.text.startswith("=", self.at):
            self.at += 1
            value = self.run(_DRIVER_VALUE)
        if not key or (value is not None and not value) or self.peek() not in (",", "/", ""):
            hint = "it is @NAME or @NAME=VALUE, made of letters, digits, '_' and '.'"
            raise self.here().error("malformed driver term", hint)
        return Term(sign.through(value or key), sign.through(key), value)

    def quoted(self) -> Span:
        quote = self.here()
        self.at += 1
        value = self.run(_QUOTED)
        if self.at == len(self.text):
            raise quote.error("this quote is never closed", f"add a closing {quote.text}")
        if not value or not self.text.startswith(quote.text, self.at):
            hint = f"quoted text is made of letters, digits and _-.,:=*?[] and ends with {quote.text}"
            raise self.here().error("malformed quoted text", hint)
        self.at += 1
        return value

    def next_token(self) -> int:
        at, text = self.at, self.text
        while at < len(text) and text[at] in _SPACE:
            at += 1
        return at

    def peek(self) -> str:
        at = self.next_token()
        return self.text[at : at + 1]

    def take(self, sign: str) -> bool:
        if self.peek() != sign:
            return False
        self.at = self.next_token() + 1
        return True

    def here(self) -> Span:
        """Move to the next token, and give its first character."""
        self.at = self.next_token()
        return Span(self.text, self.at, self.at + 1)

    def nothing(self) -> Span:
        return Span(self.text, self.at, self.at)

    def run(self, alphabet: frozenset[str]) -> Span:
        start, end, text = self.at, self.at, self.text
        while end < len(text) and text[end] in alphabet:
            end += 1
        self.at = end
        span = Span(text, start, end)
        if end - start > MAX_WORD:
            raise span.error(f"this word is longer than the limit of {MAX_WORD} characters")
        return span

    def word(self, alphabet: frozenset[str]) -> Span:
        if self.peek() in alphabet:
            self.at = self.next_token()
        return self.run(alphabet)

    def required(self, alphabet: frozenset[str], what: str, hint: str) -> Span:
        word = self.word(alphabet)
        if not word:
            raise self.unexpected(what, hint)
        return word

    def unexpected(self, what: str, hint: str) -> Error:
        found = repr(self.peek()) if self.peek() else "the end"
        return self.here().error(f"expected {what}, but found {found}", hint)
