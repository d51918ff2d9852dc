"""``pmutrace enable-channel``: make channels, or turn them on again."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, values, warn
from pmutrace.control.settings import KERNEL, USER, Channel
from pmutrace.errors import Error
from pmutrace.session import edits, state

# LTTng 2.13's defaults, for when only one of --subbuf-size and --num-subbuf is given.
_SUBBUF_SIZE = {KERNEL: 1 << 20, USER: 512 << 10}
_NUM_SUBBUF = 4
_PAGE = 4096
_MAX_BUFFER = 1 << 30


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
    add("--subbuf-size", metavar="SIZE", type=values.size, help="the buffer is this times --num-subbuf")
    add("--num-subbuf", metavar="COUNT", type=values.positive, help=f"(default: {_NUM_SUBBUF})")
    add("-C", "--tracefile-size", metavar="SIZE", type=values.size, help="begin a new file past this size")
    add("-W", "--tracefile-count", metavar="COUNT", type=values.natural, help="keep so many files a stream")
    add("--buffers-pid", action="store_true", help="buffers per process: always so in the user domain")
    add("--buffers-global", action="store_true", help="buffers per CPU: always so in the kernel domain")
    parser.refuse("each Python process has its own buffer", "--buffers-uid")
    add("--blocking-timeout", metavar="0", default="0", help="tracing never blocks a program")
    add("--output", metavar="mmap", default="mmap", help="buffers are always mapped")
    parser.refuse("there are no timers to tune", "--switch-timer", "--read-timer", "--monitor-timer")
    return parser


def run(args: argparse.Namespace) -> int:
    domain = lttng.domain_of(args)
    if args.blocking_timeout.strip() != "0":
        raise Error("LTTng's --blocking-timeout is not supported, but for 0: tracing never blocks a program")
    if args.output.strip().lower() != "mmap":
        raise Error(f"LTTng's --output={args.output} is not supported: buffers are always mapped")
    if args.discard and args.overwrite:
        raise Error("choose one of --discard and --overwrite")
    if args.buffers_pid if domain == KERNEL else args.buffers_global:
        raise Error("--buffers-pid is for the user domain, and --buffers-global for the kernel domain")
    if args.tracefile_count and not args.tracefile_size:
        raise Error("--tracefile-count needs --tracefile-size")
    with state.Lock():
        old = new = state.load(args.session)
        for name in args.names:
            plain, known = edits.new_channel(old, domain, name), old.channel(domain, name)
            wanted = _configured(plain, args, old.is_snapshot)
            if known and wanted not in (plain, known._replace(rules=(), contexts=(), enabled=True)):
                raise Error(f"channel {name} exists, and its settings cannot change: make a new channel")
            new = new.with_channel(known._replace(enabled=True) if known else wanted)
        lttng.store(old, new)
    for name in args.names:
        print(f"{lttng.TITLES[domain].replace('k', 'K')} channel {name} enabled for session {new.name}")
    return 0


def _configured(channel: Channel, args: argparse.Namespace, is_snapshot: bool) -> Channel:
    if is_snapshot and (args.discard or args.tracefile_size):
        raise Error(
            "--discard and --tracefile-size are not supported in a snapshot session, which overwrites"
        )
    if args.overwrite and not is_snapshot and channel.domain == KERNEL:
        warn(
            "outside a snapshot session, a full buffer drops and counts the newest events, not the oldest; "
            "to keep only the newest, use 'create --snapshot' or --tracefile-count"
        )
    size = 0
    if args.subbuf_size is not None or args.num_subbuf:
        one = _SUBBUF_SIZE[channel.domain] if args.subbuf_size is None else max(args.subbuf_size, _PAGE)
        size = _power_of_two(one) * _power_of_two(max(args.num_subbuf or _NUM_SUBBUF, 2))
        if size > _MAX_BUFFER:
            raise Error("a buffer (--subbuf-size times --num-subbuf) can hold up to 1G")
    return channel._replace(
        buffer_size=size,
        tracefile_size=args.tracefile_size or 0,
        tracefile_count=args.tracefile_count or 0,
    )


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
