"""Move the kernel events of a running `record` to new folders, as perf's --switch-output does."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from pmutrace.control.settings import failures_in
from pmutrace.errors import Error
from pmutrace.session import output

if TYPE_CHECKING:
    from pmutrace.session.kernel_run import KernelRun

_POLL_SECONDS = 0.1


class When(NamedTuple):
    """When to begin a new folder, and how many folders to keep."""

    on_signal: bool = False
    seconds: int = 0
    size: int = 0
    max_folders: int = 0  # 0 keeps all.


class Switcher:
    """A thread that switches the output folder.

    It blocks SIGUSR2. So create it after the command is forked, and before any thread is started.
    """

    def __init__(self, folder: str, when: When, overwrites: bool, say: Callable[[str], None]) -> None:
        self._folder, self._when, self._overwrites, self._say = folder, when, overwrites, say
        self._made: list[str] = []
        self._thread: threading.Thread | None = None
        self._is_ending = False
        self.problems: list[str] = []
        output.check(self._new_name())
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

    def start(self, kernel: KernelRun) -> None:
        self._thread = threading.Thread(target=self._watch, args=[kernel])
        self._thread.start()

    def stop(self) -> None:
        self._is_ending = True
        if self._thread:
            self._thread.join()

    def rename_last(self) -> str:
        """Move the finished trace to a folder named like the others.

        Other files in the output stay where they are.
        """
        last = self._new_name()
        output.make(last)
        for name in output.DOMAIN_FOLDERS:
            if os.path.isdir(f"{self._folder}/{name}"):
                os.rename(f"{self._folder}/{name}", f"{last}/{name}")
        if not os.listdir(self._folder) and not os.path.samefile(self._folder, "."):
            try:
                os.rmdir(self._folder)
            except OSError:  # It is a link or a mount point.
                pass
        self._keep(last)
        return last

    def _watch(self, kernel: KernelRun) -> None:
        when = self._when
        due = time.monotonic() + (when.seconds or float("inf"))
        while not self._is_ending:
            is_asked = signal.sigtimedwait({signal.SIGUSR2}, _POLL_SECONDS) and when.on_signal
            is_due = time.monotonic() >= due
            if is_due:
                due = max(due + when.seconds, time.monotonic())
            try:
                if is_asked or is_due or (when.size and self._size() >= when.size):
                    self._switch(kernel)
            except (Error, OSError) as error:
                self.problems.append(f"the output was not switched any more: {error}")
                return

    def _switch(self, kernel: KernelRun) -> None:
        """Fill a hidden folder and then rename it, so that a script never sees an incomplete one."""
        name = self._new_name()
        draft = os.path.join(os.path.dirname(name), f".{os.path.basename(name)}")
        output.make(draft)
        if self._overwrites:
            self.problems += failures_in(kernel.snapshot(draft))  # The last snapshot gives the other notes.
        else:
            kernel.rotate(draft)
        output.give_to_sudo_user(draft)
        os.rename(draft, name)
        self._keep(name)
        self._say(name)

    def _keep(self, name: str) -> None:
        self._made.append(name)
        if 0 < self._when.max_folders < len(self._made):
            output.remove_tree(self._made.pop(0))

    def _new_name(self) -> str:
        """The output's name with the time of day, to a hundredth of a second, as perf writes it."""
        while True:
            seconds, hundredths = divmod(time.time_ns() // 10**7, 100)
            name = f"{self._folder}.{time.strftime('%Y%m%d%H%M%S', time.localtime(seconds))}{hundredths:02}"
            if not os.path.lexists(name):
                return name
            time.sleep(0.01)

    def _size(self) -> int:
        return sum(
            os.path.getsize(f"{path}/{name}")
            for path, _, names in os.walk(f"{self._folder}/kernel")
            for name in names
            if name[0] != "." and name != "metadata"
        )
