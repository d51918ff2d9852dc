"""Finish the streams that a run's programs have written, and count their events."""

from __future__ import annotations

import collections
import os
import time
from collections.abc import Iterator

from pmutrace.agent import compaction, files
from pmutrace.agent.stream_files import File, Folder, states_in, users_in
from pmutrace.control import ledger
from pmutrace.control.settings import Run, Tally
from pmutrace.trace import model
from pmutrace.tuples import NamedTuple

# How long to wait for a program to finish writing an event. A signal may have stopped it in the middle.
APPEND_TIMEOUT_SECONDS = 2
_MAX_NOTE_SIZE = 1000


class Collected(NamedTuple):
    """The counts of some streams. `tally.lost` has only the streams' losses; the ledgers may have more."""

    tally: Tally = Tally()
    lost_in_files: int = 0  # The losses that a reader of the trace will see.

    def plus(self, other: Collected) -> Collected:
        return Collected(self.tally.plus(other.tally), self.lost_in_files + other.lost_in_files)


def collect(run: Run) -> Collected:
    """Finish the traces of a run whose ledgers are sealed. Rings are kept, for later snapshots."""
    for user in users_in(run.output):
        for folder in user.folders():
            for _, state in states_in(folder, run.token, os.O_RDWR):
                state.seal()
    total = Collected()
    deadline = time.monotonic() + APPEND_TIMEOUT_SECONDS
    for user in users_in(run.output):
        total = total.plus(_collect_user(user, run, deadline))
    return total


def seal_ledgers(output: str) -> None:
    """Seal the ledgers of the other users whose programs write for a run of root's."""
    for file in _ledgers(output):
        file.write(ledger.SEAL)


def copy_ledgers(output: str) -> Iterator[bytes]:
    for file in _ledgers(output):
        if len(content := file.read(ledger.SIZE)) == ledger.SIZE:
            yield content


def read_ledgers(output: str) -> Tally:
    total = Tally()
    for content in copy_ledgers(output):
        total = total.plus(ledger.tally_of(content))
    return total


def read_notes(run: Run) -> list[str]:
    """Return the notes that have been left so far by programs that could not join."""
    return [note for user in users_in(run.output) for note in _notes_of(user, run, remove=False)]


def _ledgers(output: str) -> Iterator[File]:
    for user in users_in(output):
        try:
            file = user.open(files.LEDGER, os.O_RDWR)
        except OSError:
            continue
        with file:
            if file.size() >= ledger.SIZE:
                yield file


def _collect_user(user: Folder, run: Run, deadline: float) -> Collected:
    total, ended = Collected(), []
    for folder in user.folders():
        try:
            found, has_ended = _finish_folder(user, folder, run, deadline)
        except OSError as error:
            found, has_ended = _noted(f"{folder.name} was not counted: {error.strerror}"), False
        total = total.plus(found)
        if has_ended:
            ended.append(folder.name)
    if len(ended) > compaction.MAX_FOLDERS:
        try:
            compaction.merge(user, ended)
        except OSError as error:
            total = total.plus(
                _noted(f"the streams of {len(ended)} processes were not merged: {error.strerror}")
            )
    return total.plus(_noted(*_notes_of(user, run, remove=True)))


def _noted(*notes: str) -> Collected:
    return Collected(Tally(notes=notes))


def _finish_folder(user: Folder, folder: Folder, run: Run, deadline: float) -> tuple[Collected, bool]:
    """Return the folder's counts, and whether it is a trace of this run whose writers have all ended."""
    total, writers_alive = Collected(), []
    for suffix, state in states_in(folder, run.token, os.O_RDONLY):
        while (alive := state.has_writer()) and state.state().is_appending and time.monotonic() < deadline:
            time.sleep(0.001)
        if state.state().is_ring:
            total = total.plus(Collected(Tally(0, state.state().lost), state.state().lost))
        else:
            total = total.plus(finish_stream(folder, suffix, state, alive))
            folder.unlink(files.state_prefix(run.token) + suffix)
            writers_alive.append(alive)
    if writers_alive and model.LINEAGE in folder.names() and not folder.stream_names():
        user.remove(folder)  # All its events are in archives.
        return total, False
    if folder.names() in ([], [files.DRAFT]) and folder.name.rpartition("-")[2].isdigit():
        user.remove(folder)  # Its program was never able to write the metadata.
    elif user.is_open_to_all and not folder.name.startswith("."):
        folder.make_private()
    return total, bool(writers_alive) and not any(writers_alive) and files.METADATA in folder.names()


def finish_stream(folder: Folder, suffix: str, file: File, alive: bool) -> Collected:
    """Count one stream. `file` is its state file. If the writer has ended, also trim the last packet."""
    state = file.state()
    written, notes = state.progress // 2, []
    if state.is_cut:
        # These losses are counted in an archived chunk. The ledger has any that the chunk lacks.
        state = state._replace(lost=0)
    if alive and state.is_appending:
        notes.append(f"the program behind {folder.name} is stopped inside an event, which it may yet write")
    if state.removed_files:
        notes.append("the oldest events were written, then removed with their files, as the file count asks")
    for name in reversed([name for name in folder.stream_names() if files.stream_suffix(name) == suffix]):
        with folder.open(name, os.O_RDWR) as stream:
            for offset, packet in collections.deque(stream.packets(), maxlen=1):
                if not alive:
                    # The writer may have been killed after it stored an event, but before it counted it.
                    if state.is_appending and state.pending == packet.content_size:
                        written += 1
                    compaction.trim(stream, offset, packet)
                return Collected(Tally(written, state.lost, tuple(notes)), packet.discarded)
        if not alive:
            folder.unlink(name)
    return Collected(Tally(written, state.lost, tuple(notes)))


def _notes_of(user: Folder, run: Run, *, remove: bool) -> Iterator[str]:
    for name in user.names():
        if name.startswith(files.note_prefix(run.token)):
            try:
                text = ledger.printable(user.read(name, _MAX_NOTE_SIZE).partition(b"\0")[0])
                if remove:
                    user.unlink(name)
            except OSError:
                continue
            yield text or "a program could write nothing, not even why, and its events are not counted"
