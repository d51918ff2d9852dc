"""``pmutrace add-trigger``: act on sessions when an event comes, or a span is slow or costly."""

from __future__ import annotations

import argparse
import itertools
import os
from typing import Any

from pmutrace.cli import enable_event, list_triggers, lttng, mi, values, warn
from pmutrace.cli.arguments import Parser
from pmutrace.control import contexts
from pmutrace.control.levels import at_least
from pmutrace.control.settings import KERNEL, USER, Action, Rule
from pmutrace.errors import Error
from pmutrace.session import conditions, edits, firing, state, triggers
from pmutrace.session.triggers import Trigger
from pmutrace.syntax import filter

_NOTES = f"""\
conditions, each with the options that follow it:
  span-exceeds        [--name GLOB] (--time TIME | --counter SPEC --count N)
  event-rule-matches  --type TYPE [--name GLOB] [--exclude-name GLOB]...
                      [--filter EXPR] [--log-level LEVEL[..]] [--capture FIELD]...
                      [--location PLACE] [--event-name NAME]
  TYPE is user, python, kernel, syscall[:entry|:exit], kprobe or uprobe.

actions, each with [--rate-policy every:N|once-after:N]:
  snapshot-session SESSION [--name NAME] [--path DIR] [--max-size SIZE]
  start-session SESSION, stop-session SESSION, rotate-session SESSION
  notify              'list-triggers' shows the count, and the last event

With no rate policy, a trigger takes up to {firing.BURST} snapshots or rotations in a row,
and after that at most one every {firing.REFILL_SECONDS} seconds."""
# For each type: its domain, its kind of rule, and the prefix of its events' names.
_TYPES = {
    **dict.fromkeys(("user", "user:tracepoint"), (USER, "tracepoint", "")),
    **dict.fromkeys(("python", "python:logging"), (USER, "logging", "")),
    **dict.fromkeys(("kernel", "kernel:tracepoint"), (KERNEL, "tracepoint", "")),
    **dict.fromkeys(("kprobe", "kernel:kprobe"), (KERNEL, "probe", "")),
    **dict.fromkeys(("uprobe", "kernel:uprobe"), (KERNEL, "userspace-probe", "")),
    **{
        f"{domain}syscall{site}": (KERNEL, "syscall", start)
        for domain in ("", "kernel:")
        for site, start in {
            "": "",
            ":entry+exit": "",
            ":entry": "syscall_entry_",
            ":exit": "syscall_exit_",
        }.items()
    },
}
_ACTIONS = ("notify", "start-session", "stop-session", "rotate-session", "snapshot-session")


class _Parser(lttng.SessionParser):
    def parse_args(self, args: Any) -> Any:  # type: ignore[override]
        """The options after --condition or --action belong to it, if it has such options.

        The rest are general.
        """
        if {"-h", "--help"} & set(args):
            return super().parse_args(["--help"])
        sections: list[list[str]] = [[]]
        for word in args:
            if (parts := word.split("=", 1))[0] in ("--condition", "--action"):
                sections.append(parts)
            else:
                sections[-1].append(word)
        general, parsed = sections[0], list[argparse.Namespace]()
        for flag, *words in sections[1:]:
            if not words:
                raise Error(f"{flag} needs a value")
            make = _condition_parser if flag == "--condition" else _action_parser
            own, rest = make(kind := words[0].strip().lower()).parse_known_args(words[1:])
            own.kind = kind
            general += rest
            parsed.append(own)
        found = super().parse_args(general)
        found.action = [each for each in parsed if each.kind in _ACTIONS]
        found.condition = [each for each in parsed if each.kind not in _ACTIONS]
        return found


def parser() -> lttng.SessionParser:
    parser = _Parser(
        "add-trigger",
        "pmutrace add-trigger --condition=span-exceeds --name='GET *' --time=100ms \\\n"
        "  --action=snapshot-session web",
        notes=_NOTES,
    )
    parser.add_argument("--name", help="the trigger's name; give it first (default: triggerN)")
    parser.add_owner()
    parser.add_argument("--condition", help="when the trigger fires")
    parser.add_argument("--action", help="what the trigger does; can be given several times")
    return parser


def _condition_parser(kind: str) -> Parser:
    add = (parser := Parser("add-trigger", "")).add_argument
    add("-n", "--name", default="*")
    if kind == "span-exceeds":
        add("--time", type=values.duration)
        add("--counter")
        add("--count", type=values.natural)
    elif kind == "event-rule-matches":
        add("-t", "--type", required=True, type=_type)
        add("-f", "--filter", default="")
        add("-x", "--exclude-name", action="append", default=[])
        add("-l", "--log-level", default="..")
        add("-L", "--location", default="")
        add("-E", "--event-name")
        add("--capture", action="append", default=[], type=str.strip)
    else:
        raise Error(f"unknown condition {kind!r}: choose span-exceeds or event-rule-matches")
    return parser


