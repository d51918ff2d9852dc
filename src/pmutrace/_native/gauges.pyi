"""What the gauges of Python's own work need from C. Callers of the slot functions must hold a lock."""

from collections.abc import Callable

def is_main_interpreter() -> bool: ...
def newest_thread() -> int:
    """The id of the newest thread state. Threads that start later have higher ids."""

def open_slot(after: int | None, /) -> int | None:
    """Count the bytecodes of this thread, and of those newer than `after`. None if no slot is free."""

def close_slot(slot: int, /) -> tuple[int, int] | None:
    """The bytecodes of this thread and of the others, or None if another trace function was in the way."""

def on_instruction(*args: object) -> None:
    """The callback for sys.monitoring. Python 3.11 has none, and there an open slot traces its threads."""

def uncounted(function: Callable[[], None], /) -> Callable[[], None]:
    """The same function, with its bytecodes left out of every slot."""

def start_tracemalloc(start: Callable[[], None], /) -> None:
    """Call `start`, and leave the raw allocator alone where stopping could otherwise crash another thread."""
