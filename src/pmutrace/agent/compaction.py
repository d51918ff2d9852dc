"""Compact the streams of processes that have ended, so that they need less space and fewer open files."""

from __future__ import annotations

import heapq
import os
import struct

from pmutrace.agent import files
from pmutrace.agent.stream_files import HEADER_SIZE, MAX_METADATA, File, Folder, Packet
from pmutrace.tuples import NamedTuple

MAX_FOLDERS = 64  # With up to this many processes, each one keeps its own folder.

_MAX_MERGED_SIZE = 8 << 20
_EVENT = b"\nevent {\n"
_UNFINISHED_EVENT = b"/*\n"
_PID_IN_ENV = b"\tvpid = "
_END_OF_PACKET_CONTEXT = b" events_discarded;\n"
_PID_IN_PACKET = b"\t\tinteger { size = 32; align = 8; signed = 1; } vpid;\n"


class _Process(NamedTuple):
    begin: int
    end: int
    folder: str
    stream: str
    pid: int


class _Group(NamedTuple):
    """Processes that one metadata file can describe."""

    events: dict[bytes, bytes]  # The declaration of each event, by its id.
    processes: list[_Process]


def trim(file: File, offset: int, packet: Packet) -> None:
    """Cut the padding off a file's last packet. The file is valid after each step."""
    end, spare = offset + packet.content_size // 8, packet.packet_size - packet.content_size
    if spare >= 8 * HEADER_SIZE and end + spare // 8 == file.size():
        file.write(
            packet._replace(begin=packet.end, content_size=8 * HEADER_SIZE, packet_size=spare).pack(), end
        )
        file.write(packet._replace(packet_size=packet.content_size).pack(), offset)
        os.ftruncate(file.fd, end)


def merge(parent: Folder, names: list[str]) -> None:
    """Merge these folders into a few. Processes that did not run at the same time then share a file."""
    groups: dict[tuple[str, bytes], list[_Group]] = {}
    for name in names:
        try:
            with Folder(name, parent) as folder:
                _assign(folder, groups)
        except (OSError, ValueError):
            continue  # This folder is not merged.
    for (channel, header), alike in groups.items():
        for group in alike:
            if len(group.processes) > 1:
                _write(parent, channel, header, group)


def _assign(folder: Folder, groups: dict[tuple[str, bytes], list[_Group]]) -> None:
    """Add the folder's process to a group whose metadata agrees with its own, if it can be merged."""
    (stream,) = folder.stream_names()
    with folder.open(stream) as file:
        if file.size() > _MAX_MERGED_SIZE:
            return
        packets = [packet for _, packet in file.packets()]
    text = folder.read(files.METADATA, MAX_METADATA)
    if _UNFINISHED_EVENT in text:
        return
    # Spaces and empty comments may follow a declaration: see native/core/metadata.c.
    header, *texts = (part.rstrip(b" /*") for part in text.split(_EVENT))
    before, _, rest = header.partition(b"\n" + _PID_IN_ENV)
    pid, _, after = rest.partition(b";")
    if not packets or not 0 < int(pid) < 2**31:
        return
    events = {text.partition(b"\n\tid = ")[2].partition(b";")[0]: text for text in texts}
    alike = groups.setdefault((folder.name.rsplit("-", 2)[0], before + after), [])
    for group in alike:
        if all(group.events.get(id_, text) == text for id_, text in events.items()):
            break
    else:
        alike.append(group := _Group({}, []))
    group.events.update(events)
    group.processes.append(_Process(packets[0].begin, packets[-1].end, folder.name, stream, int(pid)))


def _without_overlap(processes: list[_Process]) -> list[list[_Process]]:
    """Divide the processes into as few lists as possible, so that those in one list do not overlap."""
    sequences: list[list[_Process]] = []
    ends: list[tuple[int, int]] = []
    for process in sorted(processes):
        if ends and ends[0][0] <= process.begin:
            _, index = heapq.heappop(ends)
        else:
            index = len(sequences)
            sequences.append([])
        sequences[index].append(process)
        heapq.heappush(ends, (process.end, index))
    return sequences


def _write(parent: Folder, channel: str, header: bytes, group: _Group) -> None:
    # The shared metadata cannot hold each pid. So it goes in each packet, unless every event has it already.
    with_pid = b" _vpid;\n" not in header
    if with_pid:
        header = header.replace(_END_OF_PACKET_CONTEXT, _END_OF_PACKET_CONTEXT + _PID_IN_PACKET, 1)
    with parent.make_folder(f"{channel}-merged-{os.urandom(4).hex()}") as merged:
        try:
            for number, processes in enumerate(_without_overlap(group.processes)):
                with merged.create(f"stream_{number}") as target:
                    _concatenate(parent, processes, target, number, with_pid)
            with merged.create(files.DRAFT) as draft:
                draft.write(_EVENT.join([header, *group.events.values()]))
            merged.rename(files.DRAFT, files.METADATA)
        except OSError:
            parent.remove(merged)
            raise
    for process in group.processes:
        with Folder(process.folder, parent) as folder:
            parent.remove(folder)


def _concatenate(
    parent: Folder, processes: list[_Process], target: File, instance: int, with_pid: bool
) -> None:
    """Copy the processes' packets to `target`, one process after the other.

    Only a stream's first packet may be empty. So other empty packets are dropped, and their losses are
    counted in a packet that has events.
    """
    position = lost_before = 0
    last: tuple[int, Packet] | None = None
    for process in processes:
        pid = struct.pack("<i", process.pid) if with_pid else b""
        lost = lost_before
        with Folder(process.folder, parent) as folder, folder.open(process.stream) as file:
            for offset, packet in file.packets(end=min(file.size(), _MAX_MERGED_SIZE)):
                events = file.read(packet.content_size // 8 - HEADER_SIZE, offset + HEADER_SIZE)
                size, lost = 8 * (HEADER_SIZE + len(pid + events)), (lost_before + packet.discarded) % 2**64
                moved = packet._replace(
                    stream_instance_id=instance, content_size=size, packet_size=size, discarded=lost
                )
                if events or not last:
                    target.write(moved.pack() + pid + events, position)
                    last = position, moved
                    position += size // 8
        lost_before = lost
    if last and last[1].discarded != lost_before:
        offset, packet = last
        header = packet._replace(end=processes[-1].end, discarded=lost_before).pack()
        if offset:
            target.write(header, offset)
        else:
            # Readers count no loss in a stream's first packet, so add a second one.
            target.write(header + pid, position)
