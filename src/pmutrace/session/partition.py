"""Divide the events that ``record -e`` names between the BPF recorder and the sampler."""

from __future__ import annotations

from pmutrace.control import contexts
from pmutrace.control.settings import KERNEL, Channel, Context, Rule
from pmutrace.errors import Error
from pmutrace.events.machine import Machine
from pmutrace.events.resolver import counters_named, resolve_on
from pmutrace.kernel import spelling
from pmutrace.syntax import specs
from pmutrace.system.sysfs import Damaged
from pmutrace.tuples import NamedTuple


class Parts(NamedTuple):
    traced: Channel
    sampled: Channel
    warnings: list[str]


def partition(channel: Channel) -> Parts:
    """Split a channel into its traced events and its sampled events, with one rule for each event.

    The other members of a ``:S`` group become contexts of the group's leader.
    """
    traced: list[Rule] = []
    sampled: list[Rule] = []
    machine = Machine(None, None)
    for rule in channel.rules:
        for part, is_sampled in _split(rule, machine) if rule.kind == "spec" else [(rule, False)]:
            (sampled if is_sampled else traced).append(part)
    warnings = []
    if not sampled and (channel.sample_freq or channel.sample_period):
        warnings.append("-F and -c have no effect on tracepoints and probes: every hit is recorded")
    left_off = []
    if traced and sampled:
        from pmutrace.sampling.plan import can_carry  # Slow to import, and tracepoints alone do not need it.

        left_off = [context for context in channel.contexts if not can_carry(context)]
    warnings += [
        f"samples cannot carry the context {c.text!r}: only the other events have it" for c in left_off
    ]
    for_samples = channel._replace(contexts=tuple(c for c in channel.contexts if c not in left_off))
    return Parts(_with_rules(channel, traced), _with_rules(for_samples, sampled), warnings)


def is_sample(spec: str) -> bool:
    """Whether a spec is valid, and names only events that are sampled."""
    try:
        return not partition(Channel("", KERNEL, (Rule(spec, "spec"),))).traced.rules
    except Error:
        return False


def _with_rules(channel: Channel, rules: list[Rule]) -> Channel:
    """The channel with these rules. Equal rules are merged, or else their samples would be counted twice."""
    known = {context.field for context in channel.contexts}
    merged: dict[Rule, dict[str, Context]] = {}
    for rule in rules:
        own = {context.field: context for context in rule.contexts if context.field not in known}
        merged.setdefault(rule._replace(contexts=()), {}).update(own)
    rules = [rule._replace(contexts=tuple(own.values())) for rule, own in merged.items()]
    if len(rules) == 1 and rules[0].kind == "spec":
        # Trace Compass looks for counters in the stream's context alone.
        channel = channel._replace(contexts=channel.contexts + rules[0].contexts)
        rules = [rules[0]._replace(contexts=())]
    return channel._replace(rules=tuple(rules))


def _split(rule: Rule, machine: Machine) -> list[tuple[Rule, bool]]:
    pieces = [rule._replace(name=text) for text in spelling.split(rule.name)]
    return [part for piece in pieces for part in _split_group(piece, machine)]


def _split_group(rule: Rule, machine: Machine) -> list[tuple[Rule, bool]]:
    if spelling.is_probe(rule.name):
        return [(rule, False)]
    parts = []
    for group in specs.parse(rule.name):
        shared = group.modifiers.text if group.modifiers else ""
        texts = [_with_group_modifiers(member, shared) for member in group.members]
        if "S" in shared + group.members[0].modifiers.text:
            readers = tuple(map(_as_context, texts[1:]))
            parts.append(rule._replace(name=texts[0], contexts=rule.contexts + readers))
        else:
            parts += [rule._replace(name=text) for text in texts]
    return [(part, _is_sampled(part.name, machine)) for part in parts]


def _with_group_modifiers(member: specs.Selector, shared: str) -> str:
    own = member.modifiers.text
    letters = (own + "".join(c for c in shared if c == "p" or c not in own)).replace("S", "")
    separator = ":" if letters and member.terms is None else ""
    return member.unmodified() + separator + letters


def _as_context(spec: str) -> Context:
    return contexts.parse(f"perf:cpu:{spec}", KERNEL)


def _is_sampled(spec: str, machine: Machine) -> bool:
    [group] = specs.parse(spec)
    selector = group.members[0]
    if selector.kind == specs.TRACEPOINT:
        return False
    if (
        selector.kind == specs.NAME
        and selector.terms is None
        and ("_" in spec or "*" in spec)
        and "." not in spec
    ):
        # The recorder knows names that the resolver does not, such as syscall_entry_openat.
        try:
            return bool(counters_named(selector, machine))
        except (Error, Damaged):
            return False
    return not resolve_on(machine, spec)[0].tracepoint
