"""A session's parts as the elements of LTTng's machine interface."""

from __future__ import annotations

import os
import re

from pmutrace.control import levels
from pmutrace.control.settings import USER, Channel, Rule
from pmutrace.errors import Error
from pmutrace.session import lttng_names
from pmutrace.session.state import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.session.lttng_names import Tree

DONE = {"success": True}


def session(of: Session) -> Tree:
    return {
        "name": of.name,
        "path": "" if of.is_snapshot else of.output,
        "enabled": of.active,
        "snapshot_mode": int(of.is_snapshot and of.has_output),
        "live_timer_interval": 0,
    }


def channel(of: Channel, lost: int | None = 0) -> Tree:
    """A channel's element. If `lost` is None, the counts of losses are left out."""
    losses = {} if lost is None else {"discarded_events": lost, "lost_packets": 0}
    return {"name": of.name, "enabled": of.enabled, "attributes": lttng_names.attributes(of) | losses}


def _lost(of: Session, wanted: Channel) -> int | None:
    """The events that a channel has lost, according to the traces in the session's folder.

    None if unknown.
    """
    from pmutrace.trace.reader import Reader

    if not of.runs:
        return 0
    if of.is_snapshot or not os.path.isdir(of.output):
        return None
    try:
        losses = Reader(of.output).losses
    except Error:
        return 0 if not any("metadata" in files for _, _, files in os.walk(of.output)) else None
    name = re.escape(wanted.name) + r"(\.\d+)?"
    folder = (
        rf"/ust/\d+/{name}-(\d+-\d+|lost|merged-\w+)"
        if wanted.domain == USER
        else f"/kernel/{name}(-samples)?"
    )
    return sum(loss.events for loss in losses if re.search(f"{folder}/[^/]+$", loss.path))


def rule(of: Rule) -> Tree:
    tree: Tree = {"name": of.name, "type": lttng_names.RULE_TYPES[of.kind], "enabled": of.enabled}
    tree["filter_expression"] = of.filter or None
    kind = "ALL"
    if of.levels:
        kind = "SINGLE" if of.levels[0] == of.levels[1] else "RANGE"
    if of.kind == "logging":
        names = {level: f"PYTHON_{name}" for name, level in lttng_names.PYTHON_LEVELS.items()}
        level = of.levels[0] if of.levels else lttng_names.PYTHON_LEVELS["DEBUG"]
        tree |= {"loglevel": names.get(level, "UNKNOWN"), "loglevel_type": kind}
    elif of.levels:
        tree |= {"loglevel": levels.name(of.levels[1]), "loglevel_type": kind}
    if of.target:
        from pmutrace.session import saving

        return tree | {"attributes": saving.probe_attributes(of)}
    return tree | {"exclusions": {"exclusion": list(of.exclude)} if of.kind != "syscall" else None}


def whole_session(of: Session, types: list[str], only_channel: str | None, only_domains: bool) -> Tree:
    """A session's element, with the domains of these `types`, or by default with all."""
    domains = []
    logging = [rule(each) for c in of.channels for each in c.rules if each.kind == "logging"]
    for domain, name in [*lttng_names.DOMAINS.items(), (USER, lttng_names.PYTHON)]:
        is_python = name == lttng_names.PYTHON
        if (types and name not in types) or not (logging if is_python else of.channels_of(domain)):
            continue
        tree: Tree = {"type": name, "buffer_type": lttng_names.buffer_type(of, domain)}
        if not only_domains:
            tree |= {"events": {"event": logging}} if is_python else _contents(of, domain, only_channel)
        domains.append(tree)
    schedules = lttng_names.schedules(of.rotation) or None
    return session(of) | {"rotation_schedules": schedules, "domains": {"domain": domains}}


def _contents(of: Session, domain: str, only_channel: str | None) -> Tree:
    tracked = lttng_names.tracked(of, domain)
    values = {name: [{"type": {"id": each}} for each in ids] for name, ids in tracked.items()}
    channels = [
        channel(each, _lost(of, each))
        | {"events": {"event": [rule(one) for one in each.rules if one.kind != "logging"]}}
        for each in of.channels_of(domain)
        if only_channel in (None, each.name)
    ]
    return {"process_attr_trackers": lttng_names.trackers(values), "channels": {"channel": channels}}
