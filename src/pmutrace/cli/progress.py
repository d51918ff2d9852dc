"""A progress bar on the terminal, for work that turns out to be long."""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE_SECONDS = 0.4  # Work that ends sooner than this shows no bar.


class Bar:
    """A progress bar. Inside a `with` block, call it with the amount done so far. It is erased at the end.

    With a `total`, it shows the share done and the time left. Otherwise it shows a count of `unit`.
    """

    def __init__(self, work: str, total: int | None = None, unit: str = "events") -> None:
        self._work, self._total, self._unit = work, total, unit
        self._is_wanted = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._shown: Progress | None = None

    def __enter__(self) -> Bar:
        return self

    def __call__(self, done: int) -> None:
        if self._shown is not None:
            self._shown.update(self._shown.task_ids[0], completed=done)
        elif self._is_wanted and time.monotonic() >= self._due and done != self._total:
            self._show(done)

    def __exit__(self, *exception: object) -> None:
        if self._shown is not None:
            self._shown.stop()

    def _show(self, done: int) -> None:
        from rich import progress
        from rich.console import Console

        amounts: list[progress.ProgressColumn] = (
            [progress.TaskProgressColumn(), progress.TimeRemainingColumn()]
            if self._total
            else [progress.TextColumn(f"{{task.completed:,.0f}} {self._unit}"), progress.TimeElapsedColumn()]
        )
        self._shown = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            *amounts,
            # Without soft_wrap, rich would break the lines of messages that are printed meanwhile.
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=False,
        )
        self._shown.add_task(self._work, total=self._total or None, completed=done)
        self._shown.start()
