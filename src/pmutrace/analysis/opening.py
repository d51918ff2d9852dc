"""Open a trace for a user: the reader's events, with what the layers above it add."""

from __future__ import annotations

import os

from pmutrace.analysis.stacks import Stacks
from pmutrace.trace.trace import Trace


def open_trace(path: str | os.PathLike[str]) -> Trace:
    """Open a perf.data file, or the CTF traces in a folder and below it, whoever wrote them."""
    return Trace(path, Stacks)
