"""Put the tracer's library into a native program."""

from __future__ import annotations

import os
from importlib.machinery import EXTENSION_SUFFIXES

from pmutrace import _native
from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def library() -> str:
    """It is built like an extension module, so it is named like one. It has no Python in it."""
    return os.path.abspath(f"{_native.__path__[0]}/preload{EXTENSION_SUFFIXES[0]}")


def environment(given: Mapping[str, str]) -> dict[str, str]:
    """The variables to change in `given`, so that its programs load the library."""
    path = library()
    if ":" in path:
        raise Error(f"{path} cannot be preloaded: install pmutrace in a folder with no ':' in its name")
    # AddressSanitizer would end a program in which it is not the first library.
    first = {"LD_PRELOAD": path, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    if " " in path:  # The loader splits LD_PRELOAD there.
        first["LD_LIBRARY_PATH"], first["LD_PRELOAD"] = os.path.split(path)
    return {name: ":".join(filter(None, [value, given.get(name)])) for name, value in first.items()}
