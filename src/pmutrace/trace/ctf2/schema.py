"""Check that the JSON of CTF 2's fragments has the properties that the specification gives them."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from pmutrace.errors import did_you_mean
from pmutrace.trace.layout import MAX_ALIGN, MAX_DEPTH, MetadataError

Object = dict[str, Any]
_Check = Callable[[Any, int], None]  # Its arguments are a value, and how many field classes enclose it.

SCOPES = (
    "packet-header",
    "packet-context",
    "event-record-header",
    "event-record-common-context",
    "event-record-specific-context",
    "event-record-payload",
)
# For each encoding, the size of a code unit in bytes, and whether it is big-endian.
ENCODINGS = {
    "utf-8": (1, False),
    "utf-16le": (2, False),
    "utf-16be": (2, True),
    "utf-32le": (4, False),
    "utf-32be": (4, True),
}


class _Invalid(Exception):
    """A wrong value. `path` gathers the keys that lead to it, innermost first."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.path: list[str] = []


def _wrong(value: Any, wanted: str) -> _Invalid:
    found = {"dict": "an object", "list": "an array"}.get(type(value).__name__) or json.dumps(value)[:60]
    return _Invalid(f"is {found}, and must be {wanted}")


def _within(key: object, check: _Check, value: Any, depth: int) -> None:
    try:
        check(value, depth)
    except _Invalid as error:
        error.path.append(ascii(key)[:60].strip("'"))
        raise


def _anything(value: Any, depth: int) -> None:
    pass


def _text(value: Any, depth: int) -> None:
    if type(value) is not str or (not value.isascii() and value.encode(errors="replace").decode() != value):
        raise _wrong(value, "a string of valid Unicode")


def _integer(low: int = 0, high: int = 2**64 - 1) -> _Check:
    def check(value: Any, depth: int) -> None:
        if type(value) is not int or not low <= value <= high:
            raise _wrong(value, f"an integer from {low} to {high}")

    return check


def _one_of(*choices: str | int) -> _Check:
    def check(value: Any, depth: int) -> None:
        if type(value) not in (str, int) or value not in choices:
            raise _wrong(value, " or ".join(map(json.dumps, choices)))

    return check


def _array(item: _Check, least: int = 0, most: int | None = None) -> _Check:
    def check(value: Any, depth: int) -> None:
        if type(value) is not list:
            raise _wrong(value, "an array")
        if len(value) < least or (most is not None and len(value) > most):
            raise _Invalid(f"has {len(value)} items, and must have {least}{'' if most else ' or more'}")
        for index, one in enumerate(value):
            _within(index, item, one, depth)

    return check


def _mapping(item: _Check, least: int = 0) -> _Check:
    def check(value: Any, depth: int) -> None:
        if type(value) is not dict:
            raise _wrong(value, "an object")
        if len(value) < least:
            raise _Invalid("is empty")
        for key, one in value.items():
            _within(key, _text, key, depth)
            _within(key, item, one, depth)

    return check


def _object(required: dict[str, _Check], optional: dict[str, _Check]) -> _Check:
    known = required | optional

    def check(value: Any, depth: int) -> None:
        if type(value) is not dict:
            raise _wrong(value, "an object")
        for key, one in value.items():
            if key not in known:
                hint = did_you_mean(key[:60], list(known))
                raise _Invalid(f"has the unknown property {key[:60]!a}" + (f": {hint}" if hint else ""))
            _within(key, known[key], one, depth)
        for key in required:
            if key not in value:
                raise _Invalid(f"lacks the property {key!r}")

    return check


def _extensions(value: Any, depth: int) -> None:
    _mapping(_mapping(_anything))(value, depth)
    for namespace, names in value.items():
        for name in names:
            raise _Invalid(f"has {name[:60]!a} of {namespace[:60]!a}, and pmutrace knows no extension")


def _annotated(required: dict[str, _Check], optional: dict[str, _Check]) -> _Check:
    return _object(required, optional | {"attributes": _mapping(_anything), "extensions": _extensions})


def _typed(types: dict[str, tuple[dict[str, _Check], dict[str, _Check]]]) -> _Check:
    """An object whose `type` chooses its required and its optional properties."""
    checks = {name: _annotated(needed | {"type": _anything}, rest) for name, (needed, rest) in types.items()}

    def check(value: Any, depth: int) -> None:
        if type(value) is not dict:
            raise _wrong(value, "an object")
        if "type" not in value:
            raise _Invalid("lacks the property 'type'")
        if type(value["type"]) is not str or value["type"] not in checks:
            _within("type", _one_of(*checks), value["type"], depth)
        checks[value["type"]](value, depth)

    return check


def _text_or(other: _Check) -> _Check:
    return lambda value, depth: (_text if type(value) is str else other)(value, depth)


def _ranges(low: int, high: int) -> _Check:
    pairs = _array(_array(_integer(low, high), 2, 2), 1)

    def check(value: Any, depth: int) -> None:
        pairs(value, depth)
        for first, last in value:
            if first > last:
                raise _Invalid(f"has a range from {first} down to {last}")

    return check


def _alignment(value: Any, depth: int) -> None:
    if type(value) is not int or not 1 <= value <= MAX_ALIGN or value & (value - 1):
        raise _wrong(value, f"a power of two up to the limit of {MAX_ALIGN}")


