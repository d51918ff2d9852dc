"""The names of the files that traced programs and their recorder share, under ``OUTPUT/ust/UID``.

native/core/folder.c makes the same names. Readers of CTF skip hidden files, and folders with no file called
``metadata``.
"""

METADATA = "metadata"
DRAFT = ".draft"  # The metadata, until it is whole.
RING_METADATA = ".layout"  # A ring is no trace until a snapshot has put its packets in order.
LEDGER = ".ledger"  # Of a user who writes for root's run.
ARCHIVES = "archives"  # Under OUTPUT: the chunks that rotation has finished.
CHUNK_DRAFT = ".chunk-"  # Under OUTPUT, with its number: a chunk until it is whole.


def state_prefix(token: str) -> str:
    """A state file's name is this and its stream's suffix."""
    return f".state-{token}"


def stream_suffix(name: str) -> str:
    """The suffix of a file called CHANNEL_NUMBER[-STREAM]. A process's first stream has none."""
    _, dash, stream = name.rpartition("_")[2].partition("-")
    return dash + stream


def file_number(name: str) -> int:
    """A file's place among those of its stream."""
    number = name.rpartition("_")[2].partition("-")[0]
    return int(number) if number.isdecimal() and len(number) < 20 else 0


def ring_name(suffix: str) -> str:
    return f".ring_0{suffix}"


def note_prefix(token: str) -> str:
    """For what a process must say when it has no ledger."""
    return f".note-{token}-"
