"""Check that this machine can record kernel events, and say what is missing if it cannot."""

from __future__ import annotations

import errno
import mmap
import os

from pmutrace.counting import host
from pmutrace.counting.diagnosis import LOCKED_DOWN, diagnose_bpf
from pmutrace.errors import Error
from pmutrace.kernel import features
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.bpf.assembler import FRAME, R1, R2, R3, Program
from pmutrace.kernel.frame import SCRATCH
from pmutrace.system import btf


def check() -> None:
    try:
        features.try_helper("get_current_task")
    except OSError as error:
        raise _refused(diagnose_bpf(error)) from None
    btf.kernel()
    owner = objects.Objects()
    try:
        owner.ring(mmap.PAGESIZE)
    except OSError as error:
        owner.close()
        if error.errno != errno.EINVAL:
            raise _refused(diagnose_bpf(error)) from None
        release = os.uname().release
        raise _refused(f"they need Linux 5.10 or later, and this is {release}") from None
    try:
        owner.load(objects.TRACEPOINT, _reading_memory())
    except OSError as error:
        # Every kernel that has rings has this helper, unless lockdown hides it. The lockdown mode is "" when
        # securityfs is not mounted.
        is_hidden = error.errno == errno.EINVAL and host.lockdown() in ("", "confidentiality")
        raise _refused(LOCKED_DOWN if is_hidden else diagnose_bpf(error)) from None
    finally:
        owner.close()


def _reading_memory() -> bytes:
    p = Program()
    p.address(R1, FRAME, SCRATCH)
    p.move(R2, 8)
    p.move(R3, 0)
    p.call("probe_read_kernel")
    return p.finish(1)


def _refused(cause: str) -> Error:
    return Error(f"cannot record kernel events: {cause}")
