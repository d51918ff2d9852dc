"""``pmutrace add-context``: add counters and other fields to a session's events."""

from __future__ import annotations

import argparse
import sys

from pmutrace.cli import event_tables, lttng, mi, values, warn
from pmutrace.control import contexts
from pmutrace.errors import EXIT_PARTIAL, Error
from pmutrace.session import edits, state

_FORMS = (
    "perf:NAME",
    "perf:cpu:NAME",
    "perf:thread:NAME",
    "perf:cpu:raw:rNNN:NAME",
    "perf:thread:raw:rNNN:NAME",
    "$app.PROVIDER:NAME",
)


class _Parser(lttng.SessionParser):
    def format_help(self) -> str:
        import textwrap

        def wrapped(words: list[str]) -> str:
            return textwrap.indent(textwrap.fill(", ".join(words), 78, break_on_hyphens=False), "  ")

        types = f"types:\n{wrapped([*contexts.TASK_CONTEXTS, *_FORMS])}"
        counters = f"A counter's NAME is any event spec, such as:\n{wrapped(_counter_names())}"
        return super().format_help().replace("example:", f"{types}\n\n{counters}\n\nexample:")


def parser() -> lttng.SessionParser:
    parser = _Parser(
        "add-context",
        "pmutrace add-context -k -t prio -t perf:branch-misses \\\n  -t perf:cpu:raw:r0013c:x86unhalted",
    )
    add = parser.add_argument
    parser.add_session_option()
    add("-c", "--channel", metavar="NAME", type=values.name, help="only this channel (default: all)")
    add("-e", "--event", metavar="NAME", type=values.name, help="only this event (default: all)")
    parser.add_domains()
    add(
        "-t", "--type", action="append", default=[], help="a context to add; fields are written in this order"
    )
    add("--list", action="store_true", help="list the types")
    event_tables.add_option(parser)
    return parser


def run(args: argparse.Namespace) -> int:
    if args.list:
        counters = [f"perf:{scope}:{name}" for scope in ("cpu", "thread") for name in _counter_names()]
        print(*contexts.TASK_CONTEXTS, *counters, *_FORMS[3:], sep="\n")
        return 0
    if not args.type:
        raise Error("name a context with -t; 'pmutrace add-context --help' lists them")
    domain = lttng.domain_of(args, kernel_wins=True)
    for text in args.type:
        _check_spelling(text)
    places = [f"{what} {name}" for what, name in (("event", args.event), ("channel", args.channel)) if name]
    added, refused = [], []
    with state.Lock():
        try:
            session = state.load(args.session)
        except state.UnknownSession as error:
            refused = [f"{text.strip()}: {error}" for text in args.type]
        else:
            for text in args.type:
                try:
                    context = contexts.parse(text, domain)
                    session = edits.add_context(session, domain, context, args.channel, args.event)
                    added.append(context.text)
                except Error as error:
                    refused.append(f"{text.strip()}: {error}")
            if added:
                state.save(session)
    if mi.is_on():
        from pmutrace.session import saving

        trees = (saving.context(contexts.parse(text, domain)) | {"symbol": text} for text in added)
        mi.put(contexts={"context": [tree | {"success": True} for tree in trees]})
    for text in added:
        print(f"{lttng.TITLES[domain]} context {text} added to {' '.join(places) or 'all channels'}")
    for refusal in refused:
        print(refusal, file=sys.stderr)
    return EXIT_PARTIAL if refused else 0


def _check_spelling(text: str) -> None:
    context, _ = contexts.read(text)
    if context.kind == "counter":
        from pmutrace.events.resolver import resolve

        for warning in dict.fromkeys(w for event in resolve(context.source) for w in event.warnings):
            warn(warning)


def _counter_names() -> list[str]:
    from pmutrace.events.catalog import generic_names

    return list(generic_names())
