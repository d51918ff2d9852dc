"""The options and the temporary recording that `top` and `trace` have in common."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from pmutrace.cli import perf_record, perf_values, values
from pmutrace.control.settings import Channel, Run, Scope
from pmutrace.counting import targets
from pmutrace.counting.watch import Watch
from pmutrace.errors import Error
from pmutrace.session import background, output
from pmutrace.system.launch import Command
from pmutrace.trace import clock

# A stream's files are read once, so only the newest are kept.
_FILE_SIZE, _FILES = 16 << 20, 8


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-a", "--all-cpus", action="store_true", help="the whole machine (the default with no command)")
    add("-C", "--cpu", metavar="LIST", type=values.cpus, help="all that runs on these CPUs")
    add("-p", "--pid", metavar="LIST", type=values.pids, default=(), help="these running processes")
    add("-u", "--uid", metavar="USER", help="this user's running processes")
    add("-G", "--cgroup", metavar="NAME", default="", help="the processes of a cgroup")
    add(
        "-m",
        "--mmap-pages",
        metavar="N",
        type=perf_values.size_of_pages,
        default=0,
        help="pages of buffer per CPU",
    )


class Live(NamedTuple):
    run: Run
    watch: Watch
    command: Command | None  # It is forked, and runs once it is released.


@contextmanager
def prepared(
    args: argparse.Namespace, channel: Channel, tids: list[int], inherit: bool = True
) -> Iterator[Live]:
    """Prepare a run that writes to a temporary folder.

    Its times are those of CLOCK_MONOTONIC, with no offset. When the block ends, the command is ended and the
    folder is removed.
    """
    pids = [*args.pid, *perf_record.pids_of_threads(tids)]
    targets.threads(pids, [])  # This raises Error if a process has ended.
    if args.uid is not None:
        pids += perf_values.pids_of_user(args.uid)
    if pids and (args.all_cpus or args.cgroup):
        raise Error("-p, -t and -u name the processes, so they cannot go with -a or -G")
    folder = tempfile.mkdtemp(prefix="pmutrace-live-")
    watchdog = background.Watchdog(lambda: output.remove_tree(folder))
    command = None
    try:
        command = Command(args.command) if args.command else None
        scope = Scope(tuple(sorted(set(pids))) or None, bool(pids) and inherit, False, args.cpu, args.cgroup)
        if command and not (pids or args.all_cpus or args.cpu or args.cgroup):
            scope = Scope((command.pid,), descendants=inherit, from_exec=True)
        channel = channel._replace(
            buffer_size=args.mmap_pages, tracefile_size=_FILE_SIZE, tracefile_count=_FILES
        )
        run = Run(
            os.urandom(8).hex(), "live", 1, folder, clock.measure()._replace(offset=0), (channel,), scope
        )
        with Watch(command, [] if tids and not args.pid else pids, tids) as watch:
            try:
                yield Live(run, watch, command)
            finally:
                if command:
                    command.abandon()
                    with suppress(ChildProcessError):  # A command that never ran has been reaped already.
                        watch.end_command()
    finally:
        watchdog.cancel()
        output.remove_tree(folder)
