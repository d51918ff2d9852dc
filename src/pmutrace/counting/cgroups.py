"""Find cgroups in the hierarchy that perf events follow."""

from __future__ import annotations

import os
import re

from pmutrace.counting import host
from pmutrace.errors import Error

_PATTERN_CHARACTERS = "{}[]()|*+?^$"


def _root() -> str:
    """The version 1 hierarchy that has the perf_event controller, or else version 2."""
    mounts = [line.split() for line in host.text_of(f"{host.PROC}/self/mounts").splitlines()]
    found = [mount[1] for mount in mounts if mount[2] == "cgroup" and "perf_event" in mount[3].split(",")]
    found += [mount[1] for mount in mounts if mount[2] == "cgroup2"]
    if not found:
        raise Error(
            "counting in a cgroup needs cgroup2, or the perf_event controller, and neither is mounted"
        )
    return found[0].replace("\\040", " ")


def open_folder(name: str) -> int:
    """A descriptor for a cgroup, given its path in the hierarchy or in the file system."""
    root = _root()
    for place in (f"{root}/{name.lstrip('/')}", name):
        if os.path.isdir(place) and os.stat(place).st_dev == os.stat(root).st_dev:
            return os.open(place, os.O_RDONLY)
    raise Error(f"there is no cgroup {name!r} in the hierarchy at {root}")


def matching(text: str) -> list[str]:
    """The cgroups in a comma-separated list.

    If one entry is a regular expression, all are treated as such.
    """
    words = [word.strip() for word in text.split(",") if word.strip()]
    if any(character in text for character in _PATTERN_CHARACTERS):
        root = _root()
        names = sorted(folder[len(root) + 1 :] or "/" for folder, _, _ in os.walk(root))
        try:
            words = [name for word in words for name in filter(re.compile(word).search, names)]
        except re.error as error:
            raise Error(f"{text!r} is not a list of regular expressions: {error}") from None
    if not words:
        raise Error(f"no cgroup matches {text!r}")
    return list(dict.fromkeys(words))
