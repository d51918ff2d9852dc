"""Turn the logging module's records into events, in any program that imports pmutrace.

A handler would change what the program logs: with one on the root logger, `basicConfig` does nothing. So the
method that calls the handlers is wrapped. Neither logging nor the writer is imported before it is needed.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from logging import Logger, LogRecord
    from types import ModuleType
    from typing import Any

_MAX_SOURCES = 4096  # A program may make up a logger for every request.
_FIELDS = ("asctime", "msg", "logger_name", "funcName", "lineno", "int_loglevel", "thread", "threadName")
_CODES = "ssssqqQs"


_watching = False


def watch() -> None:
    global _watching
    if _watching:
        return
    _watching = True
    if hasattr(sys.modules.get("logging"), "Logger"):
        _wrap(sys.modules["logging"])
    else:
        sys.meta_path.insert(0, _LoggingFinder())


class _LoggingFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name != "logging":
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        spec = PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        loader: Any = spec.loader

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            if hasattr(module, "Logger"):
                _wrap(module)

        loader.exec_module = exec_module
        return spec


def _wrap(logging: ModuleType) -> None:
    call_handlers = logging.Logger.callHandlers
    recorder = _Recorder(logging)

    def callHandlers(self: Logger, record: LogRecord) -> None:
        recorder.record(record)
        call_handlers(self, record)

    callHandlers.__doc__ = call_handlers.__doc__
    logging.Logger.callHandlers = callHandlers


class _Recorder:
    def __init__(self, logging: ModuleType) -> None:
        self._logging = logging
        self._sources: dict[tuple[str, int], Any] = {}

    def record(self, record: LogRecord) -> None:
        try:
            source = self._sources.get((record.name, record.levelno)) or self._declare(record)
        except (ImportError, AttributeError, TypeError, OverflowError):
            return  # The interpreter is shutting down, or the record was made without a name or a level.
        if source._enabled():
            asctime = self._logging.Formatter().formatTime(record)
            origin = (record.name, record.funcName, record.lineno, record.levelno)
            source(asctime, _Message(record), *origin, record.thread or 0, record.threadName)

    def _declare(self, record: LogRecord) -> Any:
        from pmutrace._native.writer import Source
        from pmutrace.ctf import vocabulary
        from pmutrace.user import runtime  # noqa: F401  It joins the runs.

        if len(self._sources) >= _MAX_SOURCES:
            self._sources.clear()
        source = Source("logging", record.name, vocabulary.LOG_RECORD, _FIELDS, _CODES, record.levelno)
        return self._sources.setdefault((record.name, record.levelno), source)


class _Message:
    """Formatted inside the writer, which counts the event as lost if its arguments do not fit."""

    def __init__(self, record: LogRecord) -> None:
        self._record = record

    def __str__(self) -> str:
        return self._record.getMessage()
