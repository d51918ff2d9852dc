"""Read the traces at a path as one sequence of events."""

from __future__ import annotations

import os

from pmutrace.errors import Error, did_you_mean
from pmutrace.trace.catalog import Damage
from pmutrace.trace.formats import open_contents
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from pmutrace._native.decode import Cursor
    from pmutrace.trace.formats import Contents

_EARLIEST, _LATEST = -(2**63), 2**63 - 1


class Loss(NamedTuple):
    """Events or whole packets that the tracer dropped between two times."""

    path: str
    events: int
    packets: int
    begin: int | None
    end: int | None


def _matches(pattern: str, name: str) -> bool:
    """Only `*` is special: sampled events have brackets and the like in their names."""
    first, *others = pattern.split("*")
    if not others:
        return name == pattern
    at = len(first)
    for piece in others[:-1]:
        if (at := name.find(piece, at)) < 0:
            return False
        at += len(piece)
    return name.startswith(first) and name[at:].endswith(others[-1])


class Reader:
    """The traces under one folder, with the losses and the damage that cursors have found in them."""

    def __init__(self, path: str | os.PathLike[str], contents: Contents | None = None) -> None:
        self.path = os.fsdecode(path)
        self._catalog = catalog = contents or open_contents(self.path)
        self._damage = dict.fromkeys(catalog.damage)
        self._losses: dict[int, list[Loss]] = {}  # for each stream that was read to its end
        self.parts, self.classes, self.streams = catalog.parts, catalog.classes, catalog.streams
        self.size = catalog.size  # of all the streams, in bytes

    @property
    def names(self) -> list[str]:
        """The names of the events that the metadata declares."""
        return sorted({class_.name for class_ in self.classes})

    @property
    def losses(self) -> list[Loss]:
        """What the tracer says that it dropped, in the whole trace."""
        return self.losses_in(range(len(self.streams)))

    def losses_in(self, streams: Sequence[int]) -> list[Loss]:
        if unread := [index for index in streams if index not in self._losses]:
            cursor = self.cursor((), streams=unread)
            next(cursor, None)  # With no event wanted, it reads only the packets' headers.
            self.finish(cursor)
        return [loss for index in streams for loss in self._losses.get(index, ())]

    @property
    def lost_events(self) -> int:
        return sum(loss.events for loss in self.losses)

    @property
    def lost_packets(self) -> int:
        return sum(loss.packets for loss in self.losses)

    @property
    def notes(self) -> list[str]:
        return [note for part in self.parts for note in part.notes]

    @property
    def damage(self) -> list[Damage]:
        """What could not be read, in the passes made so far."""
        return list(self._damage)

    def add_damage(self, place: Damage) -> None:
        self._damage[place] = None

    def select(self, *names: str) -> list[int]:
        """The indexes of the classes that match any of the names. With no names, those of all classes."""
        chosen: set[int] = set()
        for name in names or ["*"]:
            matching = {known for known in self.names if _matches(name, known)}
            found = [class_.index_ for class_ in self.classes if class_.name in matching]
            if not found and "*" not in name:
                hint = did_you_mean(name, self.names) or "the trace's `names` lists those that it has"
                raise Error(f"no event is called {name!r} in {self.path}: {hint}")
            chosen.update(found)
        return sorted(chosen)

    def cursor(
        self,
        classes: Iterable[int] | None = None,
        begin: int | None = None,
        end: int | None = None,
        streams: Iterable[int] | None = None,
    ) -> Cursor:
        """A cursor over the events of some classes, in some streams. Give it to `finish` afterwards."""
        wanted = bytearray([classes is None]) * len(self.classes)
        for index in classes or ():
            wanted[index] = True
        first = _EARLIEST if begin is None else min(max(int(begin), _EARLIEST), _LATEST)
        last = _LATEST if end is None else min(max(int(end), _EARLIEST), _LATEST)
        chosen = range(len(self.streams)) if streams is None else streams
        return self._catalog.cursor(chosen, bytes(wanted), first, last)

    def finish(self, cursor: Cursor) -> None:
        """Record the losses and the damage that a cursor found."""
        losses: dict[int, list[Loss]] = {stream: [] for stream in cursor.finished()}
        for stream, file, events, packets, begin, end in cursor.losses():
            if stream in losses:
                losses[stream].append(Loss(self._file(stream, file), events, packets, begin, end))
        self._losses |= losses
        for stream, file, offset, cause in cursor.damage():
            self.add_damage(Damage(self._file(stream, file), offset, cause))

    def _file(self, stream: int, file: int) -> str:
        return self.streams[stream].files[file]
