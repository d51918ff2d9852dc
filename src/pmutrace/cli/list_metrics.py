"""List the metrics or their groups, for ``pmutrace list metric`` and ``pmutrace list metricgroup``."""

from __future__ import annotations

import functools
import json
import textwrap

from pmutrace.cli.availability import OPENS, Prober
from pmutrace.events.machine import Machine
from pmutrace.metrics.resolver import Metric, Resolver


def names(kind: str) -> list[str]:
    definitions = Resolver(Machine()).definitions
    return sorted(
        definitions.groups() if kind.startswith("metricgroup") else {d.name for d in definitions.all()}
    )


def show(kind: str, as_json: bool) -> None:
    resolver = Resolver(Machine())
    if kind.startswith("metricgroup"):
        _groups(resolver.definitions.groups(), as_json)
        return
    metrics = [resolver.build(definition) for definition in resolver.definitions.all()]
    probe = functools.cache(Prober(resolver.machine).of_spec)

    def obstacle(metric: Metric) -> str:
        verdicts = ((spec, probe(spec)) for spec in metric.specs.values())
        refusals = (f"{spec}: {verdict.note}" for spec, verdict in verdicts if verdict.status != OPENS)
        return metric.problem.partition("\n")[0] or next(refusals, "")

    entries = [
        {
            "name": metric.name,
            "unit": metric.unit,
            "groups": list(filter(None, metric.definition.groups.split(";"))),
            "formula": metric.definition.formula,
            "description": metric.definition.description,
            "events": list(metric.specs.values()),
            "note": obstacle(metric),
        }
        for metric in metrics
    ]
    if as_json:
        print(json.dumps({"metrics": entries}, indent=2))
        return
    print("Metrics ('pmutrace explain NAME' shows a formula and its events)")
    width = max(len(metric.name) for metric in metrics)
    unit_width = max(len(metric.unit) for metric in metrics)
    for metric, entry in zip(metrics, entries, strict=True):
        about = f"not here: {entry['note']}" if entry["note"] else ", ".join(entry["groups"])
        print(f"  {metric.name:<{width}}  {metric.unit:<{unit_width}}  {about}".rstrip())


def _groups(groups: dict[str, list[str]], as_json: bool) -> None:
    if as_json:
        listed = [{"name": name, "metrics": members} for name, members in groups.items()]
        print(json.dumps({"metricgroups": listed}, indent=2))
        return
    print("Metric groups")
    for name, members in groups.items():
        print(f"  {name}\n{textwrap.indent(textwrap.fill(', '.join(members), 96), '    ')}")
