"""The life of a recording. `record`, the session commands and `pmutrace.recording()` all use it."""

from __future__ import annotations

import os

from pmutrace.control.settings import KERNEL, USER, Run, Tally
from pmutrace.session import output
from pmutrace.session.programs import ProgramRecorder
from pmutrace.session.recorder_process import RecorderDied, RecorderProcess

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.control.recorder import DomainRecorder
    from pmutrace.session.state import Session


class Recording:
    """One recorder for each domain. They start and stop together.

    `folder` is where the trace is written, or None if events are only kept for snapshots. With
    `give_to_sudo_user`, a trace that is made under sudo is given to the user who ran sudo.
    """

    def __init__(
        self, folder: str | None, user: ProgramRecorder | None, give_to_sudo_user: bool = True
    ) -> None:
        self.user = user
        self.kernel: DomainRecorder | None = None
        self._folder = folder
        self._give_to_sudo_user = give_to_sudo_user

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
        # Start the kernel last, so that its trace does not include the wait for running programs to join.
        for recorder in (self.user, self.kernel):
            if recorder:
                recorder.start()

    def change(self, domain: str, run: Run) -> list[str]:
        """Apply new settings to one domain of a session, and start that domain if needed.

        Returns warnings.
        """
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

    def problems(self) -> list[str]:
        """The reasons why a started recording does not record all that it should."""
        found = output.problems_if_removed(self._folder) if self._folder else []
        for recorder in (self.kernel, self.user):
            if recorder:
                found += recorder.problems()
        return found

    def snapshot(self, folder: str) -> tuple[str, ...]:
        """Save the newest events. Returns notes on what could not be saved."""
        notes: tuple[str, ...] = ()
        for recorder in (self.user, self.kernel):
            try:
                if recorder:
                    notes += recorder.snapshot(folder)
            except RecorderDied as dead:
                notes += (str(dead),)
        return notes

    def stop(self) -> tuple[dict[str, Tally], list[str]]:
        """Finish the trace. Returns each domain's tally, and the problems that left the trace incomplete."""
        tallies: dict[str, Tally] = {}
        problems = output.problems_if_removed(self._folder) if self._folder else []
        # Stop the programs first, and finish their traces last. Then the kernel's trace covers all of their
        # events, but not our work on their files.
        if self.user:
            self.user.withdraw()
        if self.kernel:
            try:
                tallies[KERNEL] = self.kernel.stop()
            except RecorderDied as dead:
                problems.append(str(dead))
        if self.user:
            tallies[USER] = self.user.stop()
        if not self._folder:
            return {}, problems
        if self._give_to_sudo_user and os.path.isdir(self._folder):
            output.give_to_sudo_user(self._folder)
        return tallies, problems

    def close(self) -> None:
        """Free everything except the trace. This is safe after a failure at any step."""
        try:
            if self.user:
                self.user.close()
        finally:
            if self.kernel:
                self.kernel.close()
