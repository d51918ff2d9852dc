"""Notice a metric where an event is needed."""

from __future__ import annotations

from pmutrace.events.machine import Machine
from pmutrace.metrics.definitions import Definitions


def is_metric(spec: str) -> bool:
    """Whether a spec that did not resolve is the name of a metric or of a group of them."""
    definitions = Definitions(Machine())
    return bool(definitions.named(spec) or definitions.in_group(spec))
