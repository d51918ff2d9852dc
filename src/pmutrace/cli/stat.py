"""`pmutrace stat`: count events on a command, on running processes or on CPUs."""

from __future__ import annotations

import argparse
import os

from pmutrace.cli import event_tables
from pmutrace.cli.arguments import Parser
from pmutrace.cli.stat_run import Stat
from pmutrace.errors import Error, UsageError

_LARGEST = 2**31 - 1
_LEAST = {"repeat": 0, "interval_print": 1, "interval_count": 1, "timeout": 1, "delay": -1, "log_fd": 0}


class _AfterEvents(argparse.Action):
    """Store an option's value together with the number of -e options that came before it."""

    def __call__(
        self, parser: object, args: argparse.Namespace, value: object, option: object = None
    ) -> None:
        setattr(args, self.dest, [*getattr(args, self.dest), (len(args.event), value)])


def parser() -> Parser:
    parser = Parser(
        "stat",
        "pmutrace stat -e page-faults,task-clock -- python app.py\npmutrace stat -I 1000 -p 1234",
        usage="pmutrace stat [-e SPEC]... [options] [[--] COMMAND]",
        notes="The counts go to standard error. The exit status is the command's.",
    )
    flag = "store_true"

    add = parser.add_argument_group("what to count").add_argument
    add(
        "-e",
        "--event",
        action="append",
        default=[],
        metavar="SPEC",
        help="count these events, named as in perf",
    )
    add(
        "-M",
        "--metrics",
        action="append",
        default=[],
        metavar="METRIC",
        help="compute these metrics, groups of metrics or formulas",
    )
    add("--topdown", action=flag, help="compute the CPU's top-down metrics")
    add(
        "--td-level",
        type=int,
        default=1,
        metavar="N",
        help="with --topdown, show levels 1 to N; 0 shows all (default: 1)",
    )
    add("--metric-no-group", action=flag, help="do not count a metric's events as one group")
    add("--metric-no-merge", action=flag, help="do not share events between metrics")
    add("-d", "--detailed", action="count", default=0, help="add cache events; more with -dd and -ddd")
    add("-n", "--null", action=flag, help="count nothing, and only measure the time")
    add("-g", "--group", action=flag, help="count all events as one group")
    add(
        "--filter",
        action=_AfterEvents,
        default=[],
        metavar="EXPR",
        help="filter the tracepoints of the -e before this option",
    )
    add("--all-user", action=flag, help="count in user mode only")
    add("--all-kernel", action=flag, help="count in kernel mode only")
    add("--cputype", metavar="TYPE", help="count on one kind of core, such as atom")

    add = parser.add_argument_group("where to count").add_argument
    add("-a", "--all-cpus", action=flag, help="count everything on every CPU")
    add("-C", "--cpu", metavar="LIST", help="count everything on these CPUs, such as 0,2-3")
    add(
        "-G",
        "--cgroup",
        action=_AfterEvents,
        default=[],
        metavar="LIST",
        help="count the events before this option in these cgroups",
    )
    add("--for-each-cgroup", metavar="LIST", help="count every event in each of these cgroups")
    add("-p", "--pid", action="append", default=[], metavar="LIST", help="count these running processes")
    add("-t", "--tid", action="append", default=[], metavar="LIST", help="count these running threads")
    add("-i", "--no-inherit", action=flag, help="leave out new threads and children")

    add = parser.add_argument_group("which rows to print").add_argument
    add("-A", "--no-aggr", action="store_const", dest="per", const="cpu", help="print a row for each CPU")
    for level in ("core", "cluster", "die", "socket", "node"):
        add(
            f"--per-{level}",
            action="store_const",
            dest="per",
            const=level,
            help=f"print a row for each {level}",
        )
    add(
        "--per-cache",
        action="store_const",
        dest="per",
        const="cache",
        help="print a row for each last-level cache; --per-cache=L2 chooses a level",
    )
    # argparse would take the command for an optional value, so `perf_tables` turns =L2 into this option.
    add("--cache-level", type=int, default=0, help=argparse.SUPPRESS)
    add("--per-thread", action=flag, help="with -p, -t or -a, print a row for each thread")
    add("--percore-show-thread", action=flag, help="with -A, show a percore event's sum on each CPU")
    add("--no-merge", action=flag, help="if an event is on several PMUs, print a row for each")

    add = parser.add_argument_group("when to count").add_argument
    add("-r", "--repeat", type=int, metavar="N", help="run N times and show the mean; 0 repeats forever")
    add("--table", action=flag, help="with -r, show each run's time")
    add("--pre", metavar="COMMAND", help="a shell command to run before each run")
    add("--post", metavar="COMMAND", help="a shell command to run after each run")
    add("-S", "--sync", action=flag, help="write all files to disk before each run")
    add(
        "-D",
        "--delay",
        type=int,
        default=0,
        metavar="MS",
        help="start counting after this delay; -1 waits for --control",
    )
    add(
        "--control",
        metavar="fifo:CTL[,ACK]",
        help="read 'enable' and 'disable' from this pipe, or from fd:CTL[,ACK]",
    )
    add("-I", "--interval-print", type=int, metavar="MS", help="print each interval's counts")
    add("--interval-count", type=int, metavar="N", help="stop after N intervals")
    add("--interval-clear", action=flag, help="clear the screen before each interval")
    add("--summary", action=flag, help="with -I, print the totals too")
    add("--no-csv-summary", action=flag, help="with -x, do not begin the totals' lines with 'summary'")
    add("--timeout", type=int, metavar="MS", help="stop after this long")

    add = parser.add_argument_group("output").add_argument
    add("--no-scale", action=flag, help="show multiplexed counts as they were read")
    add("-x", "--field-separator", metavar="SEP", help="print perf's columns, separated by SEP")
    add("-j", "--json-output", "--json", action=flag, help="print a line of JSON for each row")
    add("--metric-only", action=flag, help="print only metrics, side by side")
    add("-B", "--big-num", action=flag, default=True, help="group digits as the locale does (the default)")
    add("--no-big-num", action="store_false", dest="big_num", help="never group digits")
    add("-o", "--output", metavar="FILE", help="print to a file")
    add("--append", action=flag, help="append to the output instead of overwriting it")
    add("--log-fd", type=int, metavar="N", help="print to this descriptor")
    add("-v", "--verbose", action="count", default=0, help="print raw counts; -vv prints encodings too")
    add("--quiet", action=flag, help="print no counts")

    event_tables.add_option(parser)
    parser.add_command()
    return parser


