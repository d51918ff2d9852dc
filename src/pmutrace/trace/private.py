"""Create a trace's folders and files so that only their owner can read them.

A trace can hold the kernel's addresses, the paths that programs opened and the values that they logged.
"""

import os


def make_folder(path: str, exist_ok: bool = False) -> None:
    """Like `os.makedirs`, but every new folder is private. That function sets only the last one's mode."""
    parent = os.path.dirname(path)
    if parent and not os.path.lexists(parent):
        make_folder(parent, exist_ok=True)
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        if not exist_ok:
            raise


def opener(path: str, flags: int) -> int:
    """For the `opener` argument of `open`."""
    return os.open(path, flags, 0o600)
