"""A spare trace with no events, which is created when a run starts, before the disk can fill up.

At the end of the run it records the losses that no program could record in its own stream. It is also used
when no program wrote anything, because readers refuse an empty folder.
"""

from __future__ import annotations

import os

from pmutrace.agent import files
from pmutrace.agent.stream_files import HEADER_SIZE, Folder, Packet
from pmutrace.control.settings import Run
from pmutrace.trace import clock, model
from pmutrace.trace.ctf1 import metadata

_STREAM = "stream_0"
_HIDDEN_STREAM = f".{_STREAM}"  # babeltrace2 looks into hidden folders, but skips hidden files.


def reserve(user: Folder, run: Run) -> None:
    """Create the spare trace under a hidden name, unless it exists. Raises OSError."""
    if _name(run) in user.names():
        return
    layout = model.Layout("user", model.PACKET_CONTEXT, (), (), env=(("trace_name", run.session),))
    with user.make_folder(_name(run)) as folder:
        try:
            with folder.create(_HIDDEN_STREAM) as stream, folder.create(files.DRAFT) as file:
                stream.write(_empty_packet(clock.now(), 0))
                file.write(metadata.render(layout, run.clock).encode())
        except OSError:
            user.remove(folder)
            raise


def publish(user: Folder, run: Run, lost: int) -> None:
    """Make the spare trace visible, with `lost` events lost since the run's start. Raises OSError."""
    reserve(user, run)
    with Folder(_name(run), user) as folder:
        if _HIDDEN_STREAM in folder.names():
            folder.rename(_HIDDEN_STREAM, _STREAM)
        if lost:
            with folder.open(_STREAM, os.O_RDWR) as stream:
                stream.write(_empty_packet(clock.now(), lost), HEADER_SIZE)
        if files.DRAFT in folder.names():
            folder.rename(files.DRAFT, files.METADATA)
    name = run.trace_name(run.channels[0]) if run.channels else f"run{run.number}"
    user.rename(_name(run), f"{name}-lost" if lost else f"{name}-empty")


def discard(user: Folder, run: Run) -> None:
    if _name(run) in user.names():
        with Folder(_name(run), user) as folder:
            user.remove(folder)


def _name(run: Run) -> str:
    return f".spare-{run.token}"


def _empty_packet(time: int, lost: int) -> bytes:
    return Packet(model.MAGIC, 0, 0, time, time, 8 * HEADER_SIZE, 8 * HEADER_SIZE, lost).pack()