def _action_parser(kind: str) -> Parser:
    if kind not in _ACTIONS:
        raise Error(f"unknown action {kind!r}: choose one of {', '.join(_ACTIONS)}")
    add = (parser := Parser("add-trigger", "")).add_argument
    parser.set_defaults(session="", name="", path="", max_size=0)
    add("--rate-policy", type=_policy, default=("", 1))
    if kind != "notify":
        add("session", metavar="SESSION", type=values.name)
    if kind == "snapshot-session":
        add("-n", "--name", default="")
        add("-m", "--max-size", type=values.size, default=0)
        add("--path", "--url", type=lttng.local_folder, default=None)
        add("--ctrl-url", "--data-url", action=lttng.Refuse, const=lttng.NO_NETWORK)
    return parser


def _type(text: str) -> tuple[str, str, str]:
    if (name := text.strip().lower()).startswith(("jul", "log4j")):
        raise Error(f"LTTng's --type={name} is not supported: {lttng.NO_JAVA}")
    if name not in _TYPES:
        raise argparse.ArgumentTypeError(f"{text!r} is not user, python, kernel, syscall, kprobe or uprobe")
    return _TYPES[name]


def _policy(text: str) -> tuple[str, int]:
    policy, _, count = text.strip().lower().partition(":")
    if policy not in ("every", "once-after"):
        raise argparse.ArgumentTypeError(f"{text!r} is not every:N or once-after:N")
    return policy, values.positive(count)


def run(args: argparse.Namespace) -> int:
    if len(args.condition) != 1 or not args.action:
        raise Error("give one --condition, and at least one --action")
    actions = tuple(
        Action(
            each.kind,
            each.session,
            each.rate_policy[0],
            each.rate_policy[1],
            each.name,
            each.path or "",
            each.max_size,
        )
        for each in args.action
    )
    for name in (each.name for each in actions if each.name):
        state.check_name(name, "snapshot")
    [given] = args.condition
    trigger = Trigger("", os.urandom(8).hex(), USER, (), actions)
    trigger = _of_span(trigger, given) if given.kind == "span-exceeds" else _of_event(trigger, given)
    edits.check(firing.channel_of(trigger))
    with state.Lock():
        taken = {each.name for each in triggers.every()}
        free = (name for number in itertools.count() if (name := f"trigger{number}") not in taken)
        trigger = trigger._replace(name=next(free) if args.name is None else args.name.strip())
        state.check_name(trigger.name, "trigger")
        if trigger.name in taken:
            raise Error(f"trigger {trigger.name} already exists: remove it, or choose another name")
        triggers.save(trigger)
        try:
            firing.arm(trigger)
        except BaseException:
            triggers.remove(trigger)
            raise
        for name in sorted({each.session for each in actions if each.session} - set(state.names())):
            warn(f"there is no session {name} yet, so until there is one its action does nothing")
    mi.put(trigger=list_triggers.tree(trigger))
    print(f"Added trigger `{trigger.name}`.")
    return 0


def _of_span(trigger: Trigger, args: argparse.Namespace) -> Trigger:
    given = [each is not None for each in (args.time, args.counter, args.count)]
    if given not in ([True, False, False], [False, True, True]):
        raise Error("span-exceeds takes either --time, or --counter and --count")
    trigger = trigger._replace(rules=(Rule(args.name, "span"),), time=args.time, cost=args.count)
    if args.counter is None:
        return trigger
    spec = args.counter.strip()
    counter = contexts.parse(spec if spec.lower().startswith("perf:") else f"perf:thread:{spec}", USER)
    return trigger._replace(contexts=(counter,))


def _of_event(trigger: Trigger, args: argparse.Namespace) -> Trigger:
    domain, kind, start = args.type
    is_probe = "probe" in kind
    if is_probe != bool(args.location) or (args.event_name and not is_probe):
        raise Error(
            "--location is needed with a kprobe or a uprobe; it and --event-name go with nothing else"
        )
    if args.exclude_name and "*" not in args.name:
        raise Error("--exclude-name takes events out of a glob")
    if args.filter:
        filter.parse(args.filter)
    levels = None
    if (text := args.log_level.strip()) != "..":
        if domain == KERNEL:
            raise Error("--log-level goes with the types user and python")
        level = enable_event.level_of(text.removesuffix(".."), kind == "logging")
        levels = at_least(level, kind == "logging") if text.endswith("..") else (level, level)
    captured = []
    for capture in args.capture:
        if not (found := conditions.CAPTURE.fullmatch(capture)):
            raise Error(
                f"cannot capture {capture!r}: give FIELD, $ctx.NAME or $app.PROVIDER:NAME, and any [N]"
            )
        if capture.startswith("$"):
            captured.append(contexts.parse(found[1].removeprefix("$ctx."), domain))
    target = enable_event.place(args.location) if kind == "userspace-probe" else args.location
    name = (args.event_name or "probe") if is_probe else start + args.name
    rule = Rule(name, kind, target, args.filter, tuple(args.exclude_name), levels)
    return trigger._replace(
        domain=domain, rules=(rule,), contexts=tuple(dict.fromkeys(captured)), captures=tuple(args.capture)
    )
