"""Encode a channel's rules: which events each selects, with which contexts and filter."""

from __future__ import annotations

from pmutrace.control.settings import Channel, Rule
from pmutrace.session.plan import contexts
from pmutrace.session.plan.encoding import listed, number, optional, string
from pmutrace.syntax import stars
from pmutrace.trace import vocabulary

# Calls and garbage collections are recorded only by a rule with this prefix. A rule for "*" leaves them out.
_PREFIX = "python:"
_CALL_EVENTS = (vocabulary.CALL, vocabulary.RESUME, vocabulary.RETURN, vocabulary.YIELD)
# Waits are useless without the kernel's switches, so only a rule with this prefix records them.
_WAIT_PREFIX = "python:wait"
_ANY_LEVEL = (-(2**63), 2**63 - 1)


def encode(channel: Channel) -> bytes:
    """Encode the names of the fields that the filters use, and then the rules."""
    fields: dict[str, int] = {}
    rules = [_rule(rule, channel, fields) for rule in channel.rules if rule.enabled]
    return listed(map(string, fields)) + listed(rules)


def names_calls(channel: Channel) -> bool:
    """Whether a rule selects any of the call events.

    They are useful only together, so all are then recorded.
    """
    return any(
        stars.matches(rule.name, name) and not any(stars.matches(other, name) for other in rule.exclude)
        for rule in channel.rules
        if rule.enabled and rule.kind == "tracepoint" and rule.name.startswith(_PREFIX)
        for name in _CALL_EVENTS
    )


def _rule(rule: Rule, channel: Channel, fields: dict[str, int]) -> bytes:
    if rule.kind == "gc":
        rule = rule._replace(name="*", exclude=())
    kinds = ["tracepoint", "span"] if rule.kind == "tracepoint" else [rule.kind]
    if rule.kind == "tracepoint" and rule.name.startswith(_PREFIX):
        kinds.append("gc")
    if rule.kind == "tracepoint" and rule.name.startswith(_WAIT_PREFIX):
        kinds.append("wait")
    levels = rule.levels or _ANY_LEVEL
    own = {context.field for context in rule.contexts} - {context.field for context in channel.contexts}
    tree = None
    if rule.filter:
        from pmutrace.session.plan import filters

        tree = filters.encode(rule.filter, contexts.counters_of(channel), fields)
    return b"".join(
        (
            listed(map(string, kinds)),
            _name_pattern(rule.name),
            listed(map(_name_pattern, rule.exclude)),
            *map(number, levels),
            number(sum(1 << at for at, each in enumerate(contexts.all_of(channel)) if each.field in own)),
            optional(tree),
        )
    )


def _name_pattern(pattern: str) -> bytes:
    # A pattern is matched against a span's own name. A pattern such as `span:begin` or `span:*` names the
    # events instead, and selects both events of every span.
    means_every_span = pattern.startswith("span:") and any(
        stars.matches(pattern, name) for name in (vocabulary.SPAN_BEGIN, vocabulary.SPAN_END)
    )
    return listed(map(string, stars.parts(pattern))) + number(means_every_span)
