"""The options that `script`, `top`, `report` and `diff` take from perf to choose and lay out samples."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from pmutrace.cli import values
from pmutrace.errors import Error

# The value of our own --by for each of perf's sort keys.
_BY = {"comm": "procname", "dso": "frame:module", "symbol": "name", "pid": "thread", "tgid": "process"}
_BY |= {"cpu": "cpu", "srcline": "frame:line", "srcfile": "frame:file"}
_ALIASES = {"sym": "symbol", "tid": "pid", "samples": "sample", "children": "overhead_children"}
_OPTIONS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "--comms": (values.names, "LIST", "only these commands"),
    "--dsos": (values.names, "LIST", "only samples in these programs and libraries"),
    "--symbols": (values.names, "LIST", "only samples in these functions"),
    "--cpu": (values.cpus, "LIST", "only these CPUs"),
    "--pid": (values.pids, "LIST", "only these processes"),
    "--tid": (values.pids, "LIST", "only these threads"),
    "--time": (str, "START,STOP", "only this range, in seconds or such as 0%%-10%%"),
    "--max-stack": (values.positive, "N", "only the innermost frames"),
}


def add_filters(parser: argparse._ActionsContainer, options: str) -> list[argparse.Action]:
    """Add the options that `options` lists, as in "-c/--comms --pid". The short letters differ by command."""
    added = []
    for flags in (option.split("/") for option in options.split()):
        type_, metavar, text = _OPTIONS[flags[-1]]
        added.append(parser.add_argument(*flags, type=type_, metavar=metavar, help=text))
    return added


def add_naming(parser: argparse._ActionsContainer) -> list[argparse.Action]:
    return [
        parser.add_argument("--no-inline", action="store_true", help="leave inlined functions out of stacks"),
        parser.add_argument("--no-demangle", action="store_true", help="show names as the linker has them"),
    ]


def columns_in(text: str) -> list[str]:
    return [_ALIASES.get(word, word) for word in text.lower().replace(",", " ").split()]


def add_to_report(parser: argparse.ArgumentParser) -> None:
    """Add perf's options. Call this last: the options added before it count as those of our own layout."""
    own = [a for a in parser._actions if a.option_strings and a.dest not in ("help", "sort")]
    parser.add_argument("-i", "--input", metavar="TRACE", help="perf's way to give TRACE")
    group = parser.add_argument_group("options that give perf's layout, as --sort comm,dso,symbol does")
    add, flag = group.add_argument, "store_true"
    perf_options = [
        add("--stdio", action=flag, help="print perf's table"),
        add("-F", "--fields", metavar="LIST", help="the columns, such as overhead,sample,symbol"),
        add("-n", "--show-nr-samples", action=flag, help="add the number of samples"),
        add("--show-total-period", action=flag, help="add the sum of their periods"),
        add("--children", action=argparse.BooleanOptionalAction, help="add what a function's callees took"),
        add(
            "-g",
            "--call-graph",
            nargs="?",
            const="graph",
            metavar="STYLE",
            help="graph, flat, folded or none",
        ),
        add("--hierarchy", action=flag, help="nest the rows, with a level for each sort key"),
        add("--group", action=flag, help="show all events side by side, in one table"),
        add("--group-sort-idx", type=values.natural, metavar="N", help="sort --group by event N, from 0"),
        add("-G", "--inverted", action=flag, help="show stacks from the outermost caller"),
        add("-t", "--field-separator", metavar="SEP", help="separate the columns by SEP"),
        add("-q", "--quiet", action=flag, help="print no headings"),
        add("-U", "--hide-unresolved", action=flag, help="only functions that have a name"),
        add("--symbol-filter", metavar="TEXT", help="only functions with this in their name"),
        add("--percent-limit", type=float, metavar="N", help="only rows with at least this share"),
        add("--percentage", choices=("relative", "absolute"), help="shares of the chosen samples, or of all"),
        add("--header", action=flag, help="begin with where and what was recorded"),
        add("--header-only", action=flag, help="print only the header"),
        *add_filters(group, "-c/--comms -d/--dsos -S/--symbols -C/--cpu --pid --tid --time --max-stack"),
        *add_naming(group),
    ]
    parser.set_defaults(own_options=own, perf_options=perf_options)


def _given(args: argparse.Namespace, actions: list[argparse.Action]) -> list[str]:
    return [a.option_strings[-1] for a in actions if getattr(args, a.dest) != a.default]


def is_for_report(args: argparse.Namespace) -> bool:
    """Whether the options ask for perf's layout. If not, this turns a single sort key of perf's into --by."""
    if args.input is not None:
        args.traces = [*args.traces, args.input]
    keys = columns_in((args.sort or "").removeprefix("+"))
    has_keys = any(key in _BY for key in keys)
    ours, perf_options = _given(args, args.own_options), _given(args, args.perf_options)
    if ours and not perf_options and has_keys and len(keys) == 1 and "--by" not in ours:
        args.by, args.sort = _BY[keys[0]], None
        return False
    if ours and (perf_options or has_keys):
        raise Error(
            f"{(perf_options or [f'--sort {args.sort}'])[0]} gives perf's layout, which has no {ours[0]}"
        )
    return bool(perf_options) or has_keys


def add_to_diff(parser: argparse.ArgumentParser) -> None:
    """Add perf's options. Call this last: the options added before it count as those of our own layout."""
    own = [action for action in parser._actions if action.option_strings and action.dest != "help"]
    group = parser.add_argument_group("options that give perf's layout")
    add, flag = group.add_argument, "store_true"
    perf_options = [
        add("-s", "--sort", metavar="LIST", help="the keys of a row (default: dso,symbol)"),
        add("-c", "--compute", metavar="HOW", help="delta-abs (the default), delta, ratio or wdiff:W1,W2"),
        add("-p", "--period", action=flag, help="add the sums of the periods"),
        add("-b", "--baseline-only", action=flag, help="only rows that both traces have"),
        add("-o", "--order", type=int, choices=(0, 1), help="0 sorts by OLD, and 1 by the change"),
        add("-t", "--field-separator", metavar="SEP", help="separate the columns by SEP"),
        add("-q", "--quiet", action=flag, help="print no headings"),
        add("--percentage", choices=("relative", "absolute"), help="shares of the chosen samples, or of all"),
        *add_filters(group, "-C/--comms -d/--dsos -S/--symbols --cpu --pid --tid --time"),
    ]
    parser.set_defaults(own_options=own, perf_options=perf_options)


def is_for_diff(args: argparse.Namespace) -> bool:
    ours, perf_options = _given(args, args.own_options), _given(args, args.perf_options)
    if ours and perf_options:
        raise Error(f"{perf_options[0]} gives perf's layout, which has no {ours[0]}")
    return bool(perf_options)
