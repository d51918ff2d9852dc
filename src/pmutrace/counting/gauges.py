"""Measure `python/bytecodes/` and `python/peak-bytes/` over the blocks of a `count`."""

from __future__ import annotations

import _thread
import _tracemalloc
import posix
import sys

from pmutrace._native import gauges as native
from pmutrace._native.isolation import with_spare_frames
from pmutrace.counting import kinds
from pmutrace.counting.readings import Reading
from pmutrace.events.gauges import BYTECODES, PEAK_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pmutrace.events.event import Event

    Outcome = tuple[int | None, str]  # A value and a note, or None and the reason.

SOURCE = "interpreter"
WITH_THREADS = "it includes the work of other threads"

_TOOL_NAME = "pmutrace gauges"
_TOOL_IDS = (3, 4, 5)  # The lower ids are reserved for debuggers, coverage tools and profilers.
_MONITORING: Any = getattr(sys, "monitoring", None)
_TRACER_IN_THE_WAY = "a debugger or coverage tool has the trace function, which Python 3.11 cannot share"

_locks: dict[int, _thread.RLock] = {}  # By process: a fork may copy a lock that another thread holds.


class _Bytecodes:
    """The bytecode count of one block. All open blocks share one tool id of sys.monitoring."""

    _users = 0
    _tool: int | None = None

    def __init__(self, after: int | None) -> None:
        self._after = after
        self._slot: int | None = None
        self._problem = ""

    def start(self) -> None:
        _Bytecodes._users += 1
        if _MONITORING and _Bytecodes._tool is None and not self._take_tool():
            self._problem = "other tools have taken all the ids of sys.monitoring"
        elif (slot := native.open_slot(self._after)) is None:
            self._problem = "more than 64 blocks count bytecodes at once"
        else:
            self._slot = slot

    def stop(self) -> Outcome:
        counts = None if self._slot is None else native.close_slot(self._slot)
        tool = _Bytecodes._tool
        is_ours = tool is not None and _MONITORING.get_tool(tool) == _TOOL_NAME
        is_intact = not _MONITORING or (is_ours and _MONITORING.get_events(tool))
        _Bytecodes._users -= 1
        if not _Bytecodes._users:
            _Bytecodes._tool = None
            if is_ours:
                _MONITORING.set_events(tool, 0)
                _MONITORING.register_callback(tool, _MONITORING.events.INSTRUCTION, None)
                _MONITORING.free_tool_id(tool)
        if self._problem or counts is None:
            return None, self._problem or _TRACER_IN_THE_WAY
        if not is_intact:
            return None, "the program turned off pmutrace's tool of sys.monitoring"
        own, others = counts
        if not own:  # Even an empty block has a few.
            return None, "Python reported no bytecodes, as happens at a debugger's prompt"
        return own + others, WITH_THREADS if others else ""

    @staticmethod
    def _take_tool() -> bool:
        for tool in _TOOL_IDS:
            if _MONITORING.get_tool(tool) is None:
                _MONITORING.use_tool_id(tool, _TOOL_NAME)
                _Bytecodes._tool = tool
                _MONITORING.register_callback(tool, _MONITORING.events.INSTRUCTION, native.on_instruction)
                _MONITORING.set_events(tool, _MONITORING.events.INSTRUCTION)
                return True
        return False


_open_peaks: list[_PeakBytes] = []


class _PeakBytes:
    """The peak memory of one block.

    This uses tracemalloc, because numpy reports its arrays only there. tracemalloc has one peak for the whole
    process, so the open blocks must share it.
    """

    def __init__(self) -> None:
        self._base = self._peak = 0
        self._problem = ""
        self._marker: object = None

    def start(self) -> None:
        if not _open_peaks and _tracemalloc.is_tracing():
            self._problem = "the program uses tracemalloc, and measuring would reset its peak"
            return
        _open_peaks.append(self)
        if len(_open_peaks) == 1:
            native.start_tracemalloc(_tracemalloc.start)
        # tracemalloc forgets this object if the program stops or clears it.
        self._marker = object()
        self._share_peak(_tracemalloc.get_traced_memory()[1])
        self._base = self._peak = _tracemalloc.get_traced_memory()[0]
        _tracemalloc.reset_peak()

    def stop(self) -> Outcome:
        peak = _tracemalloc.get_traced_memory()[1]
        if self not in _open_peaks:
            return None, self._problem
        self._share_peak(peak)
        is_intact = _tracemalloc._get_object_traceback(self._marker) is not None
        _open_peaks.remove(self)
        if not is_intact:  # If tracemalloc is running, the program has restarted it, so leave it on.
            return None, "the program stopped or cleared tracemalloc"
        if not _open_peaks:
            _tracemalloc.stop()
        return self._peak - self._base, ""

    @staticmethod
    def _share_peak(peak: int) -> None:
        for block in _open_peaks:
            block._peak = max(block._peak, peak)


