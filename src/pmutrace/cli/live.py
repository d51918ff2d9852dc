"""What `top` and `trace` share: whom to watch, and a recording that is read while it runs."""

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
from pmutrace.session import background, spool
from pmutrace.system.launch import Command
from pmutrace.trace import clock

# The files of a stream are read and then forgotten, so only the newest are kept.
_FILE_SIZE, _FILES = 16 << 20, 8


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-a", "--all-cpus", action="store_true", help="the whole machine (the default with no command)")
    add("-C", "--cpu", metavar="LIST", type=values.cpus, help="all that runs on these CPUs")
    add("-p", "--pid", metavar="LIST", type=values.pids, default=(), help="these running processes")
    add("-u", "--uid", metavar="USER", help="this user's running processes")
    add("-G", "--cgroup", metavar="NAME", default="", help="the processes of a cgroup")
    add("-m", "--mmap-pages", metavar="N", type=perf_values.size_of_pages, default=0, help="buffer per CPU")


class Live(NamedTuple):
    run: Run
    watch: Watch
    command: Command | None  # It waits for `release`.


@contextmanager
def prepared(
    args: argparse.Namespace, channel: Channel, tids: list[int], inherit: bool = True
) -> Iterator[Live]:
    """A run into a temporary folder, timed by CLOCK_MONOTONIC alone. A command ends with it."""
    pids = [*args.pid, *perf_record.pids_of_threads(tids)]
    targets.threads(pids, [])  # It refuses one that has ended.
    if args.uid is not None:
        pids += perf_values.pids_of_user(args.uid)
    if pids and (args.all_cpus or args.cgroup):
        raise Error("-p, -t and -u name the processes, so they cannot go with -a or -G")
    folder = tempfile.mkdtemp(prefix="pmutrace-live-")
    watchdog = background.Watchdog(lambda: spool.remove_tree(folder))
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
                    with suppress(ChildProcessError):  # It never ran, and is reaped.
                        watch.end_command()
    finally:
        watchdog.cancel()
        spool.remove_tree(folder)
