"""``pmutrace explain``: show what an event spec, a context or a metric means, without opening anything."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence

from pmutrace.cli import event_tables, warn
from pmutrace.cli.arguments import Parser
from pmutrace.errors import Error
from pmutrace.events import canonical, modifiers
from pmutrace.events.event import Event
from pmutrace.events.machine import Machine
from pmutrace.events.resolver import resolve_on
from pmutrace.system.sysfs import format_ranges

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.control.settings import Context
    from pmutrace.metrics.resolver import Metric

_TYPES = ("HARDWARE", "SOFTWARE", "TRACEPOINT", "HW_CACHE", "RAW", "BREAKPOINT")
_EXAMPLE = """\
pmutrace explain 'cpu/event=0xd1,umask=0x20/u'
pmutrace explain perf:cpu:raw:r0013c:x86unhalted
pmutrace explain mem_load_retired.l3_miss --sysfs ./copy-of-sys --cpuid GenuineIntel-6-8F-8"""


def parser() -> Parser:
    parser = Parser("explain", _EXAMPLE)
    parser.add_argument("text", metavar="SPEC|CONTEXT|METRIC", help="what you would give to -e, -t or -M")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--sysfs", metavar="DIR", help="answer for the machine whose /sys is copied in DIR")
    parser.add_argument("--cpuid", metavar="ID", help="take vendor names from this CPU's table")
    event_tables.add_option(parser)
    return parser


def run(args: Namespace) -> int:
    machine = Machine(args.sysfs, args.cpuid)
    try:
        about, events = _read(args.text, machine)
    except Error:
        if not (metrics := _metrics(args.text, machine)):
            raise
        _show_metrics(metrics, machine, args.json)
        return 0
    if args.json:
        print(json.dumps(about | {"events": [_as_json(event, machine) for event in events]}, indent=2))
    else:
        blocks = [_block(event.name, _rows(event, events, machine)) for event in events]
        if about:
            rows = [("field", about["field"]), ("domains", ", ".join(about["domains"]))]
            blocks.insert(0, _block(f"context {about['context']}", rows))
        print("\n\n".join(blocks), flush=True)
    for message in dict.fromkeys(message for event in events for message in event.warnings):
        warn(message)
    return 0


def _read(text: str, machine: Machine) -> tuple[dict[str, Sequence[str]], list[Event]]:
    """The description of `text` as a context (empty if it is an event spec), and its events."""
    word = text.strip().lower()
    if not word.startswith(("perf:", "$app")):
        try:
            return {}, resolve_on(machine, text)
        except Error:
            from pmutrace.control.contexts import TASK_CONTEXTS

            if word not in TASK_CONTEXTS:
                raise
    from pmutrace.control import contexts

    context, domains = contexts.read(text)
    about = {"context": context.text, "field": context.field, "domains": domains}
    return about, _counter(context, machine) if context.kind == "counter" else []


def _metrics(text: str, machine: Machine) -> list[Metric]:
    """The metrics that `text` names, or none if it is more likely a mistake in an event."""
    from pmutrace.metrics.resolver import Resolver

    resolver = Resolver(machine)
    if known := resolver.definitions.named(text.strip()) or resolver.definitions.in_group(text):
        return [resolver.build(definition) for definition in known]
    try:
        found = resolver.many([text])
    except Error:
        if any(sign in text for sign in ("(", " / ", " + ", " - ", " * ", "#")):
            raise
        return []
    return found if len(found) == 1 and found[0].inputs else []


def _show_metrics(metrics: list[Metric], machine: Machine, as_json: bool) -> None:
    described, blocks = [], []
    for metric in metrics:
        source = metric.definition
        about = {
            "description": source.description,
            "formula": source.formula,
            "scale": float(source.scale or 1),
            "unit": metric.unit,
            "groups": list(filter(None, source.groups.split(";"))),
            "note": metric.problem.partition("\n")[0],
        }
        described.append(
            {"metric": metric.name, **about, "events": [_as_json(e, machine) for e in metric.events]}
        )
        rows = [*(about | {"scale": source.scale, "groups": source.groups.replace(";", ", ")}).items()]
        for index, event in enumerate(metric.events):
            led = f", led by {metric.events[event.leader].name}" if event.leader != index else ""
            rows.append(
                ("" if index else "events", f"{event.name}  ({canonical.name_of(event, machine)}{led})")
            )
        blocks.append(_block(f"metric {metric.name}", rows))
    if as_json:
        print(json.dumps(described[0] if len(described) == 1 else {"metrics": described}, indent=2))
    else:
        print("\n\n".join(blocks))


def _counter(context: Context, machine: Machine) -> list[Event]:
    events = resolve_on(machine, context.source)
    if len({(event.origin, event.label) for event in events}) > 1:
        raise Error(
            f"{context.text!r} names {len(events)} events, and a context holds one; give each its own"
        )
    if events[0].tool:
        raise Error(
            f"the kernel has no counter for {context.text!r}; use task-clock, or the events' timestamps"
        )
    return events


def _as_json(event: Event, machine: Machine) -> dict[str, object]:
    return {
        "name": event.name,
        "canonical": canonical.name_of(event, machine),
        "pmu": event.pmu,
        **event.attr(),
        "leader": event.leader,
        "driver_config": event.driver_config,
        "modifiers": event.modifiers,
        "terms": [{"term": term, "value": value, "bits": str(bits)} for term, value, bits in event.encoding],
        "options": event.options,
        "scale": event.scale,
        "unit": event.unit,
        "cpus": event.cpus,
        "description": event.description,
        "warnings": event.warnings,
    }


def _block(title: str, rows: Iterable[tuple[str, object]]) -> str:
    return "\n".join([title, *(f"  {key:<15} {value}" for key, value in rows if value)])


def _rows(event: Event, events: list[Event], machine: Machine) -> Iterator[tuple[str, object]]:
    yield "description", event.description
    yield "canonical", canonical.name_of(event, machine)
    yield "vendor names", ", ".join(canonical.vendor_names(event, machine))
    yield "pmu", event.pmu
    yield "cpus", format_ranges(event.cpus or ())
    if event.tool:
        yield "source", "measured by pmutrace itself; nothing is opened"
    else:
        yield from _attr_rows(event)
    yield "modifiers", ", ".join(f"{c} ({modifiers.MEANINGS[c]})" for c in dict.fromkeys(event.modifiers))
    yield "options", ", ".join(f"{key}={value}" for key, value in event.options.items())
    yield "driver_config", ", ".join(event.driver_config)
    yield "default period", event.default_period
    if event.scale != 1:
        yield "scale", repr(event.scale)
    yield "unit", event.unit
    if event.group is not None:
        leader = events[event.leader]
        yield "group", "leader" if leader is event else f"led by {leader.name}"


def _attr_rows(event: Event) -> Iterator[tuple[str, object]]:
    for field, value in event.attr().items():
        parts = [
            (f"{term}={number:#x}", bits) for term, number, bits in event.encoding if bits.field == field
        ]
        if field == "type":
            yield field, f"{value} (PERF_TYPE_{_TYPES[value]})" if value < len(_TYPES) else value
        elif field.startswith(("config", "bp_addr")):
            is_main_field = field == ("bp_addr" if event.bp_len else "config")
            if value or parts or is_main_field:
                yield field, f"{value:#x}"
        else:
            yield field, value
        width = max((len(term) for term, _ in parts), default=0)
        for term, bits in parts:
            yield "", f"  {term:<{width}}  {bits}"
