"""``pmutrace list``: show what this machine can count and trace."""

from __future__ import annotations

import fnmatch
import json
import sys
from argparse import Namespace
from collections import Counter

from pmutrace.cli import event_tables, list_sessions, warn
from pmutrace.cli.arguments import Parser
from pmutrace.cli.availability import OPENS, Prober, Verdict
from pmutrace.control import levels, listings
from pmutrace.errors import Error, did_you_mean
from pmutrace.events import catalog
from pmutrace.events.catalog import Entry
from pmutrace.events.machine import Machine
from pmutrace.session import state
from pmutrace.syntax.specs import MAX_WORD, is_glob
from pmutrace.trace import vocabulary

_USER, _RUNNING = "user", "running"
_TITLES = {
    catalog.HARDWARE: "Hardware events",
    catalog.SOFTWARE: "Software events",
    catalog.TOOL: "Times that stat measures itself",
    catalog.GAUGE: "Gauges, for pmutrace.count and budgets in pytest",
    catalog.CACHE: "Cache events",
    catalog.PMU: "PMU events",
    catalog.VENDOR: "Vendor events",
    catalog.TRACEPOINT: "Kernel tracepoints",
    catalog.SYSCALL: "System calls",
    _RUNNING: "Tracepoints of running programs",
    _USER: "Events that pmutrace gives programs",
    catalog.FORM: "Other forms",
}
_SHORT_KINDS = {
    "hw": catalog.HARDWARE,
    "sw": catalog.SOFTWARE,
    "hwcache": catalog.CACHE,
    "gauges": catalog.GAUGE,
}
_USER_EVENTS = (
    ("PROVIDER:NAME", "each pmutrace.tracepoint that a program declares"),
    (vocabulary.SPAN_BEGIN, "a span starts, in Python or from pmutrace.h"),
    (vocabulary.SPAN_END, "a span ends"),
    (vocabulary.TASK_SWITCH, "a thread switches to another task or greenlet"),
    (vocabulary.SPAWN, "work is handed to another task or thread"),
    (vocabulary.JOB_BEGIN, "a thread starts work that was handed to it"),
    (vocabulary.JOB_END, "a thread finishes work that was handed to it"),
    (vocabulary.WAIT_BEGIN, "a task is suspended, with record --off-cpu"),
    (vocabulary.WAIT_END, "a future has its result, with record --off-cpu"),
    (vocabulary.CALL, "a function is called, with record --calls"),
    (vocabulary.RETURN, "a function returns or raises, with record --calls"),
    (vocabulary.YIELD, "a generator yields or a coroutine awaits, with record --calls"),
    (vocabulary.RESUME, "a generator or coroutine resumes, with record --calls"),
    (vocabulary.NATIVE_CALL, "an instrumented C or C++ function is called, with record --calls"),
    (vocabulary.NATIVE_RETURN, "such a function returns or is unwound, with record --calls"),
    (vocabulary.GC_BEGIN, "a garbage collection starts"),
    (vocabulary.GC_END, "a garbage collection ends"),
    (vocabulary.LOG_RECORD, "a record of the logging module, with enable-event -p"),
)
_NOTES = """\
PATTERN is part of a name, a glob, or a kind: hw, sw, tool, gauge, cache, pmu,
vendor, tracepoint, form, metric or metricgroup. A session's exact name shows
that session."""
_METRIC_KINDS = ("metric", "metrics", "metricgroup", "metricgroups")
_WIDEST_NAME = 56


def parser() -> Parser:
    parser = Parser("list", "pmutrace list cache\npmutrace list -k 'sched:*'", notes=_NOTES)
    parser.add_argument("pattern", metavar="PATTERN", nargs="?", default="", help="list only what matches")
    parser.add_argument("-k", "--kernel", action="store_true", help="list the kernel's tracepoints")
    parser.add_argument("-u", "--userspace", action="store_true", help="list the events of programs")
    parser.add_argument("-S", "--syscall", action="store_true", help="list the system calls")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    list_sessions.add_options(parser)
    event_tables.add_option(parser)
    parser.add_argument("patterns", metavar="PATTERN", nargs="*", help="more patterns")
    parser.add_argument("--raw-dump", action="store_true", help="print only the names that open, on one line")
    parser.add_argument("--no-desc", action="store_true", help="leave out the descriptions")
    return parser


def run(args: Namespace) -> int:
    if args.json and (args.patterns or args.raw_dump):
        raise Error("--json takes one pattern, and cannot go with --raw-dump")
    for pattern in (args.pattern, *args.patterns):
        _list(args, pattern.strip())
    return 0


