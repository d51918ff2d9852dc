"""The options that `record` has so that scripts written for perf work."""

from __future__ import annotations

import argparse

from pmutrace.cli import values, warn
from pmutrace.control.settings import KERNEL, Channel, Rule, Scope
from pmutrace.counting import host, targets
from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.session.switching import When

_SWITCH = "sched:sched_switch"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"B": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("kernel events, as in perf")
    add, flag = group.add_argument, "store_true"
    add(
        "--tid",
        metavar="TIDS",
        type=values.pids,
        action="extend",
        help="threads that already run; -t takes them too",
    )
    add("-i", "--no-inherit", action=flag, help="leave out new threads and children")
    add(
        "-D",
        "--delay",
        metavar="MS",
        type=_delay,
        default=0,
        help="start recording after this many milliseconds",
    )
    add("--switch-events", action=flag, help=f"also record {_SWITCH}")
    add("--overwrite", action=flag, help="keep only the newest events that fit in the buffer (-m)")
    add(
        "--switch-output",
        metavar="WHEN",
        type=_switches,
        help="begin a new folder at SIGUSR2, or after a size (=10M) or a time (=30s)",
    )
    add(
        "--switch-max-files",
        metavar="N",
        type=values.positive,
        default=0,
        help="keep only the last N folders",
    )
    add("--timestamp-filename", action=flag, help="add the recording's end time to the folder's name")
    modes = group.add_mutually_exclusive_group()
    modes.add_argument(
        "--all-user", dest="mode", action="store_const", const="u", help="sample user mode only"
    )
    modes.add_argument(
        "--all-kernel", dest="mode", action="store_const", const="k", help="sample kernel mode only"
    )


def _delay(text: str) -> int:
    if text.strip() == "-1":
        raise argparse.ArgumentTypeError(
            "-1 waits for --control, which is not supported; use a session's 'start'"
        )
    return min(values.natural(text), 2**31)


def _switches(text: str) -> When:
    from pmutrace.session.switching import When

    when = When()
    for word in (word.strip() for word in text.split(",")):
        number, unit = word[:-1], word[-1:]
        is_number = number.isascii() and number.isdecimal() and len(number) < 10 and int(number) > 0
        if word.lower() == "signal":
            when = when._replace(on_signal=True)
        elif is_number and unit in _SECONDS:
            when = when._replace(seconds=int(number) * _SECONDS[unit])
        elif is_number and unit in _BYTES:
            when = when._replace(size=int(number) * _BYTES[unit])
        else:
            raise argparse.ArgumentTypeError(
                f"give signal, a size in B, K, M or G, or a time in s, m, h or d; not {word!r}"
            )
    return when


def switching(args: argparse.Namespace) -> When | None:
    when: When | None = args.switch_output
    if args.switch_max_files and not when:
        raise Error("--switch-max-files needs --switch-output")
    if when and when.size and args.overwrite:
        raise Error("with --overwrite the trace does not grow: switch the output by time or by signal")
    if args.timestamp_filename and not when:
        from pmutrace.session import switching

        return switching.When()
    return when._replace(max_folders=args.switch_max_files) if when else None


def pids_of_threads(tids: list[int]) -> list[int]:
    targets.threads([], tids)  # This raises Error if a thread has ended.
    return list(dict.fromkeys(int(host.status("Tgid", tid) or tid) for tid in tids))


def resolve_threads(args: argparse.Namespace) -> list[int] | None:
    """Add the processes of -t to `args.pid`, and return the threads to record.

    None means all threads, and an empty list means the command's first thread.
    """
    if not (args.tid or args.no_inherit):
        return None
    if not (args.tid or args.pid) and (args.all_cpus or args.cpu or args.cgroup):
        return None  # --no-inherit has no meaning when whole CPUs are recorded.
    tids = [target.tid for target in targets.threads(args.pid or [], args.tid or [])]
    args.pid = pids_of_threads(tids)
    return tids


def wants_samples(args: argparse.Namespace) -> bool:
    """Whether an option was given that applies only to kernel events.

    With no -e, we then sample as perf does.
    """
    chooses = args.tid or args.no_inherit or args.delay or args.switch_events or args.mode or args.data
    return bool(chooses or args.overwrite or args.switch_output or args.timestamp_filename)


def rules_of(args: argparse.Namespace, rules: tuple[Rule, ...], scope: Scope | None) -> tuple[Rule, ...]:
    follows_tasks = scope is None or bool(scope.pids)
    if args.mode or args.delay:
        from pmutrace.session.partition import partition

        traced = partition(Channel("", KERNEL, rules)).traced
        if args.mode and traced.rules:
            raise Error("--all-user and --all-kernel are for samples: record tracepoints without them")
        if args.delay and follows_tasks and (traced.rules or args.switch_events):
            warn("with -D, tracepoints leave out the processes that began during the delay; samples do not")
        if args.mode:
            from pmutrace.kernel.spelling import split

            rules = tuple(
                r._replace(name=",".join(_in_mode(s, args.mode) for s in split(r.name))) for r in rules
            )
    has_filtered_switch = any(rule.filter and rule.name.strip() == _SWITCH for rule in rules)
    if has_filtered_switch and follows_tasks and not (args.tid or args.no_inherit):
        warn(f"unlike in perf, {_SWITCH} has the switches to these processes too, not only those from them")
    return (*rules, Rule(_SWITCH, "spec")) if args.switch_events else rules


def _in_mode(spec: str, mode: str) -> str:
    """The spec of an event or a group, changed to count only in this mode ("u" or "k")."""
    from pmutrace.syntax import specs

    def other(letters: str) -> str:
        return "".join(letter for letter in letters if letter not in "ukh")

    [group] = specs.parse(spec)
    members = [
        f"{member.unmodified()}{':' if member.terms is None else ''}{other(member.modifiers.text)}{mode}"
        for member in group.members
    ]
    shared = other(group.modifiers.text) if group.modifiers else ""
    return f"{{{','.join(members)}}}:{shared}" if shared else ",".join(members)
