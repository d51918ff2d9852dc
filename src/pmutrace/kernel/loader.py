"""Load programs into the kernel and attach them to their hooks."""

from __future__ import annotations

import errno
import os

from pmutrace.counting.diagnosis import diagnose, diagnose_bpf
from pmutrace.errors import Error
from pmutrace.events.event import Event
from pmutrace.kernel import features
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.source import BtfTracepoint, Hook, Probe, Tracepoint
from pmutrace.system import btf

_PERF_TYPE_TRACEPOINT = 2
_SEMAPHORE_SHIFT = 32  # A probe's config has the semaphore in its high half. Bit 0 asks for a return probe.
_ENOTSUPP = 524


class Loader:
    def __init__(self, owner: objects.Objects) -> None:
        self._owner = owner
        self._attached: list[int] = []

    def _load(self, what: str, kind: objects.Kind, code: bytes, btf_id: int = 0) -> int:
        try:
            return self._owner.load(kind, code, btf_id)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EINVAL, errno.E2BIG, errno.EFAULT):
                raise Error(f"cannot record {what}: {diagnose_bpf(error)}") from None
            raise too_complex(what) from error

    def load(self, what: str, hook: Hook, code: bytes) -> int:
        if isinstance(hook, BtfTracepoint):
            return self._load(what, objects.BTF_TRACEPOINT, code, btf.kernel().tracepoint(hook.name))
        return self._load(what, objects.PROBE if isinstance(hook, Probe) else objects.TRACEPOINT, code)

    def attach(self, what: str, hook: Hook, code: bytes) -> None:
        program = self.load(what, hook, code)
        if isinstance(hook, BtfTracepoint):
            self._owner.attach_btf_tracepoint(program)
        else:
            try:
                self._attach_event(program, hook)
            except OSError as error:
                raise Error(f"cannot record {what}: {_attach_failure(error, hook)}") from None
        self._attached.append(program)

    def _attach_event(self, program: int, hook: Hook) -> None:
        if isinstance(hook, Tracepoint):
            self._owner.attach_event(program, _PERF_TYPE_TRACEPOINT, hook.id)
        elif isinstance(hook, Probe):
            from pmutrace.kernel.functions import pmu_type

            config = hook.semaphore << _SEMAPHORE_SHIFT | hook.on_return
            self._owner.attach_event(
                program, pmu_type(hook.pmu), config, os.fsencode(hook.place), hook.offset
            )

    def task_iterator(self, code: bytes) -> int:
        target = btf.kernel().function("bpf_iter_task")
        return self._owner.attach_iterator(self._load("the list of tasks", objects.ITERATOR, code, target))

    def skipped_hits(self) -> int | None:
        """How often the kernel skipped a program because another was running, or None if that is unknown."""
        if not features.counts_skipped_hits():
            return None
        return sum(objects.recursion_misses(program) for program in self._attached)


def too_complex(what: str) -> Error:
    return Error(
        f"cannot record {what}: this kernel does not accept the program for it\n"
        "  try a simpler filter or fewer contexts; if it has neither, please report this with 'uname -r'"
    )


def _attach_failure(error: OSError, hook: Hook) -> str:
    if isinstance(hook, Probe) and error.errno in (errno.ENOENT, errno.EINVAL, errno.EILSEQ, _ENOTSUPP):
        place = f"{hook.place}+{hook.offset:#x}".lstrip("+")
        return f"the kernel cannot probe {place}: it is not there, or no probe may be put on that instruction"
    if error.errno == errno.E2BIG:
        return "it has as many BPF programs as the kernel allows; stop another tracer"
    if error.errno in (errno.EINVAL, errno.ENOENT):
        return f"the kernel attaches no program there ({os.strerror(error.errno)})"
    event = Event(type=_PERF_TYPE_TRACEPOINT, pmu=hook.pmu if isinstance(hook, Probe) else "tracepoint")
    return diagnose(error, event, -1, min(os.sched_getaffinity(0)))[1]
