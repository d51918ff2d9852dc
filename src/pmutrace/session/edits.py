"""Change a session's channels, rules and contexts. The functions return new settings, and store nothing."""

from __future__ import annotations

from pmutrace.control import contexts
from pmutrace.control.settings import DEFAULT_CHANNEL, KERNEL, Channel, Context, Rule
from pmutrace.errors import Error, did_you_mean
from pmutrace.session import state
from pmutrace.session.state import Session
from pmutrace.syntax.stars import matches

LOGGING_CHANNEL = "lttng_python_channel"


def new_channel(session: Session, domain: str, name: str) -> Channel:
    state.check_name(name, "channel")
    if name.endswith("-samples") or ("." in name and name.rpartition(".")[2].isdigit()):
        raise Error(f"{name!r} cannot name a channel: '.N' and '-samples' end the names of its traces")
    if name == "metadata" and domain == KERNEL:
        raise Error("'metadata' cannot name a kernel channel: readers would take its folder for that file")
    return Channel(name, domain, overwrite=session.is_snapshot)


def known_channel(session: Session, domain: str, name: str) -> Channel:
    if channel := session.channel(domain, name):
        return channel
    hint = did_you_mean(name, [channel.name for channel in session.channels_of(domain)])
    message = f"unknown {domain} channel {name!r} in session {session.name}"
    raise Error(f"{message}: {hint}" if hint else message)


def channel_for_rules(session: Session, domain: str, name: str | None) -> Channel:
    """The channel that `enable-event` adds its rules to.

    It is a new one if the session has none of that name.
    """
    others = {channel.name for channel in session.channels_of(domain)} - {LOGGING_CHANNEL}
    if name is None and others and DEFAULT_CHANNEL not in others:
        raise Error(f"session {session.name} has channels of your own: choose among {sorted(others)} with -c")
    name = DEFAULT_CHANNEL if name is None else name
    return session.channel(domain, name) or new_channel(session, domain, name)


def translate_lttng_event(rule: Rule, domain: str) -> Rule:
    """Translate or refuse a rule for one of the events that LTTng's kernel module adds to the tracepoints."""
    if domain != KERNEL or rule.kind != "tracepoint":
        return rule
    if rule.name == "lttng_logger":
        raise Error(
            "LTTng's lttng_logger is not supported, as it needs a kernel module: use pmutrace.tracepoint"
        )
    if rule.name.startswith("lttng_statedump") and matches(rule.name, "lttng_statedump_process_state"):
        return rule._replace(kind="statedump")
    return rule


def enable_rule(channel: Channel, rule: Rule) -> Channel | None:
    """The channel with this rule enabled, or None if it was enabled already."""
    same = [old for old in channel.rules if old._replace(contexts=(), enabled=True) == rule]
    if same and same[0].enabled:
        return None
    if not same and rule.kind == "statedump":
        return channel._replace(rules=(*channel.rules, rule))
    if not same:
        # Checking a counter takes time, so give the check the contexts only if a filter may use them.
        try:
            check(channel._replace(rules=(rule,), contexts=channel.contexts if rule.filter else ()))
        except Error:
            if channel.domain != KERNEL or not _names_samples(rule):
                raise
            return enable_rule(channel, rule._replace(kind="spec"))
        return channel._replace(rules=(*channel.rules, rule))
    return _set_enabled(
        channel, [old for old in channel.rules if old in same or _is_split_from(old, rule)], True
    )


def disable_rules(channel: Channel, name: str | None, kinds: tuple[str, ...]) -> Channel:
    """Disable the rules of these kinds that were enabled with this name.

    With no name, disable all of them.
    """
    rules = [rule for rule in channel.rules if rule.kind in kinds]
    if name is not None:
        known = [rule.within or rule.name for rule in rules]
        rules = [
            rule
            for rule in rules
            if _without_subsystem(channel, rule.within or rule.name) == _without_subsystem(channel, name)
        ]
        if not rules:
            hint = did_you_mean(name, known) or "give the name or glob that it was enabled with"
            raise Error(f"unknown event {name!r} in channel {channel.name}: {hint}")
    return _set_enabled(channel, rules, False)


