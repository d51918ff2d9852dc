"""Choose the contexts that `record` gives to each domain."""

from __future__ import annotations

from pmutrace.cli import warn
from pmutrace.control import contexts
from pmutrace.control.settings import DEFAULT_CHANNEL, KERNEL, USER, Channel, Context, Rule
from pmutrace.counting import contexts as counters
from pmutrace.errors import Error
from pmutrace.trace.model import Metric

Chosen = dict[str, tuple[Context, ...]]  # The contexts of each domain.

# The contexts of a recording with no -t. A counter that does not open on this machine is left out.
_DEFAULT_CONTEXTS = {
    KERNEL: ("pid", "tid", "procname", "perf:cpu:page-faults", "perf:cpu:cycles", "perf:cpu:instructions"),
    USER: (
        *("vpid", "vtid", "perf:thread:task-clock", "perf:thread:page-faults"),
        *("perf:thread:context-switches", "perf:thread:cycles", "perf:thread:instructions"),
    ),
}
_BY_FRAME_POINTERS = ("callstack-kernel", "callstack-user")
_STACK_CONTEXTS = {"fp": _BY_FRAME_POINTERS, "dwarf": ("stack",), "best": (*_BY_FRAME_POINTERS, "stack")}


def choose(
    texts: list[str], metric_texts: list[str], kernel_rules: tuple[Rule, ...], stack_method: str
) -> tuple[Chosen, tuple[Metric, ...]]:
    """The contexts that -t, -M and the options for stacks ask for, and the metrics to store in the trace."""
    domains = (KERNEL, USER) if kernel_rules else (USER,)
    chosen = _named_contexts(texts, domains) if texts else _default_contexts(domains, kernel_rules)
    metrics: tuple[Metric, ...] = ()
    if metric_texts:
        from pmutrace.cli import record_metrics

        if not texts:  # The metrics' events take the place of the default hardware counters.
            chosen = {domain: _without_hardware(found) for domain, found in chosen.items()}
        chosen, metrics = record_metrics.add(metric_texts, chosen)
    elif all(any(map(counters.takes_pmu, chosen.get(domain, ()))) for domain in (KERNEL, USER)):
        chosen = _sharing_pmu(chosen, are_defaults=not texts)
    if stack_method:
        stacks = [contexts.parse(name, KERNEL) for name in _STACK_CONTEXTS[stack_method]]
        chosen[KERNEL] = tuple(dict.fromkeys((*chosen[KERNEL], *stacks)))
    return chosen, metrics


def _without_hardware(chosen: tuple[Context, ...]) -> tuple[Context, ...]:
    return tuple(context for context in chosen if not counters.takes_pmu(context))


def _named_contexts(texts: list[str], domains: tuple[str, ...]) -> Chosen:
    chosen: dict[str, dict[str, Context]] = {domain: {} for domain in domains}
    for text in texts:
        context, its_domains = contexts.read(text)
        if not set(its_domains) & set(domains):
            remedy = "; a program's own counters are perf:thread:NAME" if context.kind == "counter" else ""
            raise Error(f"{context.text!r} is a context of kernel events: name some with -e{remedy}")
        for domain in set(its_domains) & set(domains):
            if earlier := chosen[domain].get(context.field):
                raise Error(f"duplicate context: {earlier.text!r} and {text!r} are both {context.field!r}")
            chosen[domain][context.field] = context
        if context.kind == "counter":
            for warning in counters.warnings([context]):
                warn(warning)
    for spec in counters.missing_leaders(chosen[USER].values()):
        leader = contexts.parse(f"perf:thread:{spec}", USER)
        chosen[USER][leader.field] = leader
    return {domain: tuple(by_field.values()) for domain, by_field in chosen.items()}


def _default_contexts(domains: tuple[str, ...], rules: tuple[Rule, ...]) -> Chosen:
    wanted = {domain: _DEFAULT_CONTEXTS[domain] for domain in domains}
    if rules:
        from pmutrace.session.partition import partition

        if partition(Channel(DEFAULT_CHANNEL, KERNEL, rules)).sampled.rules:
            # A sample already has its pid and tid, and its period is the count.
            wanted[KERNEL] = ("procname",)
    parsed = {domain: [contexts.parse(text, domain) for text in texts] for domain, texts in wanted.items()}
    return {domain: tuple(c for c in found if _opens(c, domain)) for domain, found in parsed.items()}


def _opens(context: Context, domain: str) -> bool:
    try:
        return context.kind != "counter" or bool(counters.check(context, domain))
    except Error:
        return False


def _sharing_pmu(chosen: Chosen, are_defaults: bool) -> Chosen:
    """Check that both domains' hardware counters fit together.

    If they do not, and they are only the defaults, the user domain goes without its own.
    """
    try:
        counters.check_together(chosen[KERNEL], chosen[USER])
    except Error as error:
        if not are_defaults:
            raise
        warn(f"Python events get no hardware counters: {error}")
        return chosen | {USER: _without_hardware(chosen[USER])}
    return chosen


def with_thread(chosen: tuple[Context, ...]) -> tuple[Context, ...]:
    """Add vtid if there is a counter.

    A native tracepoint has no field for its thread, and a thread's counter is useless without one.
    """
    thread = contexts.parse("vtid", USER)
    if any(c.kind == "counter" for c in chosen) and all(c.field != thread.field for c in chosen):
        return (*chosen, thread)
    return chosen


def warn_of_unused(chosen: Chosen) -> None:
    """Warn of the contexts that only a program's own events can have.

    Call it if there were no such events.
    """
    recorded = {context.field for context in chosen[KERNEL]}
    for context in chosen[USER]:
        if context.field not in recorded:
            per_cpu = context.text.replace("perf:thread:", "perf:cpu:", 1)
            remedy = f"; for kernel events and samples, write {per_cpu}" if per_cpu != context.text else ""
            warn(f"no event has {context.text!r}: it is for a program's own events, and none came{remedy}")
