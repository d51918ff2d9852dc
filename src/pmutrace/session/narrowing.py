"""Limit a recording's kernel events to some threads, as perf's -t and --no-inherit do."""

from __future__ import annotations

import os
from collections.abc import Sequence

from pmutrace.control.settings import Channel
from pmutrace.errors import Error

_MAX_THREADS = 128
_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO


def to_threads(channel: Channel, tids: Sequence[int]) -> Channel:
    if len(tids) > _MAX_THREADS:
        raise Error(
            f"-t and --no-inherit can select up to {_MAX_THREADS} threads, not {len(tids)}; use -p alone"
        )
    is_host = os.stat("/proc/self/ns/pid").st_ino == _FIRST_PID_NAMESPACE
    test = _among("$ctx.tid" if is_host else "$ctx.vtid", tids)
    rules = (
        rule._replace(filter=f"({rule.filter}) && {test}" if rule.filter else test) for rule in channel.rules
    )
    return channel._replace(rules=tuple(rules))


def _among(name: str, tids: Sequence[int]) -> str:
    """A filter that passes these threads. It is a balanced tree, because the depth of a filter is limited."""
    if half := len(tids) // 2:
        return f"({_among(name, tids[:half])}||{_among(name, tids[half:])})"
    return f"{name}=={tids[0]}"
