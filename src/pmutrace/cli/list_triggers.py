"""``pmutrace list-triggers``: show the triggers, and what they have done."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

from pmutrace.cli import lttng, mi, status
from pmutrace.control.levels import least_severe
from pmutrace.control.settings import Action
from pmutrace.session import state, triggers, watchers
from pmutrace.session.triggers import Progress, Trigger

if TYPE_CHECKING:
    from pmutrace.session.lttng_names import Tree

_TYPES = {"logging": "python logging", "probe": "kernel kprobe", "userspace-probe": "kernel uprobe"}
_SITES = {"syscall_entry_": "entry", "syscall_exit_": "exit", "": "entry+exit"}


def parser() -> lttng.SessionParser:
    return lttng.SessionParser("list-triggers", "pmutrace list-triggers")


def run(args: argparse.Namespace) -> int:
    with state.Lock():
        found = [(each, triggers.progress(each)) for each in triggers.every()]
    mi.put(triggers={"trigger": [tree(*each) for each in found]})
    for trigger, progress in found:
        print(
            *("".join(c if c.isprintable() else "?" for c in line) for line in _lines(trigger, progress)),
            sep="\n",
        )
    return 0


def _type(trigger: Trigger) -> str:
    return _TYPES.get(kind := trigger.rules[0].kind, f"{trigger.domain} {kind}")


def _lines(trigger: Trigger, progress: Progress) -> list[str]:
    [rule] = trigger.rules
    lines = [f"- name: {trigger.name}", f"  owner uid: {os.geteuid()}"]
    if rule.kind == "span":
        limit = (
            f"{trigger.cost} {trigger.contexts[0].source}" if trigger.time is None else f"{trigger.time} ns"
        )
        lines += ["  condition: span exceeds", f"    span: {rule.name} (limit: {limit})"]
    else:
        details = "".join(
            f", {label}: {value}" for label, value in status.rule_details(rule).items() if value
        )
        lines += [
            "  condition: event rule matches",
            f"    rule: {rule.name} (type: {_type(trigger)}{details})",
        ]
        lines += [f"    capture: {each}" for each in trigger.captures]
    lines.append(f"    fired: {progress.fired}" + (f", last by {progress.last}" if progress.last else ""))
    problems = [f"{progress.lost} events or spans could not be looked at"] if progress.lost else []
    if progress.has_missed_files:
        problems.append("events came faster than they could be looked at")
    lines += [f"    errors: {'; '.join(problems) or 'none'}", "  actions:"]
    for at, action in enumerate(trigger.actions):
        policy = f", rate policy: {action.policy.replace('-', ' ')} {action.occurrences} occurrences"
        what = action.kind.replace("-", " ") + (f" `{action.session}`" if action.session else "")
        failures = (
            f"{progress.failed[at]}, the last: {progress.errors[at]}" if progress.failed[at] else "none"
        )
        lines += [
            f"    {what}{policy if action.policy else ''}",
            f"      done: {progress.done[at]}, held back: {progress.held_back[at]}",
            f"      errors: {failures}",
        ]
    dead = "its process has died, so it does not fire; remove it, and add it again"
    return [*lines, f"  errors: {'none' if watchers.is_alive(trigger.token) else dead}"]


def tree(trigger: Trigger, progress: Progress | None = None) -> Tree:
    """A trigger as the elements of LTTng's machine interface."""
    actions = [
        _action(each)
        | _errors("total execution failures", "Times it failed", progress and progress.failed[at])
        for at, each in enumerate(trigger.actions)
    ]
    lost = _errors("discarded tracer messages", "Events that were not looked at", progress and progress.lost)
    whole: Tree | None = {} if progress else None
    if progress and not watchers.is_alive(trigger.token):
        whole = _errors("dead process", "The trigger does not fire", 1)["error_query_results"]
    return {
        "name": trigger.name,
        "owner_uid": os.geteuid(),
        "condition": _condition(trigger) | lost,
        "action": {"action_list": {"action": actions}},
        "error_query_results": whole,
    }


def _errors(name: str, description: str, count: int | None) -> Tree:
    result = {"name": name, "description": description, "error_query_result_counter": {"value": count}}
    return {} if count is None else {"error_query_results": {"error_query_result": result}}


def _condition(trigger: Trigger) -> Tree:
    [rule] = trigger.rules
    if rule.kind == "span":
        counter = trigger.contexts[0].source if trigger.contexts else None
        limits = {"time_ns": trigger.time, "counter": counter, "count": trigger.cost}
        return {"condition_span_exceeds": {"name_pattern": rule.name, **limits}}
    found: Tree = {"name_pattern": rule.name, "filter_expression": rule.filter or None}
    if rule.target:
        found = {"event_name": rule.name, "location": rule.target}
    if rule.kind == "syscall":
        start = next(filter(rule.name.startswith, _SITES))
        found = {"emission_site": _SITES[start], **found, "name_pattern": rule.name.removeprefix(start)}
    if rule.levels:
        form = "exactly" if rule.levels[0] == rule.levels[1] else "at_least_as_severe_as"
        level = least_severe(rule.levels, rule.kind == "logging")
        found["log_level_rule"] = {f"log_level_rule_{form}": {"level": level}}
    if rule.exclude:
        found["name_pattern_exclusions"] = {"name_pattern_exclusion": list(rule.exclude)}
    captures = [
        {
            f"event_expr_{'channel_context' if each[0] == '$' else 'payload'}_field": {
                "name": each.removeprefix("$ctx.")
            }
        }
        for each in trigger.captures
    ]
    event_rule = {f"event_rule_{_type(trigger).replace(' ', '_')}": found}
    return {
        "condition_event_rule_matches": {
            "event_rule": event_rule,
            "capture_descriptors": {"event_expr": captures},
        }
    }


def _action(action: Action) -> Tree:
    policy = {"rate_policy_every_n": {"interval": action.occurrences}}
    if action.policy == "once-after":
        policy = {"rate_policy_once_after_n": {"threshold": action.occurrences}}
    output = {
        "name": action.name or None,
        "ctrl_url": action.path or None,
        "max_size": action.max_size or None,
    }
    parts = {"session_name": action.session or None, "output": output if any(output.values()) else None}
    return {f"action_{action.kind.replace('-', '_')}": parts | {"rate_policy": policy}}
