"""Probe for what only some kernels can do."""

from __future__ import annotations

import errno
from functools import cache

from pmutrace.errors import Error
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.bpf.assembler import Program
from pmutrace.system import btf


def try_helper(name: str) -> None:
    """Load a program that calls a helper with no arguments. Raises OSError."""
    p, owner = Program(), objects.Objects()
    p.call(name)
    try:
        owner.load(objects.TRACEPOINT, p.finish(1))
    finally:
        owner.close()


def has_typed_task() -> bool:
    """Whether programs can follow the running task's pointers with plain loads (Linux 5.11, 3ca1032ab7ab)."""
    return has_helper("get_current_task_btf")


@cache
def has_helper(name: str) -> bool:
    try:
        try_helper(name)
    except OSError as error:
        return error.errno != errno.EINVAL
    return True


def counts_skipped_hits() -> bool:
    """Whether the kernel counts a tracepoint's hit that it skips (Linux 6.7, dd8657894c11).

    Only a real skip would show that, so this looks for a member that the same series of patches added.
    """
    try:
        btf.kernel().member("bpf_link_info", "kprobe_multi.missed")
    except Error:
        return False
    return True
