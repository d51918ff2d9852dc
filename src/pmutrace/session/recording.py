"""The life of a recording, under `record`, the session commands and `pmutrace.recording()`."""

from __future__ import annotations

import os

from pmutrace.control.settings import KERNEL, USER, Run, Tally
from pmutrace.session import output
from pmutrace.session.programs import ProgramRecorder
from pmutrace.session.recorder_process import Dead, RecorderProcess

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.control.recorder import DomainRecorder
    from pmutrace.session.state import Session


class Recording:
    """A recorder for each domain, which start and stop together.

    `folder` is where the trace grows, or None if events are only kept for snapshots. With `hand_over`, a
    trace that is made under sudo goes to the user who ran sudo.
    """

    def __init__(self, folder: str | None, user: ProgramRecorder | None, hand_over: bool = True) -> None:
        self.user = user
        self.kernel: DomainRecorder | None = None
        self._folder = folder
        self._hand_over = hand_over

    @classmethod
    def of_session(cls, session: Session) -> Recording:
        """The recording that earlier commands have left running for a stored session."""
        user = ProgramRecorder.for_session(session.user_run) if session.user_run else None
        recording = cls(None if session.is_snapshot else session.output, user)
        if user:
            user.archived = session.rotation.archived
        if session.kernel_run:
            recording.kernel = RecorderProcess(session.kernel_run)
        return recording

    def start(self) -> None:
        # The kernel is last, so that its trace does not hold the wait for running programs to join.
        for recorder in (self.user, self.kernel):
            if recorder:
                recorder.start()

    def change(self, domain: str, run: Run) -> list[str]:
        """Have a session's domain record by these settings, starting it if need be. Returns warnings."""
        recorder = self.kernel if domain == KERNEL else self.user
        if recorder:
            recorder.change(run)
            return list(recorder.warnings)
        if domain == KERNEL:
            recorder = self.kernel = RecorderProcess(run)
        else:
            recorder = self.user = ProgramRecorder.for_session(run)
        recorder.start()
        return list(recorder.warnings)

    def troubles(self) -> list[str]:
        """Why a started recording does not record all that it should."""
        found = output.removal(self._folder) if self._folder else []
        for recorder in (self.kernel, self.user):
            if recorder:
                found += recorder.troubles()
        return found

    def snapshot(self, folder: str) -> tuple[str, ...]:
        """Save the newest events. Returns what could not be saved."""
        notes: tuple[str, ...] = ()
        for recorder in (self.user, self.kernel):
            try:
                if recorder:
                    notes += recorder.snapshot(folder)
            except Dead as dead:
                notes += (str(dead),)
        return notes

    def stop(self) -> tuple[dict[str, Tally], list[str]]:
        """Finish the trace. Returns each domain's tally, and what kept the trace from being complete."""
        tallies: dict[str, Tally] = {}
        troubles = output.removal(self._folder) if self._folder else []
        # Programs stop first and are collected last, so the kernel's trace covers theirs but not that work.
        if self.user:
            self.user.withdraw()
        if self.kernel:
            try:
                tallies[KERNEL] = self.kernel.stop()
            except Dead as dead:
                troubles.append(str(dead))
        if self.user:
            tallies[USER] = self.user.stop()
        if not self._folder:
            return {}, troubles
        if self._hand_over and os.path.isdir(self._folder):
            output.hand_over(self._folder)
        return tallies, troubles

    def close(self) -> None:
        """Free all but the trace. This is safe after a failure at any step."""
        try:
            if self.user:
                self.user.close()
        finally:
            if self.kernel:
                self.kernel.close()
