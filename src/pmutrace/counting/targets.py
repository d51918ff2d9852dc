"""The threads or CPUs that `stat` counts on."""

from __future__ import annotations

import os

from pmutrace.counting import host
from pmutrace.counting.diagnosis import offline
from pmutrace.errors import Error
from pmutrace.system import sysfs

_PID_LIMIT = 2**22


class Target:
    """One thread on any CPU, or every thread on one CPU. In a row, it can also be a core, socket or node."""

    __slots__ = ("cpu", "kind", "name", "tid")

    def __init__(self, tid: int, cpu: int, name: str, kind: str = "") -> None:
        self.tid, self.cpu, self.name = tid, cpu, name
        self.kind = kind or ("cpu" if tid < 0 else "thread")


def on_cpu(cpu: int) -> Target:
    return Target(-1, cpu, f"CPU{cpu}")


def cpus(text: str | None) -> list[Target]:
    """The CPUs of a list such as ``0,2-3``, or all that are online."""
    online = host.online_cpus()
    try:
        chosen = online if text is None else sysfs.parse_ranges(text.strip().strip(","))
    except ValueError:
        chosen = ()
    if not chosen:
        raise Error(f"{text!r} is not a list of this machine's CPUs, such as {sysfs.format_ranges(online)}")
    for cpu in chosen:
        if cpu not in online:
            raise Error(offline(cpu))
    return [on_cpu(cpu) for cpu in chosen]


def ids(texts: list[str]) -> list[int]:
    """The process or thread ids in lists such as ``12,34``."""
    words = " ".join(texts).replace(",", " ").split()
    for word in words or [""]:
        if not (word.isascii() and word.isdigit() and len(word) < 9 and 0 < int(word) <= _PID_LIMIT):
            raise Error(f"{word[:40]!r} is not a process or thread id; give numbers, as in 1234,1240")
    return list(dict.fromkeys(map(int, words)))


def threads(pids: list[int], tids: list[int]) -> list[Target]:
    found = []
    for pid in pids:
        if not (alive := live_threads(pid)):
            raise Error(f"there is no process {pid}; it may have ended")
        found += alive
    for tid in tids:
        if not is_alive(tid):
            raise Error(f"there is no thread {tid}; it may have ended")
    return _named(found + tids)


def all_threads() -> list[Target]:
    return _named([tid for pid in os.listdir(host.PROC) if pid.isdigit() for tid in live_threads(int(pid))])


def _named(tids: list[int]) -> list[Target]:
    names = {tid: host.text_of(f"{host.PROC}/{tid}/comm") for tid in tids}
    return [Target(tid, -1, f"{name}-{tid}") for tid, name in names.items()]


def live_threads(pid: int) -> list[int]:
    try:
        return sorted(filter(is_alive, map(int, os.listdir(f"{host.PROC}/{pid}/task"))))
    except OSError:
        return []


def is_alive(tid: int) -> bool:
    return host.status("State", tid)[:1] not in ("", "Z", "X")