def _path_item(value: Any, depth: int) -> None:
    if value is not None:
        _text(value, depth)


def _field_class(value: Any, depth: int) -> None:
    """A string is the name of an alias."""
    if depth > MAX_DEPTH:
        raise MetadataError(f"field classes are nested deeper than the limit of {MAX_DEPTH}")
    (_text if type(value) is str else _FIELD_CLASS)(value, depth + 1)


def _origin(value: Any, depth: int) -> None:
    (_CUSTOM_ORIGIN if type(value) is dict else _one_of("unix-epoch"))(value, depth)


_COUNT = _integer()
_ANY_RANGES = _ranges(-(2**63), 2**64 - 1)
_IDENTITY: dict[str, _Check] = {"namespace": _text, "name": _text, "uid": _text}
_CUSTOM_ORIGIN = _object({"name": _text, "uid": _text}, {"namespace": _text})
_LOCATION = _object({"path": _array(_path_item, 1)}, {"origin": _one_of(*SCOPES)})

_FIXED = {"length": _integer(1, 64), "byte-order": _one_of("little-endian", "big-endian")}
_PLACED = {"bit-order": _one_of("first-to-last", "last-to-first"), "alignment": _alignment}
_BASE = {"preferred-display-base": _one_of(2, 8, 10, 16)}
_UNSIGNED = _BASE | {"mappings": _mapping(_ranges(0, 2**64 - 1)), "roles": _array(_text)}
_SIGNED = _BASE | {"mappings": _mapping(_ranges(-(2**63), 2**63 - 1))}
_STATIC, _DYNAMIC = {"length": _COUNT}, {"length-field-location": _LOCATION}
_ENCODED = {"encoding": _one_of(*ENCODINGS)}
_ELEMENT: dict[str, _Check] = {"element-field-class": _field_class}
_ALIGNED: dict[str, _Check] = {"minimum-alignment": _alignment}
_SELECTED = {"selector-field-location": _LOCATION}
_MEMBER = _annotated({"name": _text, "field-class": _field_class}, {})
_OPTION = _annotated({"field-class": _field_class, "selector-field-ranges": _ANY_RANGES}, {"name": _text})

_FIELD_CLASS = _typed(
    {
        "fixed-length-bit-array": (_FIXED, _PLACED),
        "fixed-length-bit-map": (_FIXED | {"flags": _mapping(_ranges(0, 63), 1)}, _PLACED),
        "fixed-length-boolean": (_FIXED, _PLACED),
        "fixed-length-unsigned-integer": (_FIXED, _PLACED | _UNSIGNED),
        "fixed-length-signed-integer": (_FIXED, _PLACED | _SIGNED),
        "fixed-length-floating-point-number": (_FIXED | {"length": _one_of(16, 32, 64)}, _PLACED),
        "variable-length-unsigned-integer": ({}, _UNSIGNED),
        "variable-length-signed-integer": ({}, _SIGNED),
        "null-terminated-string": ({}, _ENCODED),
        "static-length-string": (_STATIC, _ENCODED),
        "dynamic-length-string": (_DYNAMIC, _ENCODED),
        "static-length-blob": (_STATIC, {"media-type": _text, "roles": _array(_text)}),
        "dynamic-length-blob": (_DYNAMIC, {"media-type": _text}),
        "structure": ({}, _ALIGNED | {"member-classes": _array(_MEMBER)}),
        "static-length-array": (_STATIC | _ELEMENT, _ALIGNED),
        "dynamic-length-array": (_DYNAMIC | _ELEMENT, _ALIGNED),
        "optional": (_SELECTED | {"field-class": _field_class}, {"selector-field-ranges": _ANY_RANGES}),
        "variant": (_SELECTED | {"options": _array(_OPTION, 1)}, {}),
    }
)

_FRAGMENT = _typed(
    {
        "preamble": ({"version": _one_of(2)}, {"uuid": _array(_integer(0, 255), 16, 16)}),
        "field-class-alias": ({"name": _text, "field-class": _field_class}, {}),
        "trace-class": (
            {},
            _IDENTITY
            | {
                "environment": _mapping(_text_or(_integer(-(2**63)))),
                "packet-header-field-class": _field_class,
            },
        ),
        "clock-class": (
            {"id": _text, "frequency": _integer(1)},
            _IDENTITY
            | {
                "description": _text,
                "origin": _origin,
                "offset-from-origin": _object({}, {"seconds": _integer(-(2**63)), "cycles": _COUNT}),
                "precision": _COUNT,
                "accuracy": _COUNT,
            },
        ),
        "data-stream-class": (
            {},
            _IDENTITY
            | {"id": _COUNT, "default-clock-class-id": _text}
            | {f"{scope}-field-class": _field_class for scope in SCOPES[1:4]},
        ),
        "event-record-class": (
            {},
            _IDENTITY
            | {
                "id": _COUNT,
                "data-stream-class-id": _COUNT,
                "specific-context-field-class": _field_class,
                "payload-field-class": _field_class,
            },
        ),
    }
)


def check_fragment(fragment: Any) -> None:
    try:
        _FRAGMENT(fragment, 0)
    except _Invalid as error:
        raise MetadataError(f"{'/'.join(reversed(error.path)) or 'the fragment'} {error}") from None
