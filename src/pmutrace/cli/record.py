"""``pmutrace record``: turn the command line into a session that lasts as long as one command."""

from __future__ import annotations

import argparse
import os
import sys

from pmutrace.cli import event_tables, perf_record, record_contexts, summary, values, warn
from pmutrace.cli.arguments import Parser
from pmutrace.control import contexts
from pmutrace.control.settings import (
    DEFAULT_CHANNEL,
    KERNEL,
    USER,
    Calls,
    Channel,
    Context,
    Rule,
    Scope,
    Tally,
)
from pmutrace.errors import Error
from pmutrace.session import oneshot, output, preload, supervise
from pmutrace.system.launch import find_program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pwd import struct_passwd


_PAGE = 4096
_FILTER_HELP = "filter the -e events before it; with no -e, filter the program's own events"


def parser() -> Parser:
    parser = Parser(
        "record",
        "pmutrace record -o trace -t vtid -t perf:thread:page-faults -- python app.py\n"
        "sudo pmutrace record -e sched:sched_switch -t prio -t perf:cpu:cycles -- make",
        usage="%(prog)s [OPTION]... [[--] COMMAND]",
        notes="The command's own tracepoints and spans are always recorded.",
    )
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", help="the trace's folder (default: a new one in pmutrace-traces)")
    add("-t", "--type", metavar="CONTEXT", action="append", default=[], help="add this field to every event")
    add("-M", "--metrics", metavar="METRIC", action="append", default=[], help="add this metric's counters")
    add("--user", metavar="NAME", help="run the command as this user")
    add(
        "-m", "--buffer-size", metavar="SIZE", type=_buffer_size, default=0, help="kernel buffer size per CPU"
    )
    add(
        "--max-size",
        metavar="SIZE",
        type=values.size,
        default=0,
        help="drop events once a stream is this large",
    )
    add("--native", action="store_true", help="preload the library that records C and C++ programs")
    add("-q", "--quiet", action="store_true", help="print the summary only if events were lost")
    add = parser.add_argument_group("kernel events").add_argument
    tagged = {"dest": "selection", "action": "append", "default": []}
    add("-e", "--event", metavar="SPEC", type=Rule, help="tracepoints, probes or samples", **tagged)  # type: ignore[arg-type]
    add("--filter", metavar="EXPR", help=_FILTER_HELP, **tagged)  # type: ignore[arg-type]
    add("-a", "--all-cpus", action="store_true", help="the whole machine, with its Python programs")
    add("-p", "--pid", metavar="PIDS", type=values.pids, action="extend", help="processes that already run")
    add(
        "-C",
        "--cpu",
        metavar="CPUS",
        type=values.cpus,
        action="extend",
        help="all that runs on these CPUs, such as 0,2-3",
    )
    add("-G", "--cgroup", metavar="NAME", default="", help="the processes of a cgroup")
    add("-F", "--freq", metavar="HZ", type=values.frequency, default=0, help="samples per second, or max")
    add("-c", "--count", metavar="N", type=values.positive, default=0, help="take a sample every N events")
    add("-d", "--data", action="store_true", help="record the data address of each sample")
    add(
        "-g",
        dest="best_stacks",
        action="store_true",
        help="record stacks, from Python through C into the kernel",
    )
    add(
        "--call-graph", metavar="fp|dwarf[,SIZE]", type=values.call_graph, help="record stacks by this method"
    )
    add("--off-cpu", action="store_true", help="where threads wait: switches and wake-ups, with stacks")
    add = parser.add_argument_group("calls in Python, C and C++").add_argument
    add("--calls", action="store_true", help="record every call; C needs -finstrument-functions")
    add("--include", metavar="GLOB", action="append", default=[], help="only these functions or files")
    add("--exclude", metavar="GLOB", action="append", default=[], help="not these functions or files")
    add("--max-depth", metavar="N", type=values.positive, default=0, help="no calls deeper than this")
    add(
        "--min-duration",
        metavar="TIME",
        type=values.duration,
        default=0,
        help="no calls shorter than this, such as 1ms",
    )
    add = parser.add_argument_group("Python events").add_argument
    add("--c-calls", action="store_true", help="with --calls, also record Python's calls of C functions")
    add("--logging", action="store_true", help="record the logging module's records")
    add("--gc", action="store_true", help="record garbage collections")
    perf_record.add_options(parser)
    event_tables.add_option(parser)
    parser.add_command()
    return parser


