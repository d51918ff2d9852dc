"""Find a cgroup in the version 2 hierarchy."""

from __future__ import annotations

import os

from pmutrace.errors import Error


def _mount_point() -> str:
    with open("/proc/self/mounts", errors="surrogateescape") as file:
        for _, place, filesystem, *_ in map(str.split, file):
            if filesystem == "cgroup2":
                return place.replace("\\040", " ")
    raise Error("tracing a cgroup needs the version 2 hierarchy, and no cgroup2 is mounted")


def folder(name: str) -> str:
    """The folder of a cgroup. `name` is its path in the hierarchy, or already its folder."""
    root = _mount_point()
    for place in (f"{root}/{name.lstrip('/')}", name):
        if os.path.isdir(place) and os.stat(place).st_dev == os.stat(root).st_dev:
            return place
    raise Error(f"there is no cgroup {name!r} in the version 2 hierarchy, which is at {root}")


def identify(name: str) -> int:
    """The kernel's id for a cgroup."""
    return os.stat(folder(name)).st_ino