def run(args: argparse.Namespace) -> int:
    has_target = args.command or args.pid or args.tid or args.cpu is not None
    if not has_target and (args.event or args.metrics or args.topdown or args.interval_print or args.timeout):
        args.all_cpus = True
    _check(args)
    return Stat(args).run()


def _check(args: argparse.Namespace) -> None:
    for name, least in _LEAST.items():
        value = getattr(args, name)
        if value is not None and not least <= value <= _LARGEST:
            raise Error(f"--{name.replace('_', '-')} must be between {least} and {_LARGEST}")
    if args.command and args.command[0] in ("record", "report") and not _is_program(args.command[0]):
        raise UsageError(
            f"perf's 'stat {args.command[0]}' is not supported: counts are not kept in perf.data;"
            " keep them with 'pmutrace stat -j -o FILE'"
        )
    cpus, tasks = args.all_cpus or args.cpu is not None, args.pid or args.tid
    in_cgroups = args.cgroup or args.for_each_cgroup is not None
    per_flag, per_row = ("-A", "CPU") if args.per == "cpu" else (f"--per-{args.per}", args.per)
    for wrong, message in (
        (not (args.command or cpus or tasks), "nothing to count: give a command, or -p, -t, -a or -C"),
        (cpus and tasks, "-a and -C count CPUs, and -p and -t count threads: choose one kind"),
        (args.per and not cpus, f"{per_flag} gives a row for each {per_row}, so it needs -a or -C"),
        (
            args.per_thread and (args.cpu is not None or not (tasks or cpus)),
            "--per-thread needs -p, -t or -a",
        ),
        (
            args.per_thread and (args.per or in_cgroups),
            "--per-thread cannot go with rows for CPUs or cgroups",
        ),
        (in_cgroups and not cpus, "a cgroup is counted on CPUs, so it needs -a or -C"),
        (args.cgroup and args.for_each_cgroup, "-G and --for-each-cgroup cannot be combined: choose one"),
        (args.all_user and args.all_kernel, "--all-user and --all-kernel cannot be combined: choose one"),
        (args.repeat is not None and not args.command, "-r needs a command to repeat"),
        ((args.repeat or 1) > 1 and args.interval_print, "-r and -I cannot be combined: choose one"),
        (args.table and (args.repeat or 1) < 2, "--table needs -r, with 2 runs or more"),
        (args.interval_count and not args.interval_print, "--interval-count needs -I"),
        (args.field_separator == "", "-x needs a separator, as in -x,"),
        (args.field_separator and args.json_output, "-x and -j are two layouts: choose one"),
        (args.output and args.log_fd is not None, "-o and --log-fd cannot be combined: choose one"),
    ):
        if wrong:
            raise Error(message)


def _is_program(name: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for folder in os.get_exec_path())