def run(args: argparse.Namespace) -> int:
    threads = perf_record.resolve_threads(args)
    scope = _scope(args)
    if args.command:
        find_program(args.command[0])
    elif scope is None:
        raise Error("nothing to record: give a command after '--', or -a or -p PID")
    user, kernel = _channels(args, scope)
    if args.output == "":
        raise Error("-o needs a folder's name")
    # The pid keeps apart the recordings that begin in the same second.
    shown = args.output or output.dated(output.DEFAULT_PARENT, _title(args.command), f"-{os.getpid()}")
    if args.native and not args.command:
        raise Error(
            "--native is for a command: give one after '--', or start the program with 'pmutrace run'"
        )
    folder, account = output.absolute(shown), _account(args)
    is_native, obstacle = _examine(args, account)
    preloads = is_native and (not obstacle or obstacle.may_preload)

    def say_switched(name: str) -> None:
        if not args.quiet:
            print(f"pmutrace: a part of the trace is in {name}", file=sys.stderr)

    outcome = oneshot.record(
        folder,
        user._replace(contexts=record_contexts.with_thread(user.contexts)) if preloads else user,
        kernel,
        scope,
        args.command,
        account,
        warn,
        native=preloads,
        threads=threads,
        delay_ms=args.delay,
        switching=perf_record.switching(args),
        on_switch=say_switched,
    )
    tallies = outcome.tallies
    if kernel and args.type and not tallies[USER].written:
        record_contexts.warn_of_unused({KERNEL: kernel.contexts, USER: user.contexts})
    if obstacle and (is_native or not (kernel or tallies[USER].written)):
        tallies[USER] = Tally(notes=(obstacle.describe(args.command[0]),)).plus(tallies[USER])
    _summarize(args, tallies, bool(kernel), shown if outcome.folder == folder else outcome.folder)
    return outcome.status


def _channels(args: argparse.Namespace, scope: Scope | None) -> tuple[Channel, Channel | None]:
    """The user domain's channel, and the kernel's if any kernel event is recorded."""
    kernel_rules, user_filter = _rules(args.selection)
    method, stack_size = args.call_graph or ("best" if args.best_stacks else "", 0)
    if not kernel_rules and (args.freq or args.count or method or perf_record.wants_samples(args)):
        kernel_rules = (Rule(_default_sample(method), "spec"),)
    if args.off_cpu:
        kernel_rules += _off_cpu_rules()
    if not kernel_rules and any((args.cpu, args.cgroup, args.data, args.buffer_size)):
        raise Error("-C, --cgroup, -d and -m apply to kernel events: name some with -e")
    kernel_rules = perf_record.rules_of(args, kernel_rules, scope)
    if args.freq and args.count:
        raise Error("-F and -c both say how often to sample: give one of them")
    chosen, metrics = record_contexts.choose(args.type, args.metrics, kernel_rules, method)
    kinds = {"tracepoint": True, "logging": args.logging, "gc": args.gc}
    user_rules = tuple(Rule("*", kind, filter=user_filter) for kind, is_wanted in kinds.items() if is_wanted)
    if args.off_cpu:
        user_rules += (Rule("python:wait*"),)
    common = Channel(DEFAULT_CHANNEL, USER, max_size=args.max_size, metrics=metrics)
    user = common._replace(rules=user_rules, contexts=chosen[USER], calls=_calls(args))
    if not kernel_rules:
        return user, None
    return user, common._replace(
        domain=KERNEL,
        rules=kernel_rules,
        contexts=chosen[KERNEL],
        buffer_size=args.buffer_size,
        sample_freq=args.freq,
        sample_period=args.count,
        stack_size=stack_size,
        data_addresses=args.data,
        overwrite=args.overwrite,
    )


def _summarize(args: argparse.Namespace, tallies: dict[str, Tally], has_kernel: bool, folder: str) -> None:
    if args.overwrite and not args.quiet:
        overlap = "; unlike in perf, an event can be in several parts" if args.switch_output else ""
        note = f"of these, --overwrite keeps only the newest that fit in -m{overlap}"
        tallies[KERNEL] = tallies[KERNEL].plus(Tally(notes=(note,)))
    if not (has_kernel or args.calls or args.type or args.metrics or tallies[USER].written):
        remedy = "unlike perf, 'pmutrace record' takes samples only with -g, -F, -c or -e"
        tallies[USER] = tallies[USER].plus(Tally(notes=(remedy,)))
    if has_kernel and tallies[USER] == Tally():
        del tallies[USER]  # Most commands have no events of their own, so an empty count would be noise.
    summary.show(tallies, args.quiet)
    if not args.quiet:
        summary.show_size_if_large(folder, args.calls)
        part = "the last part of " if args.switch_output else ""
        print(f"pmutrace: {part}the trace is in {folder}", file=sys.stderr)


