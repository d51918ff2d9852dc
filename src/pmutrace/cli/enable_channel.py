"""``pmutrace enable-channel``: make channels, or turn them on again."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, mi_trees, values, warn
from pmutrace.control.settings import KERNEL, Channel
from pmutrace.errors import Error
from pmutrace.session import edits, lttng_names, state

_PAGE = 4096
_TIMERS = ("switch", "read", "monitor")


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser(
        "enable-channel", "pmutrace enable-channel -k --subbuf-size 4M --num-subbuf 8 big"
    )
    add = parser.add_argument
    add("names", metavar="CHANNEL[,CHANNEL]...", type=values.names)
    parser.add_session_option()
    parser.add_domains()
    add("--discard", action="store_true", help="drop and count new events when the buffer is full")
    add("--overwrite", action="store_true", help="in a snapshot session, overwrite the oldest events")
    add(
        "--subbuf-size", metavar="SIZE", type=values.size, help="the buffer's size is this times --num-subbuf"
    )
    add("--num-subbuf", metavar="COUNT", type=values.positive, help="the number of sub-buffers (default: 4)")
    add("-C", "--tracefile-size", metavar="SIZE", type=values.size, help="begin a new file past this size")
    add(
        "-W",
        "--tracefile-count",
        metavar="COUNT",
        type=values.natural,
        help="keep this many files per stream",
    )
    add("--buffers-pid", action="store_true", help="buffers per process, as the user domain always has")
    add("--buffers-uid", action="store_true", help="no effect: each process has its own buffers")
    add("--buffers-global", action="store_true", help="buffers per CPU, as the kernel domain always has")
    add("--blocking-timeout", metavar="TIME", type=_timeout, help="no effect: programs write their own files")
    add("--output", type=str.upper, choices=("MMAP", "SPLICE"), metavar="mmap|splice", help="no effect")
    for flag in _TIMERS:
        add(f"--{flag}-timer", metavar="TIME", type=values.microseconds, help="no effect")
    return parser


def run(args: argparse.Namespace) -> int:
    domain = lttng.domain_of(args)
    if args.blocking_timeout and (domain == KERNEL or args.overwrite):
        raise Error("--blocking-timeout is for channels of the user domain that do not overwrite")
    if args.output == "SPLICE" and domain != KERNEL:
        raise Error("--output=splice is for the kernel domain")
    if args.buffers_pid and args.buffers_uid:
        raise Error("choose one of --buffers-pid and --buffers-uid")
    if args.discard and args.overwrite:
        raise Error("choose one of --discard and --overwrite")
    for_user = args.buffers_pid or args.buffers_uid
    if (for_user and domain == KERNEL) or (args.buffers_global and domain != KERNEL):
        raise Error("--buffers-pid is for the user domain, as is --buffers-uid; --buffers-global is for -k")
    if args.tracefile_count and not args.tracefile_size:
        raise Error("--tracefile-count needs --tracefile-size")
    with state.Lock():
        old = new = state.load(args.session)
        for name in args.names:
            plain, known = edits.new_channel(old, domain, name), old.channel(domain, name)
            wanted = _configured(plain, args, old.is_snapshot)
            same = known and known._replace(rules=(), contexts=(), enabled=True, attributes=())
            if known and wanted._replace(attributes=()) not in (plain, same):
                raise Error(f"channel {name} exists, and its settings cannot change: make a new channel")
            new = new.with_channel(known._replace(enabled=True) if known else wanted)
        lttng.store(old, new)
    made = (edits.known_channel(new, domain, name) for name in args.names)
    mi.put(channels={"channel": [mi_trees.channel(each) | mi_trees.DONE for each in made]})
    for name in args.names:
        print(f"{lttng.CAPITALIZED_TITLES[domain]} channel {name} enabled for session {new.name}")
    return 0


def _configured(channel: Channel, args: argparse.Namespace, is_snapshot: bool) -> Channel:
    if is_snapshot and args.discard:
        raise Error("--discard is not supported in a snapshot session, which keeps the newest events")
    if is_snapshot and args.tracefile_size:
        warn("--tracefile-size has no effect in a snapshot session: 'snapshot record --max-size' bounds one")
    if args.overwrite and not is_snapshot and channel.domain == KERNEL:
        warn(
            "outside a snapshot session, a full buffer drops and counts the newest events, not the oldest; "
            "to keep only the newest, use 'create --snapshot' or --tracefile-count"
        )
    given = {
        "overwrite_mode": "OVERWRITE" if args.overwrite else None,
        "blocking_timeout": args.blocking_timeout,
        "output_type": args.output,
        lttng_names.BUFFER_TYPE: "PER_PID" if args.buffers_pid else None,
        **{f"{flag}_timer_interval": getattr(args, f"{flag}_timer") for flag in _TIMERS},
    }
    size = 0
    if args.subbuf_size is not None or args.num_subbuf:
        usual = lttng_names.attributes(channel)
        one = _power_of_two(
            usual["subbuffer_size"] if args.subbuf_size is None else max(args.subbuf_size, _PAGE)
        )
        count = _power_of_two(max(args.num_subbuf or usual["subbuffer_count"], 2))
        if (size := one * count) > lttng_names.MAX_BUFFER:
            raise Error("a buffer (--subbuf-size times --num-subbuf) can hold up to 1G")
        given |= {"subbuffer_size": one, "subbuffer_count": count}
    return channel._replace(
        buffer_size=size,
        tracefile_size=0 if is_snapshot else args.tracefile_size or 0,
        tracefile_count=0 if is_snapshot else args.tracefile_count or 0,
        attributes=tuple((name, str(value)) for name, value in given.items() if value is not None),
    )


def _timeout(text: str) -> int:
    return -1 if text.strip().lower() == "inf" else values.microseconds(text)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
