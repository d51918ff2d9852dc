"""Read a trace while it is written, as a series of small whole traces."""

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
from pmutrace.trace import clock
from pmutrace.trace.catalog import Catalog
from pmutrace.trace.reader import Reader

if TYPE_CHECKING:
    from pmutrace._native.decode import Cursor, Decoder
    from pmutrace.trace.layout import Layout

POLL_SECONDS = 0.1
DELAY_SECONDS = 0.25  # The kernel's events reach their files up to 0.1 s late.

_SYMBOLS = ".symbols.json"
_FOR_EVER = 2**62
_MAX_LAYOUTS = 256


class Batch(NamedTuple):
    """New events: those of `trace` from `begin` to `end`, in ns since the epoch. It lasts until the next."""

    trace: Reader
    begin: int
    end: int

    def cursor(self, classes: Iterable[int] | None = None) -> Cursor:
        return self.trace.cursor(classes, self.begin, self.end)


class Follower:
    """Gives each event under some folders once. Use it in a `with` block.

    Events come in time order, if each reaches its file within `delay` seconds. One that is later comes when
    it is found. With a delay of 0, every batch is a whole trace of new events alone.
    """

    def __init__(self, *folders: str, delay: float = DELAY_SECONDS, near: str | None = None) -> None:
        """`near` is where it keeps the batches, if not among the temporary files."""
        self._tail = Tail(*folders)
        self._delay = int(delay * 1e9)
        self._forgotten_losses = 0
        self._given_until = -1  # by the trace's clock
        self._kept: set[int] = set()  # The ids of the pieces that an earlier batch has had a part of.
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
        """Free what is known of files that were gone at the last poll. Nothing may have been moving any."""
        lost = self.lost
        self._tail.forget_missing()
        self._forgotten_losses += lost - self.lost

    def batches(self, is_growing: Callable[[], bool], interval: float = POLL_SECONDS) -> Iterator[Batch]:
        """Poll until `is_growing` says no, and then give all that is left."""
        while is_growing():
            yield from self.poll()
            time.sleep(interval)
        yield from self.poll(is_last=True)

    def poll(self, is_last: bool = False) -> Iterator[Batch]:
        """What has come since the last poll."""
        until = clock.now() - self._delay if self._delay and not is_last else _FOR_EVER
        while True:
            self._tail.look()
            behind = [s.pieces[-1].end for s in self._tail.streams() if s.is_behind and s.pieces]
            yield from self._give(min([until, *behind]) if self._delay else until)
            if not behind or (self._delay and min(behind) >= until):
                return

    def _give(self, until: int) -> Iterator[Batch]:
        given = self._given_until
        for stream in self._tail.streams():  # A file that was being moved may be found after the next.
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
        """Make the scratch folder a trace of some pieces. Returns one of their sources, if there are any."""
        found = None
        spool.remove_tree(f"{self._scratch}/batch")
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
                    if source.name.startswith("kernel/"):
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


def of_folder(folder: str) -> tuple[Follower, Callable[[], bool]] | None:
    """A follower, and the test of whether its trace still grows. None if nothing records to the folder."""
    for session in state.readable():
        if os.path.realpath(session.output) == os.path.realpath(folder) and not session.is_snapshot:
            return of_session(session)

    def is_growing() -> bool:
        return os.path.isdir(folder) and (output.is_in_use(folder) or _has_block(folder))

    return (Follower(folder), is_growing) if is_growing() else None


def _has_block(folder: str) -> bool:
    """Whether a `pmutrace.recording()` block writes there. Its process holds the lock of the run's ledger."""
    spares = glob.glob(f"{glob.escape(folder)}/ust/*/.spare-*")
    return any(programs.is_alive(path.rpartition("-")[2]) for path in spares)


def of_session(session: state.Session) -> tuple[Follower, Callable[[], bool]] | None:
    """As `of_folder`. A session that has yet to start is waited for."""
    if session.is_snapshot:
        raise Error(f"session {session.name} keeps its events in memory: run 'pmutrace snapshot record'")
    if session.runs and not session.active:
        return None

    def is_growing() -> bool:
        with contextlib.suppress(Error, FileNotFoundError):
            now = state.load(session.name)
            if now.token == session.token and (now.active or not now.runs):
                return True
        with state.Lock():  # `destroy` may be moving the last chunk.
            return False

    others = [spool.path(session.user_run.token)] if session.user_run and home.is_root() else []
    return Follower(*others, session.output), is_growing
