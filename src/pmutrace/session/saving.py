"""Write a session's settings in the XML format that LTTng saves.

A setting that LTTng does not have is written as an element of our own. So LTTng refuses exactly those files
whose settings it could not apply.
"""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from pmutrace.control.levels import least_severe
from pmutrace.control.settings import USER, Channel, Context, Rule
from pmutrace.errors import Error
from pmutrace.events.resolver import resolve
from pmutrace.session import lttng_names, xml_text
from pmutrace.session.state import Session

if TYPE_CHECKING:
    from pmutrace.session.lttng_names import Tree

VERSION = 1
SUFFIX = ".lttng"
RAW_TYPE = 4  # PERF_TYPE_RAW


def default_folder() -> str:
    return os.path.join(os.environ.get("LTTNG_HOME") or os.path.expanduser("~"), ".lttng", "sessions")


def text(session: Session) -> str:
    if xml_text.UNWRITABLE.search(session.output) or any(
        xml_text.UNWRITABLE.search("".join([rule.name, rule.filter, rule.target, *rule.exclude]))
        for channel in session.channels
        for rule in channel.rules
    ):
        raise Error(f"session {session.name} cannot be saved: its folder or a rule is not valid text")
    domains = [_domain(session, each, name) for each, name in lttng_names.DOMAINS.items()]
    schedules = lttng_names.schedules(session.rotation) or None
    is_snapshot = session.is_snapshot and (session.has_output or session.snapshot_output is not None)
    tree = {
        "name": session.name,
        "domains": {"domain": [*domains, _logging_domain(session)]},
        "started": session.active,
        "attributes": {"snapshot_mode": is_snapshot or None, "rotation_schedules": schedules},
        "output": _output(session) if is_snapshot or session.has_output else None,
    }
    body = xml_text.render("sessions", {"session": tree}, {}, indent=True)
    return f"{xml_text.DECLARATION}<?pmutrace-format {VERSION}?>\n{body}"


def _output(session: Session) -> Tree:
    place = {"consumer_output": {"enabled": True, "destination": {"path": session.output}}}
    if not session.is_snapshot:
        return place
    chosen = session.snapshot_output
    return {
        "snapshot_outputs": {"output": chosen and {"name": chosen.name, "max_size": chosen.max_size, **place}}
    }


def _domain(session: Session, domain: str, name: str) -> Tree | None:
    values = {
        key: [{"id": each} for each in ids] for key, ids in lttng_names.tracked(session, domain).items()
    }
    if not (values or session.channels_of(domain)):
        return None
    return {
        "type": name,
        "buffer_type": lttng_names.buffer_type(session, domain),
        "channels": {
            "channel": [_channel(each, False) for each in session.channels_of(domain) if not _only_logs(each)]
        },
        "process_attr_trackers": lttng_names.trackers(values),
    }


def _only_logs(channel: Channel) -> bool:
    """Whether all of a channel's rules are for logging.

    LTTng lists such a channel only in its Python domain.
    """
    return {rule.kind for rule in channel.rules} == {"logging"}


def _logging_domain(session: Session) -> Tree | None:
    channels = [each for each in session.channels if any(rule.kind == "logging" for rule in each.rules)]
    if not channels:
        return None
    return {
        "type": lttng_names.PYTHON,
        "buffer_type": lttng_names.buffer_type(session, USER),
        "channels": {"channel": [_channel(each, True) for each in channels]},
    }


def _channel(channel: Channel, of_logging: bool) -> Tree:
    rules = [_rule(rule) for rule in channel.rules if (rule.kind == "logging") == of_logging]
    return {
        "name": channel.name,
        "enabled": channel.enabled,
        **lttng_names.attributes(channel),
        "events": {"event": rules},
        "contexts": {
            "context": [] if of_logging and not _only_logs(channel) else list(map(context, channel.contexts))
        },
    }


def _rule(rule: Rule) -> Tree:
    tree: Tree = {"name": rule.name, "enabled": rule.enabled, "type": lttng_names.RULE_TYPES[rule.kind]}
    if rule.levels:
        tree["loglevel_type"] = "SINGLE" if rule.levels[0] == rule.levels[1] else "RANGE"
        tree["loglevel"] = least_severe(rule.levels, rule.kind == "logging")
    return tree | {
        "filter": rule.filter or None,
        "exclusions": {"exclusion": list(rule.exclude)} if rule.exclude else None,
        "attributes": probe_attributes(rule) if rule.target else None,
        "contexts": {"context": list(map(context, rule.contexts))} if rule.contexts else None,
        "within": rule.within or None,
    }


def probe_attributes(rule: Rule) -> Tree:
    if rule.kind != "userspace-probe":
        if found := re.fullmatch(r"([A-Za-z_][\w.]*)(?:\+(0x[0-9a-fA-F]+|[1-9]\d*))?", rule.target):
            return {"probe_attributes": {"symbol_name": found[1], "offset": int(found[2] or "0", 0)}}
    elif rule.target.startswith("sdt:") and rule.target.count(":") > 2:
        path, provider, name = rule.target.removeprefix("sdt:").rsplit(":", 2)
        place = {"lookup_method": "SDT", "binary_path": path, "probe_name": name, "provider_name": provider}
        return {"userspace_probe_tracepoint_attributes": place}
    elif ":" in (target := rule.target.removeprefix("elf:")):
        path, name = target.rsplit(":", 1)
        place = {"lookup_method": "ELF", "binary_path": path, "function_name": name}
        return {"userspace_probe_function_attributes": place}
    return {"location": rule.target}


def context(of: Context) -> Tree:
    if of.kind == "task":
        return {"type": of.text.upper().replace("-", "_")}
    if of.kind == "app":
        return {"app": dict(zip(("provider_name", "ctx_name"), of.source.split(":"), strict=True))}
    if re.fullmatch(r"perf:(cpu|thread):raw:r[0-9a-f]+:\w+", of.text):
        return {"perf": {"type": RAW_TYPE, "config": int(of.source[1:], 16), "name": of.field}}
    if re.fullmatch(r"perf:(cpu|thread):[A-Za-z0-9-]+", of.text) and (code := generic_code(of.source)):
        return {"perf": {"type": code[0], "config": code[1], "name": of.field}}
    return {"spec": of.text}


def generic_code(name: str) -> tuple[int, int] | None:
    """The type and config of one of the kernel's generic counters."""
    try:
        event = resolve(name)[0]
    except Error:
        return None
    return (event.type, event.config & 0xFFFFFFFF) if event.type in (0, 1, 3) else None
