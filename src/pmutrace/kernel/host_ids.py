"""Keep a table of the host's id for each thread in the recorder's pid namespace.

Tracepoints give the host's ids, and samples give the namespace's ids. In one trace they must agree.
"""

from __future__ import annotations

import mmap
import os

from pmutrace.kernel import emit, frame, tasks
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, R4, Label, Program
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.kernel.loader import Loader
from pmutrace.kernel.scope import ITERATED_TASK, PID_MAX_LIMIT
from pmutrace.kernel.source import BtfTracepoint
from pmutrace.kernel.tasks import current, subject

_FIRST_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO
_ID_SIZE, _IDS_IN_A_ROW = 4, 1024
_KEY, _NUMBER = frame.SAVED, frame.SAVED + 8


def track(owner: objects.Objects, loader: Loader) -> mmap.mmap | None:
    """Return the table of 32-bit host ids, indexed by the namespace's ids, or None outside a namespace."""
    namespace = os.stat("/proc/self/ns/pid").st_ino
    if namespace == _FIRST_NAMESPACE:
        return None
    table = owner.shared(_ID_SIZE * _IDS_IN_A_ROW, rows=PID_MAX_LIMIT // _IDS_IN_A_ROW)
    # The depth of our namespace. The iterator stores it, since that program runs in the recorder.
    level = owner.shared(8).fd

    p, done = emit.begin(), Label()
    p.load(R0, ARGUMENTS, 0)
    p.store(FRAME, frame.SUBJECT, R0)
    loader.attach("new tasks", BtfTracepoint("task_newtask"), _enter(p, table.fd, level, namespace, done))

    p, done = emit.begin(), Label()
    tasks.member(current, "thread_pid.level")(p)
    p.map_value(R1, level)
    p.store(R1, 0, R0)
    p.load(R0, ARGUMENTS, ITERATED_TASK)
    p.jump_if(R0, "==", 0, done)
    p.store(FRAME, frame.SUBJECT, R0)
    objects.iterate(loader.task_iterator(_enter(p, table.fd, level, namespace, done)))
    return table.memory


def _enter(p: Program, table: int, level: int, namespace: int, done: Label) -> bytes:
    """Finish a program with the code that adds its subject to the table."""

    def at_our_level(part: str) -> None:
        tasks.follow(p, subject, "thread_pid", done)
        tasks.fetch(p, R1, R0, tasks.offset("level", "pid"), 4, keep=(R0,))
        p.map_value(R4, level)
        p.load(R4, R4, 0)
        p.jump_if(R1, "<", R4, done)
        tasks.upid(p, part)

    at_our_level("ns")
    p.address(R3, R0, tasks.offset("ns.inum", "pid_namespace"))
    tasks.read_memory(p, 4)
    p.move(R1, namespace)
    p.jump_if(R0, "!=", R1, done)
    at_our_level("nr")
    p.store(FRAME, _NUMBER, R0)
    p.apply(R0, "/", _IDS_IN_A_ROW)
    p.store(FRAME, _KEY, R0, 4)
    p.map(R1, table)
    p.address(R2, FRAME, _KEY)
    p.call("map_lookup_elem")
    p.jump_if(R0, "==", 0, done)
    p.load(R1, FRAME, _NUMBER)
    p.apply(R1, "&", _IDS_IN_A_ROW - 1)
    p.apply(R1, "*", _ID_SIZE)
    p.apply(R0, "+", R1)
    p.move(R2, R0)
    tasks.fetch(p, R0, subject(p), tasks.offset("pid"), 4, keep=(R2,))
    p.store(R2, 0, R0, _ID_SIZE)
    p.place(done)
    return p.finish(0)
