"""Translate the values of perf's options into our own arguments."""

from __future__ import annotations

import os
from argparse import ArgumentTypeError

from pmutrace.cli import values, warn
from pmutrace.counting import host, targets
from pmutrace.errors import Error, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LEAST_BYTES = 4096


def renamed_to(flag: str) -> Callable[[str], list[str]]:
    """Pass the value on to another flag. It is joined with "=", so that it may begin with a dash."""
    return lambda value: [f"{flag}={value}"]


def cache_level(text: str) -> list[str]:
    levels = ("", "L1", "L2", "L3", "L4")
    if text.upper() not in levels:
        raise Error(f"--per-cache takes a level from L1 to L4, not {text!r}")
    return ["--per-cache", f"--cache-level={levels.index(text.upper())}"]


def clock(name: str) -> list[str]:
    if name.strip().lower().removeprefix("clock_") not in ("mono", "monotonic", "1"):
        raise UsageError(
            f"perf's 'record -k {name}' is not supported: a trace is timed by CLOCK_MONOTONIC;"
            " 'pmutrace view' shows that as the time of day"
        )
    return []


def size_of_pages(text: str) -> int:
    """A number of pages, or a size with a unit."""
    if "," in text:
        raise ArgumentTypeError("the pages after the comma are for AUX tracing, which is not built")
    return values.size(text) * (os.sysconf("SC_PAGESIZE") if text.strip().isdecimal() else 1)


def pages(text: str) -> list[str]:
    try:
        return [f"--buffer-size={size_of_pages(text)}"]
    except ArgumentTypeError as error:
        raise Error(f"-m: {error}") from None


def bytes_or_pages(text: str) -> list[str]:
    """Our -m takes bytes, and perf's takes pages.

    No buffer is smaller than a page, so a small number is pages.
    """
    number = text.strip()
    is_bare = number.isdecimal() and len(number) < 20
    if "," in text or (is_bare and 0 < int(number) < _LEAST_BYTES):
        return pages(text)
    if is_bare and int(number):
        warn(f"-m {number} is taken as bytes; for pages, as in perf, write --mmap-pages {number}")
    return [f"--buffer-size={text}"]


def folder(name: str) -> list[str]:
    if name == "-":
        warn("-o - is taken as a folder called '-': a trace cannot go to standard output")
    return [f"--output={name}"]


def switches(when: str) -> list[str]:
    return [f"--switch-output={when or 'signal'}"]


def pids_of_user(name: str) -> list[int]:
    """The user's running processes, without this one."""
    import pwd

    try:
        uid = int(name) if name.strip().isdecimal() else pwd.getpwnam(name.strip()).pw_uid
    except KeyError:
        raise Error(f"there is no user {name!r}") from None
    running = [int(pid) for pid in os.listdir(host.PROC) if pid.isdigit() and int(pid) != os.getpid()]
    found = [pid for pid in running if host.status("Uid", pid).split()[1:2] == [str(uid)]]
    if not (found := list(filter(targets.live_threads, found))):
        raise Error(f"user {name!r} has no running process")
    return found


def processes_of_user(name: str) -> list[str]:
    return [f"--pid={','.join(map(str, pids_of_user(name)))}"]


def context_or_threads(text: str) -> list[str]:
    """Our -t takes a context, and perf's takes thread ids. No context begins with a digit."""
    return [f"--tid={text}"] if text.strip()[:1].isdecimal() else [f"--type={text}"]
