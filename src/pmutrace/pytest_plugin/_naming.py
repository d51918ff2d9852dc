"""How a test is named in a baseline and on a command line."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    import pytest

_PROJECT_FILES = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py", ".git")


def identify(item: pytest.Item) -> tuple[str, str]:
    """The project's folder, and the test's name within it.

    That is usually the node id. But pytest picks its rootdir before it knows our options, so it mistakes an
    existing baseline for a test path. The node ids of a run that saves and one that compares can then differ.
    """
    configuration = item.config.inipath
    if configuration and item.path.is_relative_to(configuration.parent):
        root = configuration.parent
    else:
        root = _project_above(item.path.parent) or item.config.invocation_params.dir
    return str(root), relative_to(root, item)


def relative_to(folder: Path, item: pytest.Item) -> str:
    within = item.nodeid.partition("::")[2]
    if item.name in within:  # pytest-xdist appends "@" and the test's group.
        within = within[: within.rindex(item.name) + len(item.name)]
    return f"{os.path.relpath(item.path, folder)}::{within}"


def of_call(test: str, number: int) -> str:
    """The name of a test's first, second or later use of `counters`."""
    return test if number == 1 else f"{test} #{number}"


def owner(name: str) -> str:
    """The reverse of `of_call`: the test's name without a number."""
    test, _, number = name.rpartition(" #")
    return test if test and number.isdecimal() else name


@functools.cache
def _project_above(folder: Path) -> Path | None:
    for candidate in (folder, *folder.parents):
        if any(os.path.exists(candidate / name) for name in _PROJECT_FILES):
            return candidate
    return None