class Gauges:
    """The gauges of one `count`, on each thread that enters it."""

    def __init__(self, names: set[str], inherit: bool) -> None:
        self._names, self._inherit = names, inherit
        self._local = _thread._local()
        self._last: dict[str, Outcome] = {}

    def hooks(self) -> tuple[Callable[[], None], Callable[[], None]]:
        """What to call at the start and at the end of a block."""
        return (
            native.uncounted(with_spare_frames(self._enter)),
            native.uncounted(with_spare_frames(self._leave)),
        )

    def _enter(self) -> None:
        if not native.is_main_interpreter():
            self._last = dict.fromkeys(self._names, (None, "it is measured only in the main interpreter"))
            return
        here = vars(self._local)
        after = here.setdefault("after", native.newest_thread() if self._inherit else None)
        meters: dict[str, _Bytecodes | _PeakBytes] = {}
        here.setdefault("open", []).append(meters)
        with _lock():
            try:
                # Start the memory gauge last, so that its peak leaves out the start of the bytecode gauge.
                for name in sorted(self._names):
                    meters[name] = _Bytecodes(after) if name == BYTECODES else _PeakBytes()
                    meters[name].start()
            except BaseException:
                self._leave()
                raise

    def _leave(self) -> None:
        if not getattr(self._local, "open", None):  # The block began on another thread.
            self._local.last = {} if native.is_main_interpreter() else self._last
            return
        meters = self._local.open.pop()
        outcomes = {}
        with _lock():
            try:
                if PEAK_BYTES in meters:
                    outcomes[PEAK_BYTES] = meters[PEAK_BYTES].stop()
            finally:
                if BYTECODES in meters:
                    outcomes[BYTECODES] = meters[BYTECODES].stop()
        self._last = self._local.last = outcomes

    def add_to_last(self, earlier: dict[str, Outcome]) -> dict[str, Outcome]:
        """Add the earlier steps of a generator or coroutine to the last block, and return the sum."""
        last: dict[str, Outcome] = getattr(self._local, "last", {})
        for name in last.keys() & earlier.keys():
            (before, reason), (value, note) = earlier[name], last[name]
            if name == PEAK_BYTES:
                last[name] = None, "the peak cannot be measured across a yield or await; use a with block"
            elif before is None:
                last[name] = None, reason
            elif value is not None:
                last[name] = before + value, note or reason
        return last

    def amend(self, reading: Reading, event: Event) -> None:
        """Fill in a gauge's reading. For any other counter, add a note that the gauges disturbed it."""
        if event.tool not in self._names:
            if reading.value is not None:
                _add_note(
                    reading, f"disturbed by {' and '.join(sorted(self._names))}, whose work it includes"
                )
            return
        last = getattr(self._local, "last", self._last)
        if event.tool not in last:
            return
        reading.value, reading.note = last[event.tool]
        reading.raw, reading.source = reading.value, SOURCE
        reading.status = kinds.NOT_COUNTED if reading.value is None else kinds.COUNTED
        if event.tool == PEAK_BYTES:
            reading.scope = "process"
            if reading.value is not None and BYTECODES in self._names:
                _add_note(reading, f"disturbed by {BYTECODES}, whose memory it includes")


def _add_note(reading: Reading, note: str) -> None:
    reading.note = f"{reading.note}; {note}" if reading.note else note


def _lock() -> _thread.RLock:
    return _locks.setdefault(posix.getpid(), _thread.RLock())
