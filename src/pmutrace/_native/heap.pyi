"""Put the allocators in a state that does not depend on what the process did before.

The page faults of the same code otherwise vary from 0 to all that it allocates, with the free space that
earlier code left behind. Repeating the code does not show this: the state stays as it is.
"""

def level() -> None:
    """Occupy the free space in Python's arenas, have malloc recycle all it can, and turn huge pages off."""

def release() -> None:
    """Undo `level`, except for malloc: any process that frees a large block gets into that state."""