def add_context(
    session: Session, domain: str, context: Context, channel: str | None, event: str | None
) -> Session:
    """Add a context to one channel or one event, or to all of them if none is named.

    Raises Error if it cannot.
    """
    if session.active:
        raise Error(f"session {session.name} is recording: stop it, add the context, and start it again")
    channels = [known_channel(session, domain, channel)] if channel else list(session.channels_of(domain))
    if event is not None:
        channels = [found for c in channels if (found := _with_rule_for(c, event))]
        if not channels:
            raise Error(f"unknown event {event!r}: enable it first")
    channels = channels or [new_channel(session, domain, DEFAULT_CHANNEL)]
    changed = [found for c in channels if (found := _with_context(c, context, event))]
    if not changed:
        raise Error(f"duplicate field {context.field}")
    if domain != KERNEL and context.kind == "counter":
        from pmutrace.counting.contexts import missing_leaders

        for spec in missing_leaders(_competing_contexts(changed[0], context)):
            leader = contexts.parse(f"perf:thread:{spec}", domain)
            session = add_context(session, domain, leader, channel, event)
            return add_context(session, domain, context, channel, event)
    for together in dict.fromkeys(_competing_contexts(each, context) for each in changed):
        # A channel that only samples needs no BPF.
        samples = changed[0].rules if all(rule.kind == "spec" for rule in changed[0].rules) else ()
        check(Channel(changed[0].name, domain, tuple(r._replace(contexts=()) for r in samples), together))
        if domain == KERNEL and context.kind == "counter":
            from pmutrace.session.kernel_run import try_counters

            try_counters(together)
    for each in changed:
        session = session.with_channel(each)
    if context.kind == "counter":
        _check_shared_pmu(session)
    return session


def _check_shared_pmu(session: Session) -> None:
    """Check that the hardware counters of both domains fit together, since they share one PMU."""
    from pmutrace.counting.contexts import check_together, takes_pmu

    def counters(channel: Channel) -> list[Context]:
        own = (each for rule in channel.rules for each in rule.contexts)
        return list(filter(takes_pmu, dict.fromkeys([*channel.contexts, *own])))

    of_cpus = [each for channel in session.channels_of(KERNEL) for each in counters(channel)]
    of_threads = [
        each for channel in session.channels if channel.domain != KERNEL for each in counters(channel)
    ]
    if of_cpus and of_threads:
        check_together(of_cpus, of_threads)


def _competing_contexts(channel: Channel, context: Context) -> tuple[Context, ...]:
    """The channel's contexts of the same kind as this one, and then this one. They must all fit together."""
    held = dict.fromkeys([*channel.contexts, *(each for rule in channel.rules for each in rule.contexts)])
    return (*(each for each in held if each.kind == context.kind and each != context), context)


def _names_samples(rule: Rule) -> bool:
    """Whether a rule that matched no tracepoint names an event that can be sampled."""
    from pmutrace.session.partition import is_sample

    return rule.kind == "tracepoint" and not rule.exclude and is_sample(rule.name)


def check(channel: Channel) -> None:
    """Raise Error now for what would otherwise fail at `start`."""
    if channel.domain == KERNEL:
        from pmutrace.session.kernel_run import check as check_domain
    else:
        from pmutrace.session.plan.compiler import check as check_domain
    check_domain(channel)


def _with_context(channel: Channel, context: Context, event: str | None) -> Channel | None:
    """The channel with the context added, or None if it has that field already."""

    def lacks(contexts: tuple[Context, ...]) -> bool:
        return all(other.field != context.field for other in contexts)

    if not lacks(channel.contexts):
        return None
    if event is None:
        if not all(lacks(rule.contexts) for rule in channel.rules):
            return None
        return channel._replace(contexts=(*channel.contexts, context))
    rules = tuple(
        rule._replace(contexts=(*rule.contexts, context))
        if _without_subsystem(channel, rule.name) == _without_subsystem(channel, event)
        and lacks(rule.contexts)
        else rule
        for rule in channel.rules
    )
    return channel._replace(rules=rules) if rules != channel.rules else None


def _with_rule_for(channel: Channel, event: str) -> Channel | None:
    """The channel with a rule for this event alone, or None if no rule records the event.

    If only a glob matches the event, a rule for the event is split off from the glob's.
    """
    if any(
        _without_subsystem(channel, rule.name) == _without_subsystem(channel, event) for rule in channel.rules
    ):
        return channel
    split = tuple(
        rule._replace(name=event, within=rule.name, contexts=())
        for rule in channel.rules
        if not rule.within and not rule.target and _covers(channel, rule, event)
    )
    return channel._replace(rules=channel.rules + split) if split else None


def _covers(channel: Channel, rule: Rule, event: str) -> bool:
    """Whether a rule records an event."""
    if channel.domain == KERNEL:
        from pmutrace.session.kernel_run import selected

        wanted = selected(channel, rule._replace(name=event))
        return bool(wanted) and wanted <= selected(channel, rule)
    if rule.kind == "gc" and not event.startswith("python:gc"):
        return False
    return matches(rule.name, event) and not any(matches(glob, event) for glob in rule.exclude)


def _without_subsystem(channel: Channel, name: str) -> str:
    """ "sched_switch" for "sched:sched_switch", so that perf's and LTTng's spellings compare equal."""
    subsystem, _, rest = name.partition(":")
    return rest if channel.domain == KERNEL and rest.startswith(f"{subsystem}_") else name


def _is_split_from(rule: Rule, glob: Rule) -> bool:
    return rule._replace(name=rule.within, within="", contexts=(), enabled=True) == glob


def _set_enabled(channel: Channel, chosen: list[Rule], enabled: bool) -> Channel:
    return channel._replace(
        rules=tuple(r._replace(enabled=enabled) if r in chosen else r for r in channel.rules)
    )
