"""Find the functions that a user means by a name."""

from __future__ import annotations

import re
from collections.abc import Collection

_NUMBER = re.compile(r" #\d+$")  # A table adds this to shortened names that look the same.
_DIGEST = re.compile(r" #[0-9a-f]{8}$")  # A trace of calls adds this to a name that it has shortened.
_CLONE = re.compile(r"(\.(isra|constprop|part|cold|lto_priv|llvm)(\.\d+)?)+$")  # A compiler's copy has this.
_INNERMOST_ARGUMENTS = re.compile(r"(?<=\w)<[^<>]*>")
_DEEPEST_ARGUMENTS = 32


def candidates(name: str, known: Collection[str]) -> list[str]:
    """The best matches among the rows' names.

    The user may leave out a module, a namespace, template arguments, a suffix or the place in brackets, or
    paste a name that a table has shortened with `...`.
    """
    typed = name.strip()
    bare = {key: key.partition(" (")[0] for key in known}
    return (
        [key for key in (name, typed) if key in bare][:1]
        or [key for key in known if bare[key] == typed]
        or [key for key in known if bare[key].endswith((f".{typed}", f":{typed}"))]
        or [key for key in known if bare[key].lower() == typed.lower()]
        or [key for key in known if _is_shortened(_NUMBER.sub("", typed), key)]
        or [key for key in known if f"::{_plain(bare[key])}".endswith(f"::{typed}")]
    )


def last_word(name: str) -> str:
    """A C++ function's own name, without its class. Any other name is returned as it is."""
    return _plain(name).rpartition("::")[2]


def _plain(name: str) -> str:
    name = _CLONE.sub("", _DIGEST.sub("", name))
    for _ in range(_DEEPEST_ARGUMENTS if "<" in name else 0):
        name, count = _INNERMOST_ARGUMENTS.subn("", name)
        if not count:
            break
    return name


def _is_shortened(short: str, whole: str) -> bool:
    if "..." not in short:
        return False
    first, *middle, last = short.split("...")
    place = len(first)
    for piece in middle:
        if (place := whole.find(piece, place)) < 0:
            return False
        place += len(piece)
    return whole.startswith(first) and whole[place:].endswith(last)
