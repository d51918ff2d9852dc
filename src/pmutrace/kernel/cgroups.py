"""Tell whether a task is in a cgroup, or in one below it."""

from __future__ import annotations

import os

from pmutrace.errors import Error
from pmutrace.kernel import tasks
from pmutrace.kernel.bpf.assembler import R0, R1, R2, R3, Label, Program

_MAX_DEPTH = 32


def _mount_point() -> str:
    with open("/proc/self/mounts", errors="surrogateescape") as file:
        for _, place, filesystem, *_ in map(str.split, file):
            if filesystem == "cgroup2":
                return place.replace("\\040", " ")
    raise Error("tracing a cgroup needs the version 2 hierarchy, and no cgroup2 is mounted")


def folder(name: str) -> str:
    """Where a cgroup is, given that or its path in the hierarchy."""
    root = _mount_point()
    for place in (f"{root}/{name.lstrip('/')}", name):
        if os.path.isdir(place) and os.stat(place).st_dev == os.stat(root).st_dev:
            return place
    raise Error(f"there is no cgroup {name!r} in the version 2 hierarchy, which is at {root}")


def identify(name: str) -> int:
    """The kernel's id for a cgroup."""
    return os.stat(folder(name)).st_ino


def if_inside(p: Program, task: tasks.Task, cgroup: int, inside: Label) -> None:
    outside = Label()
    tasks.follow(p, task, "cgroups.dfl_cgrp", outside)
    p.move(R2, cgroup)
    p.move(R3, _MAX_DEPTH)
    again = p.place(Label())
    p.load(R1, R0, tasks.offset("kn", "cgroup"))
    p.jump_if(R1, "==", 0, outside)
    p.load(R1, R1, tasks.offset("id", "kernfs_node"))
    p.jump_if(R1, "==", R2, inside)
    for hop in (tasks.offset("self.parent", "cgroup"), tasks.offset("cgroup", "cgroup_subsys_state")):
        p.load(R0, R0, hop)
        p.jump_if(R0, "==", 0, outside)
    p.apply(R3, "-", 1)
    p.jump_if(R3, "!=", 0, again)
    p.place(outside)
