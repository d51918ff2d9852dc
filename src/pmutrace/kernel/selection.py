"""Find the events that a channel's rules select."""

from __future__ import annotations

from collections.abc import Iterable

from pmutrace.control.settings import Channel, Context, Rule
from pmutrace.errors import Error
from pmutrace.kernel import catalog, contexts, frame, lttng_names, spelling
from pmutrace.kernel.source import Probe, Source
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.kernel.filters import Filter

_SHOWN = 3  # how many events a warning names


class Choice(NamedTuple):
    """An event that a channel records."""

    source: Source
    contexts: tuple[Context, ...]  # in addition to the channel's
    filters: tuple[Filter, ...]  # The event is kept if any passes, or if there is none.
    by_glob: bool  # The user did not name it, so it is only a warning if it cannot be attached.


class ProbeTargets(NamedTuple):
    """The running processes, or the command's program, whose files are the ones to probe."""

    pids: tuple[int, ...] = ()
    program: str = ""


_NO_TARGETS = ProbeTargets()


def select(channel: Channel, warnings: list[str], targets: ProbeTargets = _NO_TARGETS) -> list[Choice]:
    known = catalog.Catalog()
    chosen: dict[object, Choice] = {}
    filters: dict[str, Filter] = {}
    unusable: dict[str, dict[str, Error]] = {}  # by a filter's text, the events that it does not fit
    used: set[str] = set()
    shared = {context.field for context in channel.contexts}
    for rule in channel.rules:
        if not rule.enabled:
            continue
        if rule.filter and rule.filter not in filters:
            from pmutrace.kernel.filters import Filter

            filters[rule.filter] = Filter(rule.filter)
        own = tuple(context for context in rule.contexts if context.field not in shared)
        test = filters.get(rule.filter)
        exclusions = [catalog.matcher(pattern) for pattern in rule.exclude]
        for source in _sources(rule, known, targets, warnings):
            if any(excludes(name) for excludes in exclusions for name in _spellings(source)):
                continue
            if test and (error := test.check_event(source, channel.contexts + own)):
                unusable.setdefault(rule.filter, {})[source.name] = error
                continue
            used.add(rule.filter)
            if test:
                from pmutrace.kernel import filter_warnings

                warnings += [text for text in filter_warnings.find(test, source) if text not in warnings]
            choice = Choice(source, own, (test,) if test else (), catalog.is_glob(rule.name))
            key = source.name, source.hook
            chosen[key] = _merged(chosen[key], choice) if key in chosen else choice
    has_counters = any(context.kind == "counter" for context in channel.contexts)
    if (has_counters or not shared & {"tid", "vtid"}) and _has_call(chosen.values()):
        # Only the switches show which part of a CPU's count belongs to the calling thread, and which thread
        # that is.
        for source in known.tracepoints("sched:sched_switch"):
            chosen.setdefault((source.name, source.hook), Choice(source, (), (), False))
    _report_unusable(unusable, used, chosen.values(), warnings)
    for own in {(), *(choice.contexts for choice in chosen.values())}:
        _check_contexts(channel.contexts + own)
    return list(chosen.values())


def _spellings(source: Source) -> tuple[str, ...]:
    """The names by which a rule can exclude an event."""
    call = source.name.removeprefix("syscall_entry_").removeprefix("syscall_exit_")
    return source.name, call, lttng_names.of(source.name)


def _report_unusable(
    unusable: dict[str, dict[str, Error]], used: set[str], choices: Iterable[Choice], warnings: list[str]
) -> None:
    """A filter that fits no event is an error. If it fits only some, the others get a warning."""
    recorded = {choice.source.name for choice in choices}
    for text, errors in unusable.items():
        if text not in used:
            raise next(iter(errors.values()))
        if names := [name for name in errors if name not in recorded]:
            listed = ", ".join(names[:_SHOWN])
            if len(names) > _SHOWN:
                listed += f" and {len(names) - _SHOWN} more"
            warnings.append(f"not recorded, because they lack a field of the filter {text!r}: {listed}")


def _has_call(choices: Iterable[Choice]) -> bool:
    """Whether some function is probed at its entry and at its return."""
    hooks = {choice.source.hook for choice in choices if isinstance(choice.source.hook, Probe)}
    return any(hook.on_return and hook._replace(on_return=False) in hooks for hook in hooks)


def _merged(first: Choice, second: Choice) -> Choice:
    both = tuple({context.field: context for context in first.contexts + second.contexts}.values())
    filters = tuple(dict.fromkeys(first.filters + second.filters)) if first.filters and second.filters else ()
    return Choice(first.source, both, filters, first.by_glob and second.by_glob)


def _check_contexts(wanted: tuple[Context, ...]) -> None:
    counters = sum(context.kind == "counter" for context in wanted)
    if counters > frame.MAX_COUNTERS:
        raise Error(f"a kernel event can have {frame.MAX_COUNTERS} counters, and {counters} were asked for")
    for context in wanted:
        if context.kind == "task":
            contexts.task_context(context.source, context.field)


def _sources(rule: Rule, known: catalog.Catalog, targets: ProbeTargets, warnings: list[str]) -> list[Source]:
    name = rule.name.strip()
    if rule.kind == "spec":
        return [source for piece in spelling.split(name) for source in _spec(piece, known, targets, warnings)]
    if rule.kind == "syscall":
        return known.syscalls(name.lower())
    if rule.kind == "tracepoint":
        if found := known.tracepoints(name) or known.tracepoints(name.lower()):
            return found
        raise known.missing(name)
    from pmutrace.kernel import functions
    from pmutrace.symbols.targets import Target

    if rule.kind == "probe":
        return [functions.kernel_probe(name, rule.target)]
    if rule.kind == "function":
        ends = (("entry", False), ("return", True))
        return [functions.kernel_probe(f"{name}_{end}", rule.target, returns) for end, returns in ends]
    if rule.kind == "userspace-probe":
        return functions.user_probes(name, rule.target, Target(*targets), warnings)
    raise Error(f"the kernel domain has no {rule.kind} events")


def _spec(text: str, known: catalog.Catalog, targets: ProbeTargets, warnings: list[str]) -> list[Source]:
    is_probe = spelling.is_probe(text)
    found = [] if is_probe else known.tracepoints(text) or known.tracepoints(text.lower())
    if found:
        return found
    if is_probe or (spelling.names_a_program(text) and not known.has_subsystem(text.partition(":")[0])):
        from pmutrace.kernel import functions
        from pmutrace.symbols.targets import Target

        return functions.from_spec(text, Target(*targets), warnings)
    # Braces, modifiers and terms need the full event parser. It also has the best errors for a bad name.
    from pmutrace.events.resolver import resolve

    for event in resolve(text):
        if not event.tracepoint:
            raise Error(f"{event.label!r} is no tracepoint; to have it on every event, make it a context")
        if event.label != ":".join(event.tracepoint):
            warnings.append(f"{event.label}: every hit is recorded, whatever the modifiers and terms say")
        subsystem, name = event.tracepoint
        if not (sources := known.tracepoints(f"{subsystem}:{name}")):
            raise Error(f"{subsystem}:{name} cannot be recorded: the kernel attaches no program there")
        found += sources
    return found
