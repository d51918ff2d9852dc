"""Move what programs have written so far to a chunk, while they write on.

The recorder orders each stream to cut, and waits for the append in flight. From then on the writer leaves its
files alone, and begins another at its next event: see native/core/packets.c. Every step can be done again, so
a later command can finish the work of one that was killed.
"""

from __future__ import annotations

import errno
import os
import time

from pmutrace.agent import collecting, compaction, files
from pmutrace.agent.stream_files import HEADER_SIZE, MAX_METADATA, File, Folder, states_in, users_in
from pmutrace.control.settings import Run, Tally
from pmutrace.trace import model, private

_PATIENCE_SECONDS = 2  # For an append in flight, whose program may have been stopped.


def cut(output: str, run: Run | None, chunk: str) -> Tally:
    """Fill ``chunk/ust`` from ``output/ust``, where `run` may be writing.

    The tally is what the run's last count will not find: the events of the streams that have ended, and the
    losses that the chunk tells of.
    """
    for user in users_in(output) if run else ():
        for folder in user.folders():
            for _, state in states_in(folder, run.token if run else "", os.O_RDWR):
                if _can_be_cut(state):
                    state.cut()
    notes: list[str] = []
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for user in users_in(output):
        private.make_folder(f"{chunk}/ust", exist_ok=True)
        with Folder(f"{chunk}/ust") as domain, domain.make_like(user) as target:
            for folder in user.folders():
                try:
                    notes += () if folder.name[0] == "." else _take(user, folder, target, run, deadline)
                except OSError as error:
                    notes.append(f"some of {folder.name} stays for the next chunk: {error.strerror}")
    total = Tally(notes=tuple(notes))
    for user in users_in(chunk):
        for folder in user.folders():
            if run and _is_of(run, folder):
                total = total.plus(_count(folder, run))
    return total


def tidy(chunk: str) -> None:
    """Make a chunk like any finished trace, once its tally has been kept."""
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


def _can_be_cut(state: File) -> bool:
    try:
        return state.state().first_file is not None
    except OSError:
        return False


def _is_of(run: Run, folder: Folder) -> bool:
    name, *numbers = folder.name.rsplit("-", 2)
    if len(numbers) < 2 or not all(map(str.isdecimal, numbers)):
        return False
    # A channel that has been disabled is no longer among the run's.
    number = name.rpartition(".")[2] if "." in name else ""
    return number == str(run.number) if run.number > 1 else not number.isdecimal()


def _take(user: Folder, folder: Folder, target: Folder, run: Run | None, deadline: float) -> list[str]:
    if run is None or not _is_of(run, folder):
        _move_whole(user, folder, target)
        return []
    names, lives, notes = [], [], []
    for suffix, file in states_in(folder, run.token, os.O_RDONLY):
        is_between_events = _wait(file, deadline)
        # Listed first: while the order stands, the writer makes no file.
        own = [name for name in folder.stream_names() if files.stream_suffix(name) == suffix]
        state, alive = file.state(), file.has_writer()
        lives.append(alive)
        if state.first_file is None:
            notes += [f"{folder.name} is archived only when it ends, as its pmutrace is older"] * alive
        elif not is_between_events:
            notes.append(f"the program behind {folder.name} is stopped inside an event, so its files stay")
        else:
            names += [name for name in own if state.is_cut or files.file_number(name) < state.first_file]
    if lives and not any(lives):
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
                    pass  # The channel keeps only so many files.
    return notes


def _wait(file: File, deadline: float) -> bool:
    """Until an append that began before the order has ended. False if it does not."""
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
            # The states go last, since they are what marks the folder as ended.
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
    """A stream's count runs on from file to file, but begins again after a cut."""
    total = 0
    told: dict[str, int] = {}
    for name in folder.stream_names():
        suffix = files.stream_suffix(name)
        with folder.open(name) as file:
            for offset, packet in file.packets():
                if not offset and not packet.discarded and packet.content_size == 8 * HEADER_SIZE:
                    total += told.get(suffix, 0)
                told[suffix] = packet.discarded
    return total + sum(told.values())
