"""Write a result so that its file is either whole or as it was before."""

from __future__ import annotations

import contextlib
import os
import sys

from pmutrace.errors import Error
from pmutrace.trace.formats import is_perf_data

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import BinaryIO

STANDARD_OUTPUT = "-"
_UNFINISHED_PREFIX = ".pmutrace-unfinished-"


def check(path: str) -> None:
    """Refuse, before any long work, a path where no file can go."""
    if not path.strip():
        raise Error("the output's name is empty: give a file to write")
    if os.path.isdir(path) or path.endswith(os.sep):
        raise Error(f"{path} names a folder: give a file to write")
    if _is_stream(path):
        return
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise Error(f"cannot write {path}: there is no folder {folder}; create it first")
    if not os.access(folder, os.W_OK | os.X_OK) or (os.path.exists(path) and not os.access(path, os.W_OK)):
        raise Error(f"cannot write {path}: permission denied; choose another place")
    # CTF readers take every file beside the metadata for a stream.
    if os.path.isfile(os.path.join(folder, "metadata")):
        raise Error(f"{folder} holds a trace, which another file would make unreadable: write elsewhere")
    if is_perf_data(path):
        raise Error(f"{path} is a recording of perf's, which would be lost: give another file to write")


@contextlib.contextmanager
def create(path: str) -> Iterator[BinaryIO]:
    """A file that replaces `path` if the `with` block ends with no exception."""
    check(path)
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        return
    if _is_stream(path):
        with open(path, "wb") as file:
            yield file
        return
    final = os.path.realpath(path)
    unfinished = os.path.join(os.path.dirname(final), _UNFINISHED_PREFIX + os.urandom(8).hex())
    try:
        with open(unfinished, "xb") as file:
            if os.path.exists(final):
                os.fchmod(file.fileno(), os.stat(final).st_mode & 0o777)
            yield file
        os.replace(unfinished, final)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(unfinished)


def tidy(folder: str) -> None:
    """Remove the unfinished files that killed writers left in a folder."""
    for name in os.listdir(folder):
        if name.startswith(_UNFINISHED_PREFIX):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))


def _is_stream(path: str) -> bool:
    return path == STANDARD_OUTPUT or (os.path.exists(path) and not os.path.isfile(path))
