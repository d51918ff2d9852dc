"""Copy the rings of overwrite channels, which their programs may still be writing, into traces."""

from __future__ import annotations

import os

from pmutrace.agent import files
from pmutrace.agent.stream_files import HEADER_SIZE, MAX_METADATA, File, Folder, states_in, users_in
from pmutrace.control.settings import Run
from pmutrace.errors import Error
from pmutrace.trace import private

_MAX_SLOTS = 64
_MAX_RING_SIZE = 1 << 32
_ATTEMPTS = 200


def snapshot(run: Run, output: str) -> list[str]:
    """Write what the run's rings hold under `output`. Returns a note for each ring that is left out."""
    notes = []
    for user in users_in(run.output):
        for folder in user.folders():
            try:
                if folder.name.startswith(".") and files.RING_METADATA in folder.names():
                    notes += _copy(folder, run.token, f"{output}/ust/{user.name}/{folder.name[1:]}")
            except OSError as error:
                if folder.name not in user.names():
                    continue  # A new program has just removed it.
                raise Error(
                    f"cannot write a snapshot of {folder.name[1:]} to {output}: {error.strerror}"
                ) from None
    return notes


def _copy(folder: Folder, token: str, target: str) -> list[str]:
    """Make a trace in the folder `target`, unless the rings are empty."""
    rings = {
        suffix: _read_ring(folder, suffix, state)
        for suffix, state in states_in(folder, token, os.O_RDONLY)
        if files.ring_name(suffix) in folder.names()
    }
    notes = []
    if None in rings.values():
        notes.append(
            f"the snapshot lacks a stream of {folder.name[1:]}, which was overwritten faster than it could "
            "be copied; use a larger buffer"
        )
    if not (streams := {suffix: slots for suffix, slots in rings.items() if slots}):
        return notes
    # Read the metadata last, so that it declares every event that was copied.
    metadata = folder.read(files.RING_METADATA, MAX_METADATA)
    private.make_folder(target)
    channel = folder.name[1:].rsplit("-", 2)[0]
    for suffix, slots in streams.items():
        with open(f"{target}/{channel}_0{suffix}", "xb", opener=private.opener) as stream:
            stream.writelines(reversed(slots))
    with open(f"{target}/{files.DRAFT}", "xb", opener=private.opener) as draft:
        draft.write(metadata)
    os.replace(draft.name, f"{target}/{files.METADATA}")
    return notes


def _read_ring(folder: Folder, suffix: str, state: File) -> list[bytes] | None:
    """The ring's slots, or None if each attempt to read them was overtaken by the writer."""
    with folder.open(files.ring_name(suffix)) as ring:
        # A fast writer can go all the way round a small ring while one slot is read.
        for _ in range(_ATTEMPTS):
            claimed = state.state().claimed
            if any(slots := _newest_slots(ring, state)):
                return slots
            if state.state().claimed == claimed:
                return []
    return None


def _newest_slots(ring: File, state: File) -> list[bytes]:
    """Return the ring's slots, newest first. Stop at the first one that the writer has begun to overwrite."""
    start = state.state()
    size, count = start.slot_size, start.slot_count
    if not 0 < count <= _MAX_SLOTS or size * count > _MAX_RING_SIZE:
        return []
    slots = []
    for number in reversed(range(max(0, start.begun - count), start.begun)):
        data = _read_slot(ring, number % count * size, size)
        if state.state().claimed > number + count:
            break
        slots.append(data)
    return slots


def _read_slot(ring: File, start: int, size: int) -> bytes:
    data = b""
    for offset, packet in ring.packets(start, start + size):
        events = ring.read(packet.content_size // 8 - HEADER_SIZE, offset + HEADER_SIZE)
        end = ring.latest_end(offset, packet)
        if events:
            data += packet._replace(end=end, packet_size=packet.content_size).pack() + events
    return data
