"""Preload the tracer's library into a native program."""

from __future__ import annotations

import os
import stat
from importlib.machinery import EXTENSION_SUFFIXES

from pmutrace import _native
from pmutrace.errors import Error
from pmutrace.system import loader
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


class Obstacle(NamedTuple):
    """Why a program will not load the library."""

    cause: str
    # Whether to set LD_PRELOAD anyway, for its children. Some loaders would print an error or stop.
    may_preload: bool = True

    def describe(self, name: str) -> str:
        return f"the tracepoints and spans of {name} cannot be recorded: {self.cause}"


def obstacle(path: str, uid: int | None = None, gid: int | None = None) -> Obstacle | None:
    """Why the program at `path` will not load the library, or None if it will.

    `uid` and `gid` are those that it is started with, if they differ from ours.
    """
    program, own = loader.read_program(path), loader.own_program()
    if not (program and own):
        return None
    if program.machine != own.machine:
        return Obstacle("it is built for another kind of processor, or for 32 bits", may_preload=False)
    if not program.loader:
        return Obstacle("it is linked statically")
    if own.loader and os.path.basename(program.loader) != os.path.basename(own.loader):
        return Obstacle("it is built for another C library", may_preload=False)
    if os.statvfs(path).f_flag & os.ST_NOSUID:
        return None
    status = os.stat(path)
    uid, gid = os.getuid() if uid is None else uid, os.getgid() if gid is None else gid
    if status.st_mode & stat.S_ISUID and status.st_uid != uid:
        return Obstacle("it is setuid, so the loader preloads nothing")
    if status.st_mode & stat.S_ISGID and status.st_gid != gid:
        return Obstacle("it is setgid, so the loader preloads nothing")
    if uid and _has_capabilities(path):
        return Obstacle("its file has capabilities, so the loader preloads nothing")
    return None


def _has_capabilities(path: str) -> bool:
    try:
        return bool(os.getxattr(path, "security.capability"))
    except OSError:
        return False


def uses_lttng(path: str) -> bool:
    """Whether a program loads LTTng-UST at its start, by itself or through another library."""
    program = loader.read_program(path)
    if program and program.loader:
        return any(name.startswith("liblttng-ust") for name in loader.libraries(path))
    return "liblttng-ust" in os.environ.get("LD_PRELOAD", "")


def header_folder() -> str:
    return os.path.abspath(f"{_native.__path__[0]}/../include")


def library() -> str:
    """The library's path.

    It has an extension module's name because it is built as one, but it uses no Python.
    """
    return os.path.abspath(f"{_native.__path__[0]}/preload{EXTENSION_SUFFIXES[0]}")


def environment(given: Mapping[str, str]) -> dict[str, str]:
    """The variables to change in `given`, so that its programs load the library."""
    path = library()
    if ":" in path:
        raise Error(f"{path} cannot be preloaded: install pmutrace in a folder with no ':' in its name")
    # By default, AddressSanitizer ends a program in which it is not the first library.
    first = {"LD_PRELOAD": path, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    if " " in path:  # The loader splits LD_PRELOAD at spaces.
        first["LD_LIBRARY_PATH"], first["LD_PRELOAD"] = os.path.split(path)
    return {name: ":".join(filter(None, [value, given.get(name)])) for name, value in first.items()}
