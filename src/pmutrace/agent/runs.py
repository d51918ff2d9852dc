"""What a session does for the user domain, around the programs that write it."""

from __future__ import annotations

import collections
import os
import time
from collections.abc import Iterator

from pmutrace.agent import compaction, files, layout
from pmutrace.agent.remains import HEADER_SIZE, File, Folder, Packet
from pmutrace.control.settings import Channel, Run, Tally
from pmutrace.errors import Error

MAX_CONTEXTS = 64

_PATIENCE_SECONDS = 2  # For an append in flight, whose program may have been stopped.
_MAX_NOTES = 20
_MAX_NOTE_SIZE = 1000
_LITTLE_ROOM = 1 << 20


def check(channel: Channel) -> None:
    """Raise Error for what no program could record."""
    fields = {each.field for each in channel.contexts} | {
        each.field for rule in channel.rules for each in rule.contexts
    }
    if len(fields) > MAX_CONTEXTS:
        raise Error(
            f"the channel {channel.name!r} has {len(fields)} contexts, and the limit is {MAX_CONTEXTS}"
        )
    counters = layout.counters_of(channel)
    for rule in channel.rules:
        if rule.filter:
            from pmutrace.agent import filters

            filters.check(rule.filter, counters)
    if counters:
        from pmutrace.counting import contexts

        contexts.check_thread(counters)


def environment(run: Run) -> dict[str, str]:
    """The variables that make a command's Python programs join the run, whether or not they use pmutrace."""
    if not _needs_boot(run):
        return {}
    boot = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [boot, os.environ.get("PYTHONPATH")])),
        "PMUTRACE_NOTES": f"{run.output}/{files.note_prefix(run.token)}",
    }


def finish(run: Run) -> Tally:
    """Like `collect`, and says why if nothing was recorded."""
    tally = collect(run)
    if tally.written or tally.lost or tally.notes or any(channel.overwrite for channel in run.channels):
        return tally
    leave_empty_trace(run)
    if _is_full(run.output):
        cause = f"the disk of {run.output} is full"
    elif _needs_boot(run):
        cause = "no Python program ran what was asked for, or it ran with -E, -I or -S, or without PYTHONPATH"
    else:
        cause = "no Python program hit an enabled tracepoint or span (record --calls needs neither)"
    return tally._replace(notes=(f"no user events were recorded: {cause}",))


def collect(run: Run) -> Tally:
    """Finish the traces of a run that has left its boards. Rings stay, for later snapshots."""
    written = lost = 0
    notes: list[str] = []
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for user in _users(run.output):
        for _, state in _streams(user, run, os.O_RDWR):
            state.seal()
    for user in _users(run.output):
        ended = []
        for folder, state in _streams(user, run, os.O_RDONLY):
            try:
                tally, is_idle = _finish_stream(user, folder, state, run, deadline)
            except OSError as error:
                tally, is_idle = Tally(notes=(f"{folder.name} was not counted: {error.strerror}",)), False
            written, lost = written + tally.written, lost + tally.lost
            notes += tally.notes
            ended += [folder.name] * is_idle
        if len(ended) > compaction.MAX_FOLDERS:
            try:
                compaction.merge(user, ended)
            except OSError as error:
                notes.append(f"the streams of {len(ended)} processes were not merged: {error.strerror}")
        left = _take_notes(user, run)
        lost += left.lost
        notes += left.notes
    if lost and _is_full(run.output):
        notes.append(f"events were dropped, as the disk of {run.output} is full")
    return Tally(written, lost, tuple(dict.fromkeys(notes))[:_MAX_NOTES])


