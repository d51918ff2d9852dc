"""Check a trigger's condition against the batches of events that were recorded for it."""

from __future__ import annotations

import os
import re
import shutil
from collections import deque
from typing import TYPE_CHECKING, Any

from pmutrace.agent import files
from pmutrace.analysis.slices import Wanted
from pmutrace.analysis.summary import summarize
from pmutrace.control import contexts
from pmutrace.session.following import Batch
from pmutrace.session.triggers import Trigger
from pmutrace.trace import private, vocabulary

if TYPE_CHECKING:
    from pmutrace._native.decode import Event

CAPTURE = re.compile(r"(\$(?:ctx|app)\.[^\[\]]+|[A-Za-z_]\w*)((?:\[\d{1,9}\])*)")
STILL_OPEN_NS = 2 * 10**9  # A span that is still open fires the trigger this long after it passed the limit.

_MAX_OPEN_SPANS = 1_000_000
_MAX_KEPT_BYTES = 64 << 20


class Condition:
    """A trigger's condition. Each method returns one line of text for each time that the trigger fires."""

    def __init__(self, trigger: Trigger, scratch: str) -> None:
        self.missed = 0  # The number of spans that could not be checked.
        self._trigger, self._scratch = trigger, scratch

    def take(self, batch: Batch) -> list[str]:
        """Look at a batch of new events."""
        raise NotImplementedError

    def finish_poll(self, now: int) -> list[str]:
        """Called when all events up to `now` have been given to `take`."""
        return []


class EventMatches(Condition):
    def take(self, batch: Batch) -> list[str]:
        wanted = [each.index_ for each in batch.trace.classes if self._fires(each.name)]
        last = deque(enumerate(batch.cursor(wanted), 1), maxlen=1)
        if not last:
            return []
        count, event = last[0]
        return [self._describe(event)] * count  # Only the last firing's text is ever shown.

    def _fires(self, name: str) -> bool:
        """Whether events of this name fire the trigger.

        A span fires it once, at its beginning. The events that a recording adds by itself never do.
        """
        if name == vocabulary.SPAN_END or name.startswith("lttng_statedump"):
            return False
        return not name.startswith("python:") or self._trigger.rules[0].name.startswith("python:")

    def _describe(self, event: Event) -> str:
        return ", ".join(
            [event.name, *(f"{each} = {self._captured(event, each)}" for each in self._trigger.captures)]
        )

    def _captured(self, event: Event, capture: str) -> str:
        found = CAPTURE.fullmatch(capture)
        assert found
        try:
            value: Any
            if found[1].startswith("$"):
                value = event.context[contexts.read(found[1].removeprefix("$ctx."))[0].field]
            else:
                value = event.fields[found[1]]
            for index in re.findall(r"\d+", found[2]):
                value = value[int(index)]
        except (LookupError, TypeError):
            return "unavailable"
        return ascii(value)[:200]


