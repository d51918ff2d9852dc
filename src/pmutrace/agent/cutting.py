"""Move what programs have written so far to a chunk of a rotation, while they continue to write.

The recorder tells each stream to "cut", and waits until any event that is being written is complete. After
that the writer does not touch its old files, and begins a new file at its next event: see
native/core/packets.c. Every step can be repeated, so a later command can finish the work of one that was
killed.
"""

from __future__ import annotations

import errno
import os
import time

from pmutrace.agent import collecting, compaction, files
from pmutrace.agent.stream_files import HEADER_SIZE, MAX_METADATA, File, Folder, states_in, users_in
from pmutrace.control.settings import Run, Tally
from pmutrace.trace import model, private


def cut(output: str, run: Run | None, chunk: str) -> Tally:
    """Fill ``chunk/ust`` from ``output/ust``, where `run` may be writing.

    Returns what the count at the end of the run will no longer find: the events of the streams that have
    ended, and the losses that are recorded in the chunk.
    """
    if run:
        _order_cuts(output, run)
    notes: list[str] = []
    deadline = time.monotonic() + collecting.APPEND_TIMEOUT_SECONDS
    for user in users_in(output):
        private.make_folder(f"{chunk}/ust", exist_ok=True)
        with Folder(f"{chunk}/ust") as domain, domain.make_like(user) as target:
            for folder in user.folders():
                if folder.name.startswith("."):
                    continue
                try:
                    notes += _move_finished_files(user, folder, target, run, deadline)
                except OSError as error:
                    notes.append(f"some of {folder.name} stays for the next chunk: {error.strerror}")
    total = Tally(notes=tuple(notes))
    for user in users_in(chunk):
        for folder in user.folders():
            if run and _belongs_to(run, folder):
                total = total.plus(_count(folder, run))
    return total


def tidy(chunk: str) -> None:
    """Turn a chunk into an ordinary finished trace. Call this after the result of `cut` has been saved."""
    for user in users_in(chunk):
        ended = []
        for folder in user.folders():
            states = [name for name in folder.names() if name.startswith(files.state_prefix(""))]
            for name in states:
                folder.unlink(name)
            if not folder.stream_names():
                user.remove(folder)
                continue
            if user.is_open_to_all:
                folder.make_private()
            if states and model.LINEAGE not in folder.names():
                ended.append(folder.name)
        os.fchmod(user.fd, 0o700)
        if len(ended) > compaction.MAX_FOLDERS:
            compaction.merge(user, ended)


def _order_cuts(output: str, run: Run) -> None:
    for user in users_in(output):
        for folder in user.folders():
            for _, state in states_in(folder, run.token, os.O_RDWR):
                if _can_be_cut(state):
                    state.cut()


def _can_be_cut(state: File) -> bool:
    try:
        return state.state().first_file is not None
    except OSError:
        return False


def _belongs_to(run: Run, folder: Folder) -> bool:
    name, *numbers = folder.name.rsplit("-", 2)
    if len(numbers) < 2 or not all(map(str.isdecimal, numbers)):
        return False
    # Go by the run's number in the name, because a channel that was disabled is no longer in `run.channels`.
    number = name.rpartition(".")[2] if "." in name else ""
    return number == str(run.number) if run.number > 1 else not number.isdecimal()


def _move_finished_files(
    user: Folder, folder: Folder, target: Folder, run: Run | None, deadline: float
) -> list[str]:
    """Move the files that no program writes any more to `target`. Returns notes for the user."""
    if run is None or not _belongs_to(run, folder):
        _move_whole(user, folder, target)
        return []
    names, writers_alive, notes = [], [], []
    for suffix, file in states_in(folder, run.token, os.O_RDONLY):
        is_between_events = _wait_for_append(file, deadline)
        # List the files before reading the state. While `is_cut` is set, the writer has made no new one.
        own = [name for name in folder.stream_names() if files.stream_suffix(name) == suffix]
        state, alive = file.state(), file.has_writer()
        writers_alive.append(alive)
        if state.first_file is None:
            if alive:
                notes.append(f"{folder.name} is archived only when it ends, as its pmutrace is older")
        elif not is_between_events:
            notes.append(f"the program behind {folder.name} is stopped inside an event, so its files stay")
        else:
            names += [name for name in own if state.is_cut or files.file_number(name) < state.first_file]
    if writers_alive and not any(writers_alive):
        _move_whole(user, folder, target)
    elif names:
        if model.LINEAGE not in folder.names():
            folder.replace(model.LINEAGE, os.urandom(16).hex().encode())
        with target.make_like(folder) as copy:
            for name in (model.LINEAGE, files.METADATA):
                copy.replace(name, folder.read(name, MAX_METADATA))
            for name in names:
                try:
                    folder.move(name, copy)
                except FileNotFoundError:
                    pass  # The writer has removed it, because the channel limits the number of files.
    return notes


def _wait_for_append(file: File, deadline: float) -> bool:
    """Wait for the end of an event that was begun before the order to cut. Returns False on a timeout."""
    first = file.state().progress
    while first % 2 and (state := file.state()).progress == first and state.is_cut and file.has_writer():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def _move_whole(user: Folder, folder: Folder, target: Folder) -> None:
    try:
        user.move(folder.name, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        with Folder(folder.name, target) as copy:
            # Move the state files last, because a later command needs them to see that the writer has ended.
            for name in sorted(folder.names(), key=lambda name: name.startswith(files.state_prefix(""))):
                folder.move(name, copy)
        user.remove(folder)


def _count(folder: Folder, run: Run) -> Tally:
    total = Tally()
    try:
        for suffix, state in states_in(folder, run.token, os.O_RDONLY):
            total = total.plus(
                collecting.finish_stream(folder, suffix, state, False).tally._replace(notes=())
            )
        return total._replace(lost=_losses(folder))
    except OSError as error:
        return Tally(notes=(f"{folder.name} was not counted: {error.strerror}",))


def _losses(folder: Folder) -> int:
    """Add up the folder's losses. A stream's count continues from file to file, but restarts after a cut."""
    total = 0
    last_counts: dict[str, int] = {}
    for name in folder.stream_names():
        suffix = files.stream_suffix(name)
        with folder.open(name) as file:
            for offset, packet in file.packets():
                if not offset and not packet.discarded and packet.content_size == 8 * HEADER_SIZE:
                    total += last_counts.get(suffix, 0)
                last_counts[suffix] = packet.discarded
    return total + sum(last_counts.values())
