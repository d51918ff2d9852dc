"""Say what is missing for the kernel domain, before anything is built on it."""

from __future__ import annotations

import errno
import os

from pmutrace.counting.diagnosis import diagnose_bpf
from pmutrace.errors import Error
from pmutrace.kernel import emit
from pmutrace.kernel.bpf import objects
from pmutrace.system import btf

_OLDEST = (5, 11)
_COUNTS_SKIPPED_HITS = (6, 7)


def check() -> None:
    """Load the least program that uses the newest helper that we need."""
    owner = objects.Objects()
    try:
        owner.load(objects.TRACEPOINT, emit.begin().finish(1))
    except OSError as error:
        cause = diagnose_bpf(error)
        if error.errno not in (errno.EPERM, errno.EACCES, errno.ENOSYS):
            if _release() < _OLDEST:
                cause = f"they need Linux 5.11 or later, and this is {os.uname().release}"
            else:
                btf.kernel()
        raise Error(f"cannot record kernel events: {cause}") from None
    finally:
        owner.close()
    btf.kernel()


def counts_skipped_hits() -> bool:
    """Whether the kernel counts a tracepoint's hit that it skips. No probe can tell but a real skip."""
    return _release() >= _COUNTS_SKIPPED_HITS


def _release() -> tuple[int, ...]:
    return tuple(int(part) for part in os.uname().release.replace("-", ".").split(".")[:2] if part.isdigit())
