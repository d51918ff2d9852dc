"""Put the allocators in a state that does not depend on what the process did before.

Without this, the same code can take anything from no page faults to one for each page that it allocates,
depending on how much free space earlier code left behind. Running the code several times does not reveal
that, because the free space stays the same.
"""

def level() -> None:
    """Fill the free space in Python's arenas, make malloc reuse all that it can, and turn huge pages off."""

def release() -> None:
    """Undo `level`. malloc stays as it is, like in any process that has once freed a large block."""
