"""Choose the file that a user-space probe goes on."""

from __future__ import annotations

import os
import re

from pmutrace.errors import Error
from pmutrace.symbols.targets import Target, installed_library
from pmutrace.system.launch import find_program


def split(text: str) -> tuple[str, str]:
    """Split PATH:REST. Both parts may contain colons."""
    colons = [at for at, sign in enumerate(text) if sign == ":"]
    at = next((at for at in colons if os.path.isfile(text[:at])), colons[0] if colons else len(text))
    return text[:at], text[at + 1 :]


def find(place: str, target: Target, warnings: list[str]) -> list[str]:
    """Find the files that `place` names, and prefer those that the target has mapped.

    A probe is attached to an inode. On another copy of the file it would never be hit.
    """
    is_path = "/" in place or os.path.isfile(place)
    if mapped := target.at(os.path.abspath(place)) if is_path else target.called(place):
        return mapped
    path = os.path.abspath(place if is_path else _installed(place))
    if not os.path.isfile(path):
        raise Error(f"cannot probe {place}: there is no such file")
    if target.files and not target.maps(path) and (warning := _why_missed(path, target)):
        warnings.append(warning)
    return [path]


def _installed(name: str) -> str:
    try:
        return find_program(name)
    except Error:
        if libraries := installed_library(name):
            return libraries[0]
        raise Error(
            f"cannot probe {name}: it is neither a file here, a program on PATH nor an installed library"
        ) from None


def _why_missed(path: str, target: Target) -> str | None:
    who = target.program or f"pid {', '.join(map(str, target.pids))}"
    short = re.sub(r"(-[\d.]+)?\.so(\.\d+)*$", "", os.path.basename(path))
    if others := [known for known, reach in target.files if reach in target.called(short)]:
        return f"a probe on {path} will not be hit by {who}, which uses {others[0]}: probe that file instead"
    if target.pids:
        return f"{who} has not mapped {path}: a probe there is not hit unless that is loaded or run later"
    if target.is_closed():
        return f"a probe on {path} cannot be hit: {who} neither loads nor runs that file"
    return None
