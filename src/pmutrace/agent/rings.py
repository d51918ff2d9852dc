"""Look after the rings of overwrite channels, which their programs may still be writing."""

from __future__ import annotations

import itertools
import os

from pmutrace.agent import files
from pmutrace.agent.remains import HEADER_SIZE, MAX_METADATA, File, Folder

MAX_ABANDONED = 32  # For each user and channel.

_MAX_SLOTS = 64
_MAX_RING_SIZE = 1 << 32
_ATTEMPTS = 5


def evict(parent: str, channel: str, token: str) -> None:
    """Remove the oldest rings of programs that have ended, so that short programs cannot fill the memory."""
    abandoned = []
    with Folder(parent) as user:
        for folder in user.folders():
            try:
                if folder.name.rsplit("-", 2)[0] == f".{channel}":
                    with folder.open(files.state_name(token)) as state:
                        if state.size() and not state.has_writer():
                            abandoned.append((_last_event_time(folder), folder.name))
            except OSError:
                continue  # It is another run's, or another program is making or removing it.
        for _, name in sorted(abandoned)[:-MAX_ABANDONED]:
            try:
                with Folder(name, user) as folder:
                    user.remove(folder)
            except OSError:
                continue


def _last_event_time(folder: Folder) -> int:
    if f"{files.RING_STEM}0" not in folder.names():
        return 0
    with folder.open(f"{files.RING_STEM}0") as ring:
        return max((packet.end for _, packet in ring.packets()), default=0)


def copy(folder: Folder, state: File, target: str) -> None:
    """Make a trace in the folder `target`, unless the ring is empty."""
    with folder.open(f"{files.RING_STEM}0") as ring:
        # A fast writer can go all the way round a small ring while one slot is read.
        for _ in range(_ATTEMPTS):
            if slots := _newest_slots(ring, state):
                break
        else:
            return
    # Read last, it declares every event that was copied.
    metadata = folder.read(files.RING_METADATA, MAX_METADATA)
    os.makedirs(target)
    with open(f"{target}/{folder.name[1:].rsplit('-', 2)[0]}_0", "xb") as stream:
        stream.writelines(reversed(slots))
    with open(f"{target}/.draft", "xb") as draft:
        draft.write(metadata)
    os.replace(draft.name, f"{target}/{files.METADATA}")


def _newest_slots(ring: File, state: File) -> list[bytes]:
    """Newest first, for as far back as the writer has not come round again."""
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
        # The header may have been read between the stores of one append. A later end covers every event.
        end = max([packet.end, *(again.end for _, again in itertools.islice(ring.packets(offset), 1))])
        data += packet._replace(end=end, packet_size=packet.content_size).pack() + events
    return data
