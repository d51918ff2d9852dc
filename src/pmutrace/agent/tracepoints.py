"""Declare a program's own events."""

from __future__ import annotations

from pmutrace._native import writer
from pmutrace.agent import runtime
from pmutrace.errors import Error
from pmutrace.trace import vocabulary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MAX_NAME_LENGTH = 255

_CODES = {int: "q", float: "d", bool: "?", str: "s", bytes: "y"}


def tracepoint(name: str, /, **fields: type) -> Callable[..., None]:
    """Declare an event whose fields are each an int, float, bool, str or bytes.

    Call the result with the fields' values, by position or by keyword. That call never raises.
    """
    if not isinstance(name, str) or not name.isprintable() or name.split() != [name]:
        raise Error(f"a tracepoint's name is text without spaces, such as 'web:request', not {name!r:.80}")
    if len(name) > MAX_NAME_LENGTH:
        raise Error(f"a tracepoint's name has {len(name)} characters, and the limit is {MAX_NAME_LENGTH}")
    if name in vocabulary.RESERVED:
        raise Error(f"{name!r} is one of pmutrace's own events; give the tracepoint another name")
    for field, kind in fields.items():
        if not isinstance(kind, type) or kind not in _CODES:
            raise Error(
                f"the field {field!r} of {name!r} is declared as {kind!r:.80}; "
                "use int, float, bool, str or bytes"
            )
    codes = "".join(_CODES[kind] for kind in fields.values())
    check_fields(name, tuple(fields), codes)
    return runtime.declare(str.__str__(name), tuple(fields), codes).emit


def check_fields(owner: str, fields: tuple[str, ...], codes: str, reserved: tuple[str, ...] = ()) -> None:
    if len(fields) > writer.MAX_FIELDS:
        raise Error(f"{owner!r} has {len(fields)} fields, and the limit is {writer.MAX_FIELDS}")
    lengths = [
        vocabulary.length_field(field) for field, code in zip(fields, codes, strict=True) if code == "y"
    ]
    for field in fields:
        if not (field.isascii() and field.isidentifier() and len(field) <= MAX_NAME_LENGTH):
            raise Error(
                f"{owner!r} cannot have the field {field!r:.80}: use up to {MAX_NAME_LENGTH} ASCII letters, "
                "digits and underscores"
            )
        if field in reserved or field in lengths:
            raise Error(f"{owner!r} cannot have the field {field!r}, which pmutrace adds itself; rename it")
