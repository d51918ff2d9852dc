"""The per-CPU counters behind a run's counter contexts."""

from __future__ import annotations

from collections.abc import Sequence

from pmutrace.control.settings import Context
from pmutrace.counting.contexts import open_cpu
from pmutrace.errors import Error
from pmutrace.kernel.bpf import objects
from pmutrace.trace.model import Counter


class Counters:
    """Each is opened once, however many channels read it: a PMU has few to give."""

    def __init__(self, owner: objects.Objects, cpus: Sequence[int]) -> None:
        self._owner, self._cpus = owner, cpus
        self._opened: dict[str, tuple[int, Counter]] = {}

    def open(self, context: Context) -> tuple[int, Counter]:
        """The array that programs read the counter through, and its description."""
        if context.source not in self._opened:
            fds, counter = open_cpu(context, self._cpus)
            if not fds:
                raise Error(f"cannot open the counter {context.text!r}: none of the chosen CPUs has it")
            for fd in fds.values():
                self._owner.own(fd)
            self._opened[context.source] = self._owner.by_cpu(objects.PERF_EVENT_ARRAY, fds), counter
        array, counter = self._opened[context.source]
        return array, counter._replace(field=context.field)
