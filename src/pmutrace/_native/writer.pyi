"""The per-event path of the user domain. pmutrace.agent.runtime holds its policy."""

from collections.abc import Awaitable, Callable
from types import ModuleType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

MAX_FIELDS: int
MAX_CONTEXTS: int

providers: dict[str, object]  # By PROVIDER:NAME, a ContextVar or a callable.

def attach(runtime: ModuleType, /) -> None: ...
def attach_spans(spans: ModuleType, /) -> None: ...
def collection_callback(begin: Source, end: Source, /) -> Callable[..., None]:
    """One for gc.callbacks."""

def watch(pages: list[bytes], /) -> None:
    """From now on, call the runtime's `refresh` when one of these pages changes, appears or is replaced."""

def refresh() -> None: ...
def is_recording() -> bool: ...

class Source:
    """A kind of event."""

    kind: str  # "tracepoint", "span", "call", "logging" or "gc"
    selector: str  # What rules match.
    name: str
    fields: tuple[str, ...]
    codes: str  # One `enum code` for each field.
    level: int

    def __init__(
        self, kind: str, selector: str, name: str, fields: tuple[str, ...], codes: str, level: int = 0, /
    ) -> None: ...
    def emit(self, /, *values: object, **named: object) -> None:
        """Never raises."""

    def enabled(self) -> bool: ...

class Stream:
    """One channel's events from this process. Until it is opened, they are lost."""

    unreported: int  # Lost events that no file tells of.

    def __init__(
        self,
        counter_count: int,
        open_reader: Callable[[], object],
        ring_size: int,
        tracefile_size: int,
        tracefile_count: int,
        max_size: int,
        /,
    ) -> None:
        """`open_reader` gives the calling thread a counters.Reader. A size of 0 turns a feature off."""

    def open(self, state_path: bytes, stem: bytes, /) -> None:
        """Events go to files named `stem` and a number."""

    def set_task_switch(self, binding: Binding, /) -> None: ...
    def close(self) -> None: ...

class Binding:
    """How one source's events go into one stream. With a negative id, they are counted as lost."""

    def __init__(
        self, stream: Stream, id: int, contexts: tuple[tuple[str, int, str], ...], filter: object, /
    ) -> None: ...

class span:
    def __init__(self, name: str, /, **fields: object) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...
    def __aenter__(self) -> Awaitable[None]: ...
    def __aexit__(self, *exception: object) -> Awaitable[None]: ...
    def __call__(self, function: _Function, /) -> _Function: ...

def choose_calls(
    call: Source,
    resume: Source,
    leave: Source,
    yield_: Source,
    include: tuple[bytes, ...],
    exclude: tuple[bytes, ...],
    max_depth: int,
    c_functions: bool,
    disable: object,
    /,
) -> None: ...

# Python 3.11
def profile(*event: object) -> None:
    """Install the profile hook in this thread."""

# From Python 3.12 on: callbacks for sys.monitoring.
def on_start(*event: object) -> object: ...
def on_resume(*event: object) -> object: ...
def on_throw(*event: object) -> object: ...
def on_return(*event: object) -> object: ...
def on_yield(*event: object) -> object: ...
def on_unwind(*event: object) -> object: ...
def on_c_call(*event: object) -> object: ...
def on_c_return(*event: object) -> object: ...
