"""Add the events of `record -M` to a recording's contexts, if the PMU has room for them."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from pmutrace.cli import warn
from pmutrace.control import contexts
from pmutrace.control.settings import KERNEL, USER, Context
from pmutrace.counting import contexts as counters
from pmutrace.errors import Error
from pmutrace.events.machine import Machine
from pmutrace.metrics.resolver import Metric, Resolver
from pmutrace.trace import model

Chosen = dict[str, tuple[Context, ...]]  # The contexts of each domain.

_PREFIXES = {KERNEL: "perf:cpu:", USER: "perf:thread:"}


def add(texts: list[str], chosen: Chosen) -> tuple[Chosen, tuple[model.Metric, ...]]:
    """The contexts with the metrics' events added, and the metrics in the form that the trace stores."""
    resolver = Resolver(Machine())
    metrics = resolver.many(texts)
    left_out = [metric for metric in metrics if metric.problem]
    metrics = [metric for metric in metrics if not metric.problem]
    if not metrics:
        raise Error(f"cannot compute the metric {left_out[0].name!r}: {left_out[0].problem}")
    for metric in left_out:
        warn(f"{metric.name} is left out: {metric.problem.splitlines()[0]}")
    counters.check_together(chosen.get(KERNEL, ()), chosen[USER])
    for metric in metrics:
        for spec in _specs([metric]).values():
            try:
                counters.check(contexts.read(f"perf:{spec}")[0], KERNEL if KERNEL in chosen else USER)
            except Error as error:
                raise Error(f"cannot record the metric {metric.name!r}: {error}") from None
    wanted = _with_events(chosen, _specs(metrics))
    if not _fits(wanted):
        raise Error(_too_many(chosen, metrics))
    return wanted, tuple(map(_stored, metrics))


def _specs(metrics: Iterable[Metric]) -> dict[str, str]:
    """The spec of each event that the metrics need, by its identity.

    duration_time comes from the timestamps.
    """
    return {key: spec for metric in metrics for key, spec in metric.specs.items() if key != "duration_time"}


def _with_events(chosen: Chosen, specs: dict[str, str]) -> Chosen:
    result = {}
    for domain, given in chosen.items():
        held = {counters.identity_of(context) for context in given if context.kind == "counter"}
        by_field = {context.field: context for context in given}
        for spec in (spec for key, spec in specs.items() if key not in held):
            context = contexts.parse(_PREFIXES[domain] + spec, domain)
            if other := by_field.get(context.field):
                raise Error(
                    f"{other.text!r} has the field that a metric needs for {spec}: give it another name"
                )
            by_field[context.field] = context
        result[domain] = tuple(by_field.values())
    return result


def _fits(chosen: Chosen) -> bool:
    try:
        counters.check_together(chosen.get(KERNEL, ()), chosen[USER])
    except Error:
        return False
    return True


def _too_many(chosen: Chosen, metrics: list[Metric]) -> str:
    """The error message for metrics that do not fit the PMU, with a smaller choice that does."""
    names, specs = ", ".join(metric.name for metric in metrics), _specs(metrics)
    lines = [f"the {len(specs)} events of {names} do not fit the PMU together{counters.watchdog_note()}"]
    fitting: list[Metric] = []
    for metric in metrics:
        if _fits(_with_events(chosen, _specs([*fitting, metric]))):
            fitting.append(metric)
    if fitting:
        lines.append(f"these fit: -M {shlex.quote(','.join(metric.name for metric in fitting))}")
    else:
        some: dict[str, str] = {}
        for key, spec in specs.items():
            if _fits(_with_events(chosen, some | {key: spec})):
                some[key] = spec
        prefix = "perf:" if KERNEL in chosen else _PREFIXES[USER]
        options = " ".join(f"-t {shlex.quote(prefix + spec)}" for spec in some.values())
        lines.append(f"these of its events fit: {options}" if some else "the counters of -t leave no room")
    if KERNEL in chosen:
        lines.append(
            "with -e each event takes two counters: one for the kernel's events, and one for Python's"
        )
    return "\n  ".join([*lines, "'pmutrace stat -M' can take turns on the PMU, for the whole command"])


def _stored(metric: Metric) -> model.Metric:
    source = metric.definition
    return model.Metric(metric.name, metric.formula.text(), metric.unit, source.scale or "1", source.groups)
