"""The names of the files that traced programs and their recorder share, under ``OUTPUT/ust/UID``.

native/core/folder.c makes the same names. Readers of CTF skip hidden files, and folders with no file called
``metadata``.
"""

METADATA = "metadata"
DRAFT = ".draft"  # The metadata, while it is being written.
RING_METADATA = ".layout"  # A ring is not a valid trace until a snapshot puts its packets in order.
LEDGER = ".ledger"  # The ledger of another user whose programs write for a run of root's.
ARCHIVES = "archives"  # Under OUTPUT: the chunks that rotation has finished.
CHUNK_DRAFT = ".chunk-"  # Under OUTPUT, followed by a number: a chunk that is still being filled.


def state_prefix(token: str) -> str:
    """The name of a state file is this prefix, followed by its stream's suffix."""
    return f".state-{token}"


def stream_suffix(name: str) -> str:
    """The suffix of a file called CHANNEL_NUMBER[-STREAM]. A process's first stream has none."""
    _, dash, stream = name.rpartition("_")[2].partition("-")
    return dash + stream


def file_number(name: str) -> int:
    """The NUMBER in a file's name, which gives the order of a stream's files."""
    number = name.rpartition("_")[2].partition("-")[0]
    return int(number) if number.isdecimal() and len(number) < 20 else 0


def ring_name(suffix: str) -> str:
    return f".ring_0{suffix}"


def note_prefix(token: str) -> str:
    """The prefix of the files in which a process leaves a note when it has no ledger."""
    return f".note-{token}-"