def leave_empty_trace(run: Run) -> None:
    """Where there is no trace at all, leave one with no events: readers refuse an empty folder."""
    from pmutrace.trace import model
    from pmutrace.trace.ctf1 import metadata

    if not run.channels or any(files.METADATA in names for _, _, names in os.walk(run.output)):
        return
    channel, now = run.channels[0], time.monotonic_ns()
    try:
        folder = f"{files.own_folder(run.output)}/{run.trace_name(channel)}-empty"
        os.mkdir(folder)
        with open(f"{folder}/{channel.name}_0", "xb") as stream:
            stream.write(Packet(model.MAGIC, 0, 0, now, now, 8 * HEADER_SIZE, 8 * HEADER_SIZE, 0).pack())
        metadata.publish(
            folder, metadata.render(model.Layout("user", model.PACKET_CONTEXT, (), ()), run.clock)
        )
    except OSError:
        pass


def snapshot(run: Run, output: str) -> None:
    """Write what the run's rings hold under `output`."""
    from pmutrace.agent import rings

    for user in _users(run.output):
        for folder, state in _streams(user, run, os.O_RDONLY):
            if folder.name.startswith(".") and {f"{files.RING_STEM}0", files.RING_METADATA} <= {
                *folder.names()
            }:
                try:
                    rings.copy(folder, state, f"{output}/ust/{user.name}/{folder.name[1:]}")
                except OSError as error:
                    if folder.name not in user.names():
                        continue  # A new program has just evicted it.
                    raise Error(
                        f"cannot write a snapshot of {folder.name[1:]} to {output}: {error.strerror}"
                    ) from None


def _needs_boot(run: Run) -> bool:
    return any(each.calls or any(rule.kind != "tracepoint" for rule in each.rules) for each in run.channels)


def _is_full(path: str) -> bool:
    try:
        disk = os.statvfs(path)
    except OSError:
        return False
    return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LITTLE_ROOM


def _users(output: str) -> Iterator[Folder]:
    try:
        domain = Folder(f"{output}/ust")
    except OSError:
        return
    with domain:
        yield from domain.folders()


def _streams(user: Folder, run: Run, flags: int) -> Iterator[tuple[Folder, File]]:
    """Each folder that a process has made for the run, with its state."""
    for folder in user.folders():
        try:
            state = folder.open(files.state_name(run.token), flags)
        except OSError:
            continue
        with state:
            if state.size() > 8:
                yield folder, state


def _finish_stream(user: Folder, folder: Folder, file: File, run: Run, deadline: float) -> tuple[Tally, bool]:
    """Also tells whether the folder is a trace that no program has mapped."""
    while (alive := file.has_writer()) and file.state().progress % 2 and time.monotonic() < deadline:
        time.sleep(0.001)
    state = file.state()
    if state.slot_size:
        return Tally(0, state.lost), False
    written, notes = state.progress // 2, []
    if alive and state.progress % 2:
        notes.append(f"the program behind {folder.name} is stopped inside an event, which it may yet write")
    if state.removed_files:
        notes.append("the oldest events were written, then removed with their files, as the file count asks")
    folder.unlink(files.state_name(run.token))
    if files.METADATA not in folder.names() and not alive:
        user.remove(folder)
        return Tally(written, state.lost), False
    for name in folder.stream_names()[-1:] if not alive else ():
        with folder.open(name, os.O_RDWR) as stream:
            for offset, packet in collections.deque(stream.packets(), maxlen=1):
                # It was killed after an event had become part of the trace, but before it counted that.
                written += state.progress % 2 and state.pending == packet.content_size
                compaction.trim(stream, offset, packet)
    return Tally(written, state.lost, tuple(notes)), not alive


def _take_notes(user: Folder, run: Run) -> Tally:
    lost, notes = 0, []
    for name in user.names():
        try:
            if name.startswith(files.lost_prefix(run.token)):
                user.unlink(name)
                lost += int(name.rpartition("-")[2])
            elif name.startswith(files.note_prefix(run.token)):
                text = user.read(name, _MAX_NOTE_SIZE).decode(errors="replace")
                user.unlink(name)
                text = "".join(c if c.isprintable() else " " for c in text)
                notes.append(
                    text or "a program could write nothing, so if it was killed its losses are uncounted"
                )
        except (OSError, ValueError):
            continue
    return Tally(0, lost, tuple(notes))