def _list(args: Namespace, pattern: str) -> None:
    if len(pattern) > MAX_WORD:
        raise Error(f"the pattern is longer than the limit of {MAX_WORD} characters")
    sessions = _sessions()
    if list_sessions.run(args, pattern, sessions):
        return
    if pattern.lower() in _METRIC_KINDS and not _kinds(args):
        from pmutrace.cli import list_metrics

        if args.raw_dump:
            print(*list_metrics.names(pattern.lower()))
        else:
            list_metrics.show(pattern.lower(), args.json)
        return
    machine, problems = Machine(), list[str]()
    kinds = _kinds(args)
    only = _SHORT_KINDS.get(pattern.lower())
    known = catalog.entries(machine, problems, kinds or ((only,) if only else catalog.KINDS))
    if _USER in kinds:
        known += [Entry(_USER, name, description=text) for name, text in _USER_EVENTS]
        known += _running_tracepoints()
    if problems and not known:
        raise Error(problems[0])
    chosen = [entry for entry in known if _matches(entry, pattern.lower())]
    prober = Prober(machine)
    verdicts = [
        None if entry.kind in (catalog.FORM, _USER, _RUNNING) else prober.verdict(entry) for entry in chosen
    ]
    is_overview = not (pattern or kinds)
    if args.no_desc:
        chosen = [Entry(entry.kind, entry.name, aliases=entry.aliases) for entry in chosen]
    if args.raw_dump:
        found = zip(chosen, verdicts, strict=True)
        print(*sorted(entry.name for entry, verdict in found if verdict and verdict.status == OPENS))
    elif args.json:
        _print_json(chosen, verdicts)
    elif chosen:
        _print_text(chosen, verdicts, fold=is_overview and sys.stdout.isatty())
        if is_overview and sessions:
            print("\nSessions\n" + "\n".join(f"  {name}" for name in sessions))
    sys.stdout.flush()
    for problem in dict.fromkeys(problems):
        warn(problem)
    if not (chosen or args.json or args.raw_dump):
        names = [*sessions, *(name for entry in known for name in (entry.name, *entry.aliases))]
        hint = did_you_mean(pattern, names) or "without a pattern, all are shown"
        raise Error(f"no event or session matches {pattern!r}: {hint}")


def _sessions() -> list[str]:
    try:
        return state.names()
    except (Error, OSError):
        return []  # Listing events must work even if the state folder is unusable.


def _running_tracepoints() -> list[Entry]:
    owners: dict[tuple[str, int], list[str]] = {}
    for each in listings.running():
        if each.name.startswith("lttng_ust_statedump:"):
            continue  # Only LTTng's daemon can ask for these.
        owners.setdefault((each.name, each.level), []).append(f"{each.program} ({each.pid})")
    return [
        Entry(_RUNNING, name, description=f"{levels.name(level)}, in {', '.join(programs)}")
        for (name, level), programs in sorted(owners.items())
    ]


def _kinds(args: Namespace) -> tuple[str, ...]:
    kinds = []
    if args.syscall:
        kinds.append(catalog.SYSCALL)
    elif args.kernel:
        kinds.append(catalog.TRACEPOINT)
    if args.userspace:
        kinds.append(_USER)
    return tuple(kinds)


def _matches(entry: Entry, pattern: str) -> bool:
    names = [name.lower() for name in (entry.name, *entry.aliases)]
    if is_glob(pattern):
        if entry.kind == catalog.TRACEPOINT:
            names.append(entry.name.lower().partition(":")[2])
        return bool(fnmatch.filter(names, pattern))
    if pattern in _SHORT_KINDS:
        return entry.kind == _SHORT_KINDS[pattern]
    return pattern == entry.kind or any(pattern in name for name in names)


def _print_json(entries: list[Entry], verdicts: list[Verdict | None]) -> None:
    events, forms = [], []
    for entry, verdict in zip(entries, verdicts, strict=True):
        if entry.kind == catalog.FORM:
            forms.append({"form": entry.name, "description": entry.description})
            continue
        status, note = verdict or (OPENS, "")
        about = {"name": entry.name, "kind": entry.kind, "aliases": entry.aliases}
        events.append(
            about
            | {"description": entry.description, "opens": status == OPENS, "status": status, "note": note}
        )
    print(json.dumps({"events": events, "forms": forms}, indent=2))


def _print_text(entries: list[Entry], verdicts: list[Verdict | None], fold: bool) -> None:
    sections = []
    for kind, title in _TITLES.items():
        rows = [pair for pair in zip(entries, verdicts, strict=True) if pair[0].kind == kind]
        if fold and kind == catalog.TRACEPOINT:
            title += " ('pmutrace list -k' shows each)"
            counts = Counter((entry.name.partition(":")[0], verdict) for entry, verdict in rows)
            rows = [
                (Entry(kind, f"{name}:* ({count})"), verdict) for (name, verdict), count in counts.items()
            ]
        if rows:
            sections.append("\n".join([title, *_lines(rows)]))
    print("\n\n".join(sections))


def _lines(rows: list[tuple[Entry, Verdict | None]]) -> list[str]:
    """A line for each event, and then the reasons as numbered footnotes."""
    width = min(_WIDEST_NAME, max(len(entry.name) for entry, _ in rows))
    reasons = dict.fromkeys(verdict for _, verdict in rows if verdict and verdict.note)
    numbers = {verdict: number for number, verdict in enumerate(reasons, 1)}
    lines = []
    for entry, verdict in rows:
        cells = [f"{entry.name:<{width}}"]
        if verdict:
            cells.append(
                f"{verdict.status + f' [{numbers[verdict]}]' if verdict.note else verdict.status:<15}"
            )
        if entry.aliases:
            cells.append(f"also {', '.join(entry.aliases)}")
        lines.append(f"  {'  '.join([*cells, entry.description])}".rstrip())
    return lines + [f"  [{number}] {verdict.note}" for verdict, number in numbers.items()]