def _off_cpu_rules() -> tuple[Rule, ...]:
    stack, cause = contexts.parse("stack", KERNEL), Context("wait", "wait", "wait", "wait")
    return Rule("sched:sched_switch", contexts=(stack, cause)), Rule("sched:sched_waking", contexts=(stack,))


def _default_sample(method: str) -> str:
    from pmutrace.sampling.method import may_use_bpf

    if method in ("best", "dwarf") and not may_use_bpf():
        warn("sampling cpu-clock: cycles, the usual choice, would need root for any Python frames")
        return "cpu-clock"
    return "cycles"


def _examine(args: argparse.Namespace, account: struct_passwd | None) -> tuple[bool, preload.Obstacle | None]:
    """Whether the command needs the preloaded library, and what would prevent it from being loaded."""
    if not args.command:
        return False, None
    path = find_program(args.command[0])
    obstacle = preload.obstacle(path, *((account.pw_uid, account.pw_gid) if account else ()))
    return args.native or preload.uses_lttng(path), obstacle


def _buffer_size(text: str) -> int:
    if (size := values.size(text)) < _PAGE:
        raise argparse.ArgumentTypeError(f"{text!r} is less than a page: give bytes, such as 512k or 8M")
    return size


def _title(command: list[str]) -> str:
    name = os.path.basename(command[0]) if command else "record"
    return "".join(c if c.isalnum() else "_" for c in name[:40])


def _scope(args: argparse.Namespace) -> Scope | None:
    """Whose kernel events to record, or None for the command's."""
    if sum(map(bool, (args.all_cpus, args.pid))) > 1 or (args.pid and args.cgroup):
        raise Error("-p names the processes, so it cannot go with -a or --cgroup")
    for pid in args.pid or ():
        if not supervise.is_running(pid):
            raise Error(f"no process has pid {pid}")
    if not (args.all_cpus or args.pid or args.cpu or args.cgroup):
        return None
    pids, cpus = (tuple(sorted(set(given))) if given else None for given in (args.pid, args.cpu))
    return Scope(pids, descendants=bool(pids), cpus=cpus, cgroup=args.cgroup)


def _rules(selection: list[Rule | str]) -> tuple[tuple[Rule, ...], str]:
    """The kernel's rules, and the filter for the program's own events.

    A filter applies to each -e since the previous filter. A filter before the first -e applies to all of
    them.
    """
    rules: list[Rule] = []
    leading, unfiltered = "", 0
    for item in selection:
        if isinstance(item, Rule):
            rules.append(item._replace(kind="spec", filter=leading))
            continue
        from pmutrace.cli.perf_filters import as_ours
        from pmutrace.syntax import filter

        # In perf, a filter follows its events, so only such a filter can be in perf's spelling. Any other
        # must stay as it is, since a program's fields may have any name.
        covered = rules[unfiltered:]
        text = as_ours(item, ",".join(rule.name for rule in covered)) if covered else item
        filter.parse(text)
        if leading or (rules and unfiltered == len(rules)):
            raise Error("two filters for the same events: join them with '&&'")
        if len(covered) > 1:
            warn(f"the filter is for all {len(covered)} -e before it; in perf it would be for the last alone")
        leading = "" if rules else text
        rules[unfiltered:] = [rule._replace(filter=text) for rule in covered]
        unfiltered = len(rules)
    return tuple(rules), "" if rules else leading


def _calls(args: argparse.Namespace) -> Calls | None:
    calls = Calls(tuple(args.include), tuple(args.exclude), args.max_depth, args.c_calls, args.min_duration)
    if not args.calls and calls != Calls():
        raise Error(
            "--include, --exclude, --max-depth, --min-duration and --c-calls choose among calls: add --calls"
        )
    return calls if args.calls else None


def _account(args: argparse.Namespace) -> struct_passwd | None:
    if args.user is None:
        return None
    import pwd

    try:
        account = pwd.getpwuid(int(args.user)) if args.user.isdecimal() else pwd.getpwnam(args.user)
    except (KeyError, OverflowError):
        raise Error(f"--user: there is no user {args.user!r}") from None
    if not args.command:
        raise Error("--user says who runs the command: give one after '--'")
    if os.geteuid() not in (0, account.pw_uid):
        raise Error(f"only root can run a command as {account.pw_name}")
    return account
