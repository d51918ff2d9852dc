"""Hook the interpreter for the events that a program does not mark itself, while some channel wants them."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable

from pmutrace._native import writer
from pmutrace.agent import rules
from pmutrace.control.settings import Calls, Channel
from pmutrace.trace import vocabulary

_GC_BEGIN = writer.Source("gc", vocabulary.GC_BEGIN, vocabulary.GC_BEGIN, ("generation", "tid"), "qi")
_GC_END = writer.Source(
    "gc", vocabulary.GC_END, vocabulary.GC_END, ("generation", "collected", "uncollectable", "tid"), "qqqi"
)
# Those that no kind of tool has a claim on come first: 0, 1 and 2 are for debuggers, coverage and profilers.
_TOOL_IDS = (4, 3, 5, 2)
_CALLBACKS = {
    "PY_START": "on_start",
    "PY_RESUME": "on_resume",
    "PY_THROW": "on_throw",
    "PY_RETURN": "on_return",
    "PY_YIELD": "on_yield",
    "PY_UNWIND": "on_unwind",
}
_C_CALLBACKS = {"CALL": "on_c_call", "C_RETURN": "on_c_return", "C_RAISE": "on_c_return"}

_on_collection = writer.collection_callback(_GC_BEGIN, _GC_END)
_chosen: Calls | None = None
_unhook: Callable[[], None] | None = None


def records(calls: Calls | None) -> bool:
    return calls is not None and calls == _chosen


def arrange(channels: list[tuple[Channel, Callable[[str], None]]]) -> None:
    """Each channel comes with the way to tell its user of trouble."""
    global _unhook
    wants_gc = any(rule.enabled and rules.wants_gc(rule) for each, _ in channels for rule in each.rules)
    if wants_gc != (_on_collection in gc.callbacks):
        (gc.callbacks.append if wants_gc else gc.callbacks.remove)(_on_collection)
    for channel, note in channels:
        try:
            if channel.calls:
                _hook_calls(channel.calls)
        except RuntimeError as error:
            note(f"a program's calls were not recorded: {error}")
    if _unhook and not any(records(channel.calls) for channel, _ in channels):
        _unhook()
        _unhook = None


def _hook_calls(calls: Calls) -> None:
    global _chosen, _unhook
    if _chosen is None:
        writer.choose_calls(
            writer.Source("call", "", vocabulary.CALL, ("function", "tid"), "si"),
            writer.Source("call", "", vocabulary.RESUME, ("function", "tid"), "si"),
            writer.Source("call", "", vocabulary.RETURN, ("tid",), "i"),
            writer.Source("call", "", vocabulary.YIELD, ("tid",), "i"),
            tuple(pattern.encode(errors="backslashreplace") for pattern in calls.include),
            tuple(pattern.encode(errors="backslashreplace") for pattern in calls.exclude),
            calls.max_depth,
            calls.c_functions,
            _DISABLE,
        )
        _chosen = calls
    if calls != _chosen:
        raise RuntimeError("another recording has chosen other calls, and a process follows one choice")
    _unhook = _unhook or _hook(calls)


if sys.version_info >= (3, 12):
    _DISABLE = sys.monitoring.DISABLE

    def _hook(calls: Calls) -> Callable[[], None]:
        monitoring = sys.monitoring
        tool = next((id_ for id_ in _TOOL_IDS if monitoring.get_tool(id_) is None), None)
        if tool is None:
            raise RuntimeError("other tools have taken all of sys.monitoring's ids")
        monitoring.use_tool_id(tool, "pmutrace")
        events = 0
        for name, callback in (_CALLBACKS | (_C_CALLBACKS if calls.c_functions else {})).items():
            monitoring.register_callback(tool, getattr(monitoring.events, name), getattr(writer, callback))
            events |= getattr(monitoring.events, name)
        monitoring.set_events(tool, events)

        def unhook() -> None:
            monitoring.set_events(tool, 0)
            monitoring.free_tool_id(tool)

        return unhook

else:
    _DISABLE = None

    def _hook(calls: Calls) -> Callable[[], None]:
        import atexit
        import threading

        if sys.getprofile() is not None:
            raise RuntimeError("it has a profiler already, and Python 3.11 has room for one")
        threading.setprofile(writer.profile)
        writer.profile()

        def check() -> None:
            if sys.getprofile() is not writer.profile:
                from pmutrace.agent import runtime

                runtime.report(
                    "a program set a profiler of its own, which on Python 3.11 ends the recording of calls"
                )

        def unhook() -> None:
            atexit.unregister(check)
            if threading.getprofile() is writer.profile:
                threading.setprofile(None)
            if sys.getprofile() is writer.profile:
                sys.setprofile(None)

        atexit.register(check)
        return unhook
