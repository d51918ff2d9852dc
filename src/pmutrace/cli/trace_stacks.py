"""Read the events of a running recording together with the names in their stacks, for ``pmutrace trace``."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from pmutrace.analysis import perf_samples
from pmutrace.analysis.perf_calls import Call, Pairing
from pmutrace.analysis.perf_samples import Choice, Sample
from pmutrace.session import following, output
from pmutrace.session.kernel_run import KernelRun
from pmutrace.trace import clock
from pmutrace.trace.catalog import Catalog
from pmutrace.trace.reader import Reader

if TYPE_CHECKING:
    from pmutrace._native.decode import Decoder
    from pmutrace.trace.layout import Layout

POLL_SECONDS = 0.5


class Chunks:
    """A recorder stores its names only when a trace is complete, so each poll rotates the recording."""

    def __init__(self, recorder: KernelRun, folder: str, pairing: Pairing) -> None:
        self.lost = 0
        self.events = 0  # Those that were read. Files are overwritten if they are not read in time.
        self._recorder, self._folder, self._pairing = recorder, folder, pairing
        self._waiting: list[tuple[Reader, Sample]] = []
        self._compiled: dict[object, tuple[Layout, Decoder]] = {}

    def poll(self, is_last: bool) -> Iterator[Call]:
        """The calls that ended since the last poll. Before the last one, stop the recorder."""
        # The CPUs' files are not cut at the same moment. The newest events wait for the next chunk, which
        # may have older ones from another CPU.
        until = None if is_last else clock.now() - int(following.DELAY_SECONDS * 1e9)
        chunk = self._folder
        if not is_last:
            chunk = f"{self._folder}/chunk"
            self._recorder.rotate(chunk)
        trace = Reader(chunk, Catalog(chunk, self._compiled))
        for owner, events in groupby(self._due(trace, until), key=lambda item: item[0]):
            yield from self._pairing.feed_stacks(owner, ((s.event, s.frames) for _, s in events))
        self.lost += trace.lost_events
        self.events += sum(1 for _ in trace.cursor())
        if not is_last:
            output.remove_tree(chunk)

    def _due(self, trace: Reader, until: int | None) -> Iterator[tuple[Reader, Sample]]:
        earlier, self._waiting = self._waiting, []
        new = ((trace, sample) for sample in perf_samples.read(trace, Choice()))
        for item in heapq.merge(earlier, new, key=lambda item: item[1].time):
            if until is None or item[1].time <= until:
                yield item
            else:
                self._waiting.append(item)
