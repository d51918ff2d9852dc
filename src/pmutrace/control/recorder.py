"""The protocol that every recorder follows.

Import this module only for type checking. It needs `typing`, which would slow the start of each command.
"""

from __future__ import annotations

from typing import Protocol

from pmutrace.control.settings import Run, Tally


class Recorder(Protocol):
    """Records one run. Creating a recorder writes no file, so a run that is refused leaves nothing behind."""

    warnings: list[str]  # What the user must be told about the settings.

    def start(self) -> None:
        """Begin the trace. Events flow when this returns."""

    def snapshot(self, output: str) -> tuple[str, ...]:
        """Save the events of the overwriting channels under `output`.

        Returns notes on what could not be saved, and notes on the stacks. The latter begin with `SO_FAR`.
        """

    def stop(self) -> Tally:
        """End the flow of events, and finish the trace."""

    def close(self) -> None:
        """Free everything except the trace, whether or not the recorder was started or stopped."""


class BufferedRecorder(Recorder, Protocol):
    """A recorder whose events wait in the kernel's buffers."""

    def drain(self, stop_fd: int) -> None:
        """Move events to the trace until `stop_fd` is readable. No other method may run meanwhile."""

    def rotate(self, chunk: str) -> None:
        """Move what has been written so far under `chunk`, as complete traces, and continue recording."""


class DomainRecorder(Recorder, Protocol):
    """The recorder of a whole domain. The caller need not drain it between `start` and `stop`."""

    def change(self, run: Run) -> None:
        """Continue with other settings. If they are refused, the old ones stay."""

    def problems(self) -> list[str]:
        """The reasons why a started recorder does not record all that it should."""