class _Spans(Condition):
    def __init__(self, trigger: Trigger, scratch: str) -> None:
        super().__init__(trigger, scratch)
        self._limit = trigger.time or trigger.cost or 0
        self._open: dict[tuple[str, int], int] = {}  # The time at which each open span began, oldest first.

    def _pair(self, batch: Batch) -> list[tuple[tuple[str, int], int]]:
        """The name and id of each span that ends in the batch, with its elapsed time."""
        ended = []
        names = (vocabulary.SPAN_BEGIN, vocabulary.SPAN_END)
        for event in batch.cursor(each.index_ for each in batch.trace.classes if each.name in names):
            key, time = (event.get("span_name"), event.get("span_id")), event.timestamp or 0
            if event.name == vocabulary.SPAN_BEGIN:
                self._open[key] = time
            elif (began := self._open.pop(key, None)) is not None:
                ended.append((key, time - began))
        if len(self._open) > _MAX_OPEN_SPANS:
            self.missed += len(self._open) - _MAX_OPEN_SPANS // 2
            self._open = dict(list(self._open.items())[-_MAX_OPEN_SPANS // 2 :])
        return ended


class SlowSpan(_Spans):
    """Fires when a span lasts longer than the limit."""

    def __init__(self, trigger: Trigger, scratch: str) -> None:
        super().__init__(trigger, scratch)
        self._overdue: set[tuple[str, int]] = set()

    def take(self, batch: Batch) -> list[str]:
        slow = [(key, elapsed) for key, elapsed in self._pair(batch) if elapsed > self._limit]
        return [f"span {key[0]!r} took {elapsed / 1e6:.3f} ms" for key, elapsed in slow]

    def finish_poll(self, now: int) -> list[str]:
        limit = now - self._limit - STILL_OPEN_NS
        before, self._overdue = self._overdue, {key for key, began in self._open.items() if began < limit}
        return [f"span {name!r} was still open" for name, _ in self._overdue - before]


class CostlySpan(_Spans):
    """Fires when a span causes more counts than the limit.

    The report's code computes what a span caused, and it reads whole traces. So the batches are kept in the
    scratch folder, from the one in which the oldest open span began.
    """

    def __init__(self, trigger: Trigger, scratch: str) -> None:
        super().__init__(trigger, scratch)
        self._kept: deque[tuple[int, int, list[str]]] = deque()  # For each poll: its time, size and files.
        self._new_files: list[str] = []
        self._ended: set[tuple[str, int]] = set()
        self._batches = 0

    def take(self, batch: Batch) -> list[str]:
        self._ended.update(key for key, _ in self._pair(batch))
        self._batches += 1
        for stream in batch.trace.streams:
            [path] = stream.files
            source = os.path.dirname(path)
            folder = self._scratch + source.removeprefix(batch.trace.path)
            private.make_folder(folder, exist_ok=True)
            shutil.copyfile(f"{source}/{files.METADATA}", f"{folder}/{files.METADATA}")
            self._new_files.append(
                shutil.copyfile(path, f"{folder}/{os.path.basename(path)}_{self._batches}")
            )
        return []

    def finish_poll(self, now: int) -> list[str]:
        if not self._new_files:
            return []
        self._kept.append((now, sum(map(os.path.getsize, self._new_files)), self._new_files))
        fired = self._check_ended() if self._ended else []
        self._new_files, self._ended = [], set()
        oldest, size = min(self._open.values(), default=now), sum(each[1] for each in self._kept)
        # Keep a little more than that. An earlier batch may say which task the span's thread runs.
        while len(self._kept) > 2 and (self._kept[1][0] < oldest - 10**8 or size > _MAX_KEPT_BYTES):
            _, freed, paths = self._kept.popleft()
            size -= freed
            for path in paths:
                os.unlink(path)
                if os.listdir(folder := os.path.dirname(path)) == [files.METADATA]:
                    shutil.rmtree(folder)
        return fired

    def _check_ended(self) -> list[str]:
        fired, field, checked = [], self._trigger.contexts[0].field, 0
        for slices in summarize(self._scratch, slices=Wanted(kinds=("span",))).slices:
            for at in range(len(slices)):
                name = slices.texts[slices.name[at]]
                if (name, slices.id[at]) not in self._ended or field not in slices.caused:
                    continue
                if slices.absent[at] & slices.bits[field] or slices.unfinished[at]:
                    continue
                checked += 1
                if (cost := slices.caused[field][at]) > self._limit:
                    fired.append(f"span {name!r} caused {cost} {self._trigger.contexts[0].source}")
        self.missed += len(self._ended) - checked
        return fired


def of(trigger: Trigger, scratch: str) -> Condition:
    """The condition of a trigger. It may create the folder `scratch` for its own files."""
    if trigger.rules[0].kind != "span":
        return EventMatches(trigger, scratch)
    if trigger.time is None:
        return CostlySpan(trigger, scratch)
    return SlowSpan(trigger, scratch)
