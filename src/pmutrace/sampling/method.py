"""Choose how samples get the user side of their stacks: the best way that privilege and the kernel allow."""

from __future__ import annotations

import resource

from pmutrace.counting import host
from pmutrace.sampling.plan import Plan

# Without CAP_IPC_LOCK a user may lock 516 KiB for each CPU, which the side band shares, and RLIMIT_MEMLOCK.
_LARGE_RING, _SMALL_RING = 4 << 20, 256 << 10
_SMALLEST_COPY, _USUAL_COPY = 8 << 10, 32 << 10
_COPIES_IN_RING = 64


def ring_size(plans: list[Plan], cpus: int) -> int:
    """For a channel that names none."""
    has_stacks = any(each.is_mixed for each in plans)
    if host.holds(host.CAP_IPC_LOCK):
        return _LARGE_RING * (2 if has_stacks else 1)
    if not has_stacks:
        return _SMALL_RING
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    room = _LARGE_RING if limit == resource.RLIM_INFINITY else limit * 3 // 4 // cpus
    return 1 << min(max(room, _SMALL_RING), _LARGE_RING).bit_length() - 1


def use_copies(plans: list[Plan], ring: int) -> list[str]:
    """Have the kernel copy the top of the stack into each sample. Returns what the summary must say."""
    mixed = [each for each in plans if each.is_mixed]
    for each in mixed:
        each.use_copies(min(max(ring // _COPIES_IN_RING, _SMALLEST_COPY), _USUAL_COPY, ring // 4))
    return []
