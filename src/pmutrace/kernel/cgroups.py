"""Tell whether a task is in a cgroup, or in one below it."""

from __future__ import annotations

from pmutrace.kernel import tasks
from pmutrace.kernel.bpf.assembler import R0, R1, R2, R3, Label, Program

_MAX_DEPTH = 32


def if_inside(p: Program, task: tasks.Task, cgroup: int, inside: Label) -> None:
    outside = Label()
    tasks.follow(p, task, "cgroups.dfl_cgrp", outside)
    p.move(R3, _MAX_DEPTH)
    again = p.place(Label())
    tasks.fetch(p, R1, R0, tasks.offset("kn", "cgroup"), keep=(R0, R3))
    p.jump_if(R1, "==", 0, outside)
    tasks.fetch(p, R1, R1, tasks.offset("id", "kernfs_node"), keep=(R0, R3))
    p.move(R2, cgroup)
    p.jump_if(R1, "==", R2, inside)
    for hop in (tasks.offset("self.parent", "cgroup"), tasks.offset("cgroup", "cgroup_subsys_state")):
        tasks.fetch(p, R0, R0, hop, keep=(R3,))
        p.jump_if(R0, "==", 0, outside)
    p.apply(R3, "-", 1)
    p.jump_if(R3, "!=", 0, again)
    p.place(outside)
