"""Turn the logging module's records into events, in any program that imports pmutrace.

A handler would change what the program logs: with one on the root logger, `basicConfig` does nothing. So the
loggers' own filtering is wrapped, which has returned before any handler runs. Neither logging nor the writer
is imported before it is needed.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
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
    plain_filter = logging.Logger.filter
    recorder = _Recorder(logging)

    def filter(self: Logger, record: LogRecord) -> object:
        # From Python 3.12 on, a filter may pass another record in this one's place.
        if passed := plain_filter(self, record):
            recorder.record(record if passed is True else passed)
        return passed

    filter.__doc__ = plain_filter.__doc__
    logging.Logger.filter = filter


class _Recorder:
    def __init__(self, logging: ModuleType) -> None:
        self._logging = logging
        self._sources: dict[tuple[str, int], Any] = {}

    def record(self, record: LogRecord) -> None:
        try:
            source = self._sources.get((record.name, record.levelno)) or self._declare(record)
            if source.enabled():
                asctime = _Text(lambda: self._logging.Formatter().formatTime(record))
                origin = (record.name, record.funcName, record.lineno, record.levelno)
                source.emit(asctime, _Text(record.getMessage), *origin, record.thread or 0, record.threadName)
        except (ImportError, AttributeError, TypeError, OverflowError):
            pass  # The interpreter is shutting down, or the record was made without a name or a level.

    def _declare(self, record: LogRecord) -> Any:
        from pmutrace._native.writer import Source
        from pmutrace.agent import runtime  # noqa: F401  It joins the runs.
        from pmutrace.trace import vocabulary

        if len(self._sources) >= _MAX_SOURCES:
            self._sources.clear()
        source = Source("logging", record.name, vocabulary.LOG_RECORD, _FIELDS, _CODES, record.levelno)
        return self._sources.setdefault((record.name, record.levelno), source)


class _Text:
    """Formatted inside the writer, which counts the event as lost if that fails."""

    def __init__(self, format_: Callable[[], str]) -> None:
        self._format = format_

    def __str__(self) -> str:
        return self._format()
