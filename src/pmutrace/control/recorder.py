"""What every source of events offers to a recording.

Import this module for type checking only: it needs `typing`, which would slow the start of each command.
"""

from __future__ import annotations

from typing import Protocol

from pmutrace.control.settings import Run, Tally


class Recorder(Protocol):
    """Records one run. Making one writes no file, so a refused run leaves nothing behind."""

    warnings: list[str]  # What the user must be told about the settings.

    def start(self) -> None:
        """Begin the trace. Events flow when this returns."""

    def snapshot(self, output: str) -> tuple[str, ...]:
        """Save what the overwriting channels hold under `output`. Returns what could not be saved."""

    def stop(self) -> Tally:
        """End the flow of events, and finish the trace."""

    def close(self) -> None:
        """Free all but the trace, whether or not the recorder was started or stopped."""


class BufferedRecorder(Recorder, Protocol):
    """A recorder whose events wait in the kernel's buffers."""

    def drain(self, stop_fd: int) -> None:
        """Move events to the trace until `stop_fd` is readable. No other method may run meanwhile."""

    def rotate(self, chunk: str) -> None:
        """Move what has been written so far under `chunk`, as whole traces, and go on."""


class DomainRecorder(Recorder, Protocol):
    """The recorder of a whole domain, which needs no help between `start` and `stop`."""

    def change(self, run: Run) -> None:
        """Go on with other settings. If they are refused, the old ones stay."""

    def troubles(self) -> list[str]:
        """Why a started recorder does not record all that it should."""
