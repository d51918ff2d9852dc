"""Find the metrics of `report -M`, in the trace or else among this machine's."""

from __future__ import annotations

import os

from pmutrace.analysis.rows import Ratio
from pmutrace.analysis.summary import Summary
from pmutrace.errors import Error
from pmutrace.metrics import language
from pmutrace.reporting import formulas


def add(summary: Summary, texts: list[str]) -> None:
    """Add these metrics to the summary's rows. With no `texts`, add the metrics that were recorded."""
    metrics = [
        metric for text in texts for item in language.split(text) for metric in _metrics(summary, item)
    ]
    for name in () if texts else dict.fromkeys(metric.name for metric in summary.recorded):
        try:
            metrics += formulas.metrics(summary, name)
        except Error as error:
            summary.remarks[str(error).partition("\n")[0]] = None
    summary.extra_ratios += tuple(metrics)
    for row in summary.rows:
        for metric in metrics:
            if row.ratio(metric) is None:
                summary.remarks[f"{metric.name} is absent from some rows: {row.why_no(metric)}"] = None


def _metrics(summary: Summary, text: str) -> list[Ratio]:
    try:
        return formulas.metrics(summary, text)
    except Error as error:
        # This machine's metrics apply only to a trace from this machine. Another CPU may have other formulas
        # and events under the same names.
        if {row.host for row in summary.threads} != {os.uname().nodename}:
            remedy = "a vendor's metric is known only if the trace was recorded here, or with 'record -M'"
            raise Error(f"{error}\n  {remedy}") from None
        from pmutrace.events.machine import Machine
        from pmutrace.metrics.resolver import Resolver

        try:
            found = [metric for metric in Resolver(Machine()).many([text]) if not metric.problem]
        except Error:
            found = []
        if not found:
            raise error from None
    return [formulas.bound(summary, metric.name, metric.unit, metric.formula) for metric in found]
