"""Decode CTF streams, merged in time order."""

from collections.abc import Sequence
from typing import Any, final

from pmutrace.trace.arrow import Shape
from pmutrace.trace.layout import Layout

@final
class Decoder:
    """A trace's layout, compiled for the decoder."""

    def __new__(cls, layout: Layout) -> Decoder: ...
    def peek(self, path: bytes) -> tuple[int, int, int] | None:
        """The stream class, stream instance and begin time of a file's first packet, if it gives them."""

@final
class Event:
    """One trace event. `event[name]` looks in the payload, then in the contexts."""

    @property
    def name(self) -> str: ...
    @property
    def timestamp(self) -> int | None:
        """In ns since the epoch, or None in a stream with no clock."""
    @property
    def context(self) -> dict[str, Any]: ...
    @property
    def fields(self) -> dict[str, Any]: ...
    @property
    def stack(self) -> list[dict[str, Any]]:
        """A sample's frames, innermost first."""
    @property
    def _class_index(self) -> int: ...
    @property
    def _stream_index(self) -> int: ...
    @property
    def _gaps(self) -> int:
        """A number that changes between two events of a stream if events may be missing there."""
    def __getitem__(self, name: str, /) -> Any: ...
    def __contains__(self, name: object, /) -> bool: ...
    def get(self, name: str, default: Any = None, /) -> Any: ...

@final
class Cursor:
    """One pass over some streams. C code reads it through include/decode.h.

    It serves one caller at a time: a second gets RuntimeError.
    """

    printed_time: int | None  # The next line of text shows its distance from this time.
    def __new__(
        cls,
        streams: Sequence[tuple[int, Decoder, int, tuple[bytes, ...]]],
        wanted: bytes,
        begin: int,
        end: int,
    ) -> Cursor:
        """Each stream is a tuple: its index, its decoder, the index of its first class, and its files.

        `wanted` has a byte for each class, which is 1 if the cursor should give its events.
        """
    def __iter__(self) -> Cursor: ...
    def __next__(self) -> Event: ...
    @property
    def bytes_read(self) -> int:
        """How many of the `Reader.size` bytes have been read."""
    def name_stacks(self, stacks: object, /) -> None:
        """Set the `analysis.stacks.Stacks` that names the frames of events, in objects, text and JSON."""
    def losses(self) -> list[tuple[int, int, int, int, int | None, int | None]]:
        """The losses found so far, each as stream, file, events, packets, begin and end."""
    def finished(self) -> list[int]:
        """The streams that it has read to their ends."""
    def damage(self) -> list[tuple[int, int, int, str]]:
        """The damage found so far, each place as stream, file, offset and cause."""
    def text(self, origins: tuple[bytes, ...], colour: bool, /) -> bytes:
        """The next events as babeltrace2's lines, or b"" at the end.

        `origins` has a text for each stream, which is printed before the event's name.
        """
    def json(self) -> bytes:
        """The next events as lines of JSON, or b"" at the end."""

@final
class Buffer:
    """Memory that Arrow can take over."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Columns:
    """Fills Arrow's buffers from a cursor."""

    def __new__(cls, shapes: tuple[Shape, ...], plans: tuple[tuple[int, ...], ...]) -> Columns:
        """The first two columns are the time and the event's name.

        There is a plan for each class of the trace: the number that stands for its name, then the column of
        each of its fields.
        """
    def fill(self, cursor: Cursor, rows: int, rows_after: int, /) -> list[Any]:
        """Fill the next batch, with at most `rows` rows.

        It returns a tuple for each column: length, validity, numbers or offsets, text and children.
        `rows_after` is a guess at the length of the batch after this one, whose memory a second thread gets
        meanwhile.
        """
