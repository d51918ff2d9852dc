"""Work out which events a channel's rules select."""

from __future__ import annotations

import os
from typing import NamedTuple

from pmutrace.control.settings import Channel, Context
from pmutrace.errors import Error, did_you_mean
from pmutrace.kernel import tracepoints
from pmutrace.kernel.source import Source
from pmutrace.system import tracefs


class Choice(NamedTuple):
    source: Source
    contexts: tuple[Context, ...]  # besides the channel's


def select(channel: Channel) -> list[Choice]:
    chosen = {}
    for rule in channel.rules:
        for text in rule.name.split(","):
            subsystem, _, name = text.strip().partition(":")
            if "/" in text or not name or not os.path.isdir(f"{tracefs.root()}/events/{subsystem}/{name}"):
                hint = did_you_mean(text, map(":".join, tracefs.tracepoints()))
                raise Error(f"this kernel has no tracepoint {text!r}; {hint or 'see pmutrace list -k'}")
            chosen[subsystem, name] = Choice(tracepoints.source(subsystem, name), rule.contexts)
    return list(chosen.values())
