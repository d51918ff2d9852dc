"""Python's binding of the tracer's core. Importing it joins the runs that are posted for this process."""

from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

MAX_CONTEXTS: int
PLAN_MAGIC: str
PLAN_VERSION: int
STATE_VERSION: int
LEDGER_SIZE: int

providers: dict[str, object]  # By PROVIDER:NAME, a ContextVar or a callable.

def start(decorate: Callable[[Any, str, dict[str, object]], object], /) -> None:
    """Hook the interpreter for what the runs want. A span calls `decorate` when it is used as a decorator."""

def refresh(places: bytes, /) -> None:
    """Read the plans on all known boards now. `places` has the paths of more boards, one on each line."""

def records_calls() -> bool: ...
def mute_calls(is_muted: bool, /) -> None:
    """Stop or restart the recording of this thread's calls. Do both from the same frame."""

def watch_logging(logging: object, /) -> None:
    """Wrap this module's Logger, so that its records can be events."""

def tracepoint(name: str, /, **fields: type) -> Callable[..., None]: ...

class span:
    def __init__(self, name: str, /, **fields: object) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def __aenter__(self) -> Awaitable[Self]: ...
    def __aexit__(self, *exception: object) -> Awaitable[None]: ...
    def set(self, /, **fields: object) -> None: ...
    def __call__(self, function: _Function, /) -> _Function: ...

def hold_ledger(fd: int, /) -> object:
    """Map a ledger of this user's for as long as the result lives. That also keeps a lock on the file."""

def seal_ledger(held: object, /) -> None: ...
def set_plan_serial(held: object, serial: int, /) -> None: ...
def read_own_work(held_or_bytes: object, /) -> tuple[int, bytes, int]:
    """The ns that went into making room for events, what pauses left out, and the number of skipped calls.

    The bytes have a u64 for each counter.
    """

def read_ledger(held_or_bytes: object, /) -> tuple[int, list[tuple[bytes, int]], int]:
    """Return the number of lost events, each note's text and errno, and the number of dropped notes."""
