"""Generate the code that gives a user or group id as the task's own user namespace sees it.

The searches use arithmetic instead of branches, because older verifiers refuse a program with that many
paths.
"""

from __future__ import annotations

from pmutrace.kernel import frame, tasks
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, Label, Program
from pmutrace.kernel.values import Emit
from pmutrace.system import sysfs

# A uid_gid_map holds up to this many extents inline. With more, up to 340, it points to an array that is
# sorted by the host's ids.
_INLINE_EXTENTS = 5
_FIRST_STEP = 256
# struct uid_gid_extent, once it is on the stack
_EXTENT_SIZE = 12
_FIRST, _HOST_FIRST, _COUNT = frame.SCRATCH, frame.SCRATCH + 4, frame.SCRATCH + 8
# The state of a search. _ID and _RESULT have 4 bytes each.
_EXTENTS, _LEFT, _STEP, _ID, _RESULT = (frame.SAVED + at for at in (0, 8, 16, 24, 28))


def virtual_id(name: str) -> Emit:
    kind = name[-3:]
    overflow = int(sysfs.read(f"/proc/sys/kernel/overflow{kind}") or 65534)

    def in_map(member: str) -> int:
        return tasks.offset(f"{kind}_map.{member}", "user_namespace")

    def load(p: Program) -> None:
        nested, sorted_, search, unmapped, done = (Label() for _ in range(5))
        tasks.member(tasks.current, f"cred.{name}")(p)
        p.store(FRAME, _ID, R0, 4)
        tasks.follow(p, tasks.current, "cred.user_ns", unmapped)
        tasks.fetch(p, R1, R0, tasks.offset("level", "user_namespace"), 4, keep=(R0,))
        p.jump_if(R1, "!=", 0, nested)
        p.load(R0, FRAME, _ID, 4)
        p.jump(done)

        p.place(nested)
        tasks.fetch(p, R1, R0, in_map("nr_extents"), 4, keep=(R0,))
        p.store(FRAME, _LEFT, R1)
        p.jump_if(R1, ">", _INLINE_EXTENTS, sorted_)
        p.apply(R0, "+", in_map("extent"))
        p.store(FRAME, _EXTENTS, R0)
        p.jump(search)
        p.place(sorted_)
        p.address(R3, R0, in_map("reverse"))
        tasks.read_memory(p, 8)
        p.store(FRAME, _EXTENTS, R0)
        _bisect(p)
        p.place(search)
        _try_extents(p, overflow)
        tasks.otherwise(p, unmapped, overflow, done)
        p.place(done)

    return load


def _fetch_extent(p: Program) -> None:
    """Copy the extent whose index is in _STEP."""
    p.load(R0, FRAME, _STEP)
    p.apply(R0, "*", _EXTENT_SIZE)
    p.load(R3, FRAME, _EXTENTS)
    p.apply(R3, "+", R0)
    p.address(R1, FRAME, frame.SCRATCH)
    p.move(R2, _EXTENT_SIZE)
    p.call("probe_read_kernel")


def _bisect(p: Program) -> None:
    """Advance to the last extent that begins at or below the id."""
    p.move(R0, _FIRST_STEP)
    p.store(FRAME, _STEP, R0)
    again = p.place(Label())
    _fetch_extent(p)
    # R1 becomes the step if step < left and host_first <= id, and otherwise 0.
    p.load(R0, FRAME, _STEP)
    p.load(R3, FRAME, _LEFT)
    p.load(R1, FRAME, _HOST_FIRST, 4)
    p.load(R2, FRAME, _ID, 4)
    p.apply(R1, "-", R2)
    p.apply(R1, "-", 1)
    p.move(R2, R0)
    p.apply(R2, "-", R3)
    p.apply(R1, "&", R2)
    p.apply(R1, ">>", 63)
    p.apply(R1, "*", R0)

    p.apply(R3, "-", R1)
    p.store(FRAME, _LEFT, R3)
    p.apply(R1, "*", _EXTENT_SIZE)
    p.load(R2, FRAME, _EXTENTS)
    p.apply(R2, "+", R1)
    p.store(FRAME, _EXTENTS, R2)
    p.apply(R0, ">>", 1)
    p.store(FRAME, _STEP, R0)
    p.jump_if(R0, "!=", 0, again)


def _try_extents(p: Program, overflow: int) -> None:
    """Leave in R0 what the first few extents map the id to."""
    p.store(FRAME, _RESULT, overflow, 4)
    p.move(R0, 0)
    again = p.place(Label())
    p.store(FRAME, _STEP, R0)
    _fetch_extent(p)
    p.load(R0, FRAME, _ID, 4)
    p.load(R1, FRAME, _HOST_FIRST, 4)
    p.apply(R0, "-", R1)
    p.extend(R0, 4, signed=False)
    # R1 becomes all ones if id - host_first < count and step < left, and otherwise 0.
    p.move(R1, R0)
    p.load(R2, FRAME, _COUNT, 4)
    p.apply(R1, "-", R2)
    p.load(R2, FRAME, _STEP)
    p.load(R3, FRAME, _LEFT)
    p.apply(R2, "-", R3)
    p.apply(R1, "&", R2)
    p.apply(R1, "s>>", 63)

    p.load(R2, FRAME, _FIRST, 4)
    p.apply(R0, "+", R2)
    p.load(R2, FRAME, _RESULT, 4)
    p.apply(R0, "^", R2)
    p.apply(R0, "&", R1)
    p.apply(R0, "^", R2)
    p.store(FRAME, _RESULT, R0, 4)
    p.load(R0, FRAME, _STEP)
    p.apply(R0, "+", 1)
    p.jump_if(R0, "<", _INLINE_EXTENTS, again)
    p.load(R0, FRAME, _RESULT, 4)
