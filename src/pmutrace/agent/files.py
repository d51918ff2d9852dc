"""The names of the files that traced programs and their session share, under ``OUTPUT/ust/UID``.

Readers of CTF skip hidden files, and folders with no file called ``metadata``. The writing here does
without `open`, which an interpreter drops as it shuts down.
"""

from __future__ import annotations

import io
import os

METADATA = "metadata"
RING_METADATA = ".layout"  # A ring is no trace until a snapshot has put its packets in order.
RING_STEM = ".ring_"


def state_name(token: str) -> str:
    return f".state-{token}"


def note_prefix(token: str) -> str:
    return f".note-{token}-"


def lost_prefix(token: str) -> str:
    return f".lost-{token}-"


def own_folder(output: str) -> str:
    """Make this user's folder. An output that has been removed is not made again."""
    for folder in (f"{output}/ust", f"{output}/ust/{os.geteuid()}"):
        try:
            os.mkdir(folder)
        except FileExistsError:
            pass
    return folder


def leave_note(output: str, token: str, text: str) -> None:
    """Have a run's closing summary say something, once however many processes say it."""
    encoded = text.encode(errors="backslashreplace")[:1000]
    _leave(output, f"{note_prefix(token)}{digest(encoded, 2**61 - 1):x}", encoded)


def leave_lost_count(output: str, token: str, count: int) -> None:
    """The count is in the name, since a full disk may still take an empty file."""
    _leave(output, f"{lost_prefix(token)}{os.urandom(4).hex()}-{count}", b"")


def replace(path: str, text: str) -> None:
    """Replace a file in one step."""
    draft = f"{path.rpartition('/')[0]}/.draft"
    with io.FileIO(draft, "w") as file:
        data = text.encode()
        while data:
            data = data[file.write(data) :]
    os.replace(draft, path)


def digest(data: bytes, prime: int) -> int:
    return int.from_bytes(data, "little") % prime


def _leave(output: str, name: str, content: bytes) -> None:
    try:
        with io.FileIO(f"{own_folder(output)}/{name}", "x") as file:
            file.write(content)
    except OSError:
        pass
