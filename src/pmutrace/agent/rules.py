"""Decide which of a channel's rules select an event."""

from __future__ import annotations

from pmutrace._native.writer import Source
from pmutrace.control.settings import Channel, Rule
from pmutrace.trace import vocabulary

_GC_PREFIX = "python:gc"


def selecting(channel: Channel, source: Source) -> list[Rule]:
    return [rule for rule in channel.rules if rule.enabled and _selects(rule, source)]


def wants_gc(rule: Rule) -> bool:
    """Collections are recorded only on request: a rule for all of a program's events leaves them out."""
    return rule.kind == "gc" or (rule.kind == "tracepoint" and rule.name.startswith(_GC_PREFIX))


def _selects(rule: Rule, source: Source) -> bool:
    if source.kind == "gc":
        if rule.kind == "gc" or not wants_gc(rule):
            return rule.kind == "gc"
    elif source.kind == "logging":
        if rule.kind != "logging" or (rule.levels and not rule.levels[0] <= source.level <= rule.levels[1]):
            return False
    elif rule.kind != "tracepoint":
        return False
    return _names(rule.name, source) and not any(_names(pattern, source) for pattern in rule.exclude)


def _names(pattern: str, source: Source) -> bool:
    # A span goes by its own name. Only a pattern that spells out `span:` means its events, and then both.
    if source.kind == "span" and pattern.startswith("span:"):
        return any(
            matches(pattern, name) for name in (source.selector, vocabulary.SPAN_BEGIN, vocabulary.SPAN_END)
        )
    return matches(pattern, source.selector)


def matches(pattern: str, name: str) -> bool:
    r"""As in LTTng, ``*`` is the only wildcard, and ``\*`` is a star."""
    first, *rest = [part.replace("\0", "*") for part in pattern.replace("\\*", "\0").split("*")]
    if not rest or not name.startswith(first):
        return not rest and name == first
    position = len(first)
    for part in rest[:-1]:
        position = name.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return name.endswith(rest[-1], position)
