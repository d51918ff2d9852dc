"""What pmutrace/isolation.py cannot do in Python."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

def with_spare_frames(function: _Function, /) -> _Function:
    """Let a function or method run past the recursion limit. Other threads and the limit do not change."""

def original_names(module: object, /) -> dict[str, Any] | None:
    """A C module's names, with each function as it was compiled. None if it is not a C module."""

def exception_finder(builtins: dict[str, Any], stand_in: type, /) -> Callable[[str], Any]:
    """A function that gives `builtins[name]`, or `stand_in` while its caller catches a foreign exception.

    An exception is foreign if it passed a frame whose builtins are neither `builtins` nor the caller's.
    This is in C so that no signal handler runs inside it.
    """

def run_file(name: str, path: str, builtins: ModuleType, /) -> ModuleType:
    """Make a module from a source file, with spare frames, the original builtins, and no importlib."""
