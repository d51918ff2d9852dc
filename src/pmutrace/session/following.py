"""Read a trace while it is being written, as a series of small complete traces."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from pmutrace.agent import files
from pmutrace.agent.tailing import Source, Tail
from pmutrace.control import home
from pmutrace.errors import Error
from pmutrace.session import output, programs, spool, state
from pmutrace.trace import clock, vocabulary
from pmutrace.trace.catalog import Catalog
from pmutrace.trace.reader import Reader

if TYPE_CHECKING:
    from pmutrace._native.decode import Cursor, Decoder
    from pmutrace.trace.layout import Layout

POLL_SECONDS = 0.1
DELAY_SECONDS = 0.25  # The kernel's events reach their files up to 0.1 s late.

_SYMBOLS = ".symbols.json"
_MIN_DURATION = f"\t{vocabulary.MIN_DURATION} = ".encode()  # in the metadata's env
_FOR_EVER = 2**62
_MAX_LAYOUTS = 256


class Batch(NamedTuple):
    """The new events: those of `trace` from `begin` to `end`, in ns since the epoch.

    A batch can be read only until the next one is made.
    """

    trace: Reader
    begin: int
    end: int

    def cursor(self, classes: Iterable[int] | None = None) -> Cursor:
        return self.trace.cursor(classes, self.begin, self.end)


class Follower:
    """Yields each event under some folders exactly once. Use it in a `with` block.

    Events come in time order, provided that each reaches its file within `delay` seconds. An event that
    arrives later is yielded when it is found. With a delay of 0, a batch's trace holds only new events.
    """

    def __init__(self, *folders: str, delay: float = DELAY_SECONDS, near: str | None = None) -> None:
        """The batches are kept in a new folder inside `near`, or by default in the temporary folder."""
        self._folders = folders
        self._tail = Tail(*folders)
        self._delay = int(delay * 1e9)
        self._forgotten_losses = 0
        self._given_until = -1  # Events up to this time, on the trace's clock, have been yielded.
        self._kept: set[int] = set()  # The ids of the pieces whose first events were in an earlier batch.
        self._compiled: dict[object, tuple[Layout, Decoder]] = {}
        self._scratch = tempfile.mkdtemp(prefix=".pmutrace-follow-", dir=near)

    def __enter__(self) -> Follower:
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    @property
    def lost(self) -> int:
        """The events that the tracer has lost so far."""
        return self._forgotten_losses + sum(stream.lost for stream in self._tail.streams())

    @property
    def has_missed_files(self) -> bool:
        """Whether files were removed before they were read, or could not be read."""
        return self._tail.has_missed_files

    def forget_removed(self) -> None:
        """Forget the files that were missing at the last poll, to free memory.

        Call this only if no rotation was moving files during that poll.
        """
        lost = self.lost
        self._tail.forget_missing()
        self._forgotten_losses += lost - self.lost

    def batches(self, is_growing: Callable[[], bool], warn: Callable[[str], None]) -> Iterator[Batch]:
        """Poll until `is_growing` returns False, and then yield all that is left.

        With `record --min-duration`, a program removes a short call from its file, and writes its next events
        in the same place. What we read there may not last, so such files are read only at the end.
        """
        is_postponed = False

        def look() -> None:
            nonlocal is_postponed
            self._tail.look()
            sources = self._tail.sources.values()
            if not is_postponed and any(_MIN_DURATION in source.metadata for source in sources):
                is_postponed = True
                warn("with --min-duration, the programs' own events are printed when the recording ends")
            if is_postponed:
                for source in sources:
                    if not _is_kernel(source):
                        for stream in source.streams:
                            stream.pieces.clear()

        while is_growing():
            yield from self._poll(look, is_last=False)
            time.sleep(POLL_SECONDS)
        yield from self._poll(look, is_last=True)
        if is_postponed:
            folders = [folder for top in self._folders if os.path.isdir(folder := f"{top}/ust")]
            with Follower(*folders) as finished:
                yield from finished.poll(is_last=True)
            self._tail.has_missed_files |= finished.has_missed_files or not folders

    def poll(self, is_last: bool = False) -> Iterator[Batch]:
        """Yield the events that have arrived since the last poll."""
        return self._poll(self._tail.look, is_last)

    def _poll(self, look: Callable[[], None], is_last: bool) -> Iterator[Batch]:
        until = clock.now() - self._delay if self._delay and not is_last else _FOR_EVER
        while True:
            look()
            behind = [s.pieces[-1].end for s in self._tail.streams() if s.is_behind and s.pieces]
            yield from self._give(min([until, *behind]) if self._delay else until)
            if not behind or (self._delay and min(behind) >= until):
                return

    def _give(self, until: int) -> Iterator[Batch]:
        """Yield a batch of any events that arrived late, and then a batch of the new ones up to `until`."""
        given = self._given_until
        # A file that rotation was moving may be found after the file that follows it.
        for stream in self._tail.streams():
            stream.pieces.sort(key=lambda piece: piece.begin)
        if late := self._write(lambda piece_id, begin: begin <= given and piece_id not in self._kept):
            yield from self._batch(late, 0, given)
        until = max(until, given)
        if due := self._write(lambda _, begin: begin <= until):
            yield from self._batch(due, given + 1, until)
        for stream in self._tail.streams():
            stream.pieces = [piece for piece in stream.pieces if piece.end > until]
        self._kept = {id(piece) for stream in self._tail.streams() for piece in stream.pieces}
        self._given_until = -1 if until == _FOR_EVER else until

    def _write(self, is_wanted: Callable[[int, int], bool]) -> Source | None:
        """Write the wanted pieces to the scratch folder, as a trace.

        Returns the source of one of them, or None if no piece is wanted.
        """
        found = None
        output.remove_tree(f"{self._scratch}/batch")
        for source in self._tail.sources.values():
            folder = f"{self._scratch}/batch/{source.name}"
            for number, stream in enumerate(source.streams):
                packets = [each.packet(number) for each in stream.pieces if is_wanted(id(each), each.begin)]
                if not packets:
                    continue
                if found is not source:
                    found = source
                    os.makedirs(folder)
                    with open(f"{folder}/{files.METADATA}", "wb") as file:
                        file.write(source.metadata)
                    if _is_kernel(source):
                        os.symlink(f"{source.path}/{_SYMBOLS}", f"{folder}/{_SYMBOLS}")
                with open(f"{folder}/stream_{number}", "wb") as file:
                    file.writelines(packets)
        return found

    def _batch(self, source: Source, begin: int, end: int) -> Iterator[Batch]:
        if len(self._compiled) > _MAX_LAYOUTS:
            self._compiled.clear()
        folder = f"{self._scratch}/batch"
        terms = dict(re.findall(rb"\n\t(offset_s|offset) = (-?\d+);", source.metadata))
        offset = int(terms.get(b"offset_s", 0)) * 10**9 + int(terms.get(b"offset", 0))
        try:
            trace = Reader(folder, Catalog(folder, self._compiled))
        except Error:
            self._tail.has_missed_files = True
        else:
            yield Batch(trace, begin + offset, end + offset)


def _is_kernel(source: Source) -> bool:
    return source.name.startswith("kernel/")


def of_folder(folder: str) -> tuple[Follower, Callable[[], bool]] | None:
    """A follower, and a function that tells whether the trace still grows. None if nothing records there."""
    for session in state.readable():
        if os.path.realpath(session.output) == os.path.realpath(folder) and not session.is_snapshot:
            return of_session(session)

    def is_growing() -> bool:
        return os.path.isdir(folder) and (output.is_in_use(folder) or _has_block(folder))

    return (Follower(folder), is_growing) if is_growing() else None


def _has_block(folder: str) -> bool:
    """Whether a `pmutrace.recording()` block writes to the folder.

    Its process keeps the run's ledger locked.
    """
    spares = glob.glob(f"{glob.escape(folder)}/ust/*/.spare-*")
    return any(programs.is_alive(path.rpartition("-")[2]) for path in spares)


def of_session(session: state.Session) -> tuple[Follower, Callable[[], bool]] | None:
    """Like `of_folder`, for a session. If the session has never been started, the follower waits for it."""
    if session.is_snapshot:
        raise Error(f"session {session.name} keeps its events in memory: run 'pmutrace snapshot record'")
    if session.runs and not session.active:
        return None

    def is_growing() -> bool:
        with contextlib.suppress(Error, FileNotFoundError):
            now = state.load(session.name)
            if now.token == session.token and (now.active or not now.runs):
                return True
        with state.Lock():  # Wait for `destroy`, which may be moving the last chunk.
            return False

    others = [spool.path(session.user_run.token)] if session.user_run and home.is_root() else []
    return Follower(*others, session.output), is_growing
