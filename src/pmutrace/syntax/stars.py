r"""LTTng's patterns, in which ``*`` is the only wildcard, and ``\*`` is a star."""

from __future__ import annotations


def parts(pattern: str) -> list[str]:
    """The plain texts between the wildcards."""
    return [part.replace("\0", "*") for part in pattern.replace("\\*", "\0").split("*")]


def matches(pattern: str, name: str) -> bool:
    first, *rest = parts(pattern)
    if not rest or not name.startswith(first):
        return not rest and name == first
    position = len(first)
    for part in rest[:-1]:
        position = name.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return name.endswith(rest[-1], position)
