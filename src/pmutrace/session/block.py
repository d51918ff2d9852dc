"""Record a block of the running program, without the command line.

The program uses a private copy of this module and of its imports, which `isolation.load` makes. The copy's
`os.environ` shares its dictionary with the program's, so each sees the other's changes.
"""

from __future__ import annotations

import _warnings
import os
import sys

from pmutrace._native import tracer
from pmutrace._native.isolation import with_spare_frames
from pmutrace.control import contexts as context_types
from pmutrace.control import home, settings
from pmutrace.counting import contexts as counters
from pmutrace.errors import Error
from pmutrace.session import programs
from pmutrace.session.output import DOMAIN_FOLDERS, remove_tree
from pmutrace.session.recording import Recording
from pmutrace.trace import clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import ParamSpec, TypeVar

    Arguments = ParamSpec("Arguments")
    Result = TypeVar("Result")


def recording(
    output: str | os.PathLike[str],
    contexts: Iterable[str] = (),
    *,
    calls: bool = False,
    overwrite: bool = False,
) -> _Block:
    """Record the tracepoints and spans of this process, and of those that it starts, until the block ends.

    With `calls`, every Python call is recorded too. `output` must be a new or empty folder. With `overwrite`,
    it may also hold an earlier trace, which is removed. Lost events and other problems are reported as a
    RuntimeWarning.
    """
    return _Block(output, contexts, bool(calls), bool(overwrite))


recording.__module__ = "pmutrace"  # pickle looks the function up in this module.


class _Block:
    """A context manager, or a decorator that records a call of its function."""

    @with_spare_frames
    def __init__(
        self, output: str | os.PathLike[str], contexts: Iterable[str], calls: bool, overwrite: bool
    ) -> None:
        self._output, self._contexts, self._calls, self._overwrite = output, contexts, calls, overwrite

    @with_spare_frames
    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        import functools

        output, contexts, calls, overwrite = self._output, self._contexts, self._calls, self._overwrite

        @functools.wraps(function)
        def recorded(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            with recording(output, contexts, calls=calls, overwrite=overwrite):
                return function(*args, **keywords)

        return recorded

    @with_spare_frames
    def __enter__(self) -> None:
        # Our own calls into the standard library must not be recorded as the program's.
        tracer.mute_calls(True)
        try:
            self._start()
        finally:
            tracer.mute_calls(False)

    def _start(self) -> None:
        channel = _channel([self._contexts] if isinstance(self._contexts, str) else self._contexts)
        channel = channel._replace(calls=settings.Calls() if self._calls else None)
        programs.check(channel)
        home.private()  # Check the state folder first, so that an error leaves no output folder behind.
        folder = _claim(self._output, self._overwrite)
        run = settings.Run(os.urandom(8).hex(), "recording", 1, folder, clock.measure(), (channel,))
        self._recording = Recording(folder, programs.ProgramRecorder.for_block(run), give_to_sudo_user=False)
        self._owner = os.getpid()
        try:
            self._recording.start()
        except BaseException:
            _end(self._recording)
            raise

    @with_spare_frames
    def __exit__(self, *exception: object) -> None:
        # A forked child may leave the block too, but only the process that started the recording ends it.
        tracer.mute_calls(True)
        try:
            if os.getpid() == self._owner:
                _end(self._recording)
        finally:
            tracer.mute_calls(False)


def _channel(texts: Iterable[str]) -> settings.Channel:
    contexts: dict[str, settings.Context] = {}
    for text in texts:
        if not isinstance(text, str):
            raise Error(f"a context is text, such as 'perf:thread:page-faults', not {text!r:.80}")
        context = context_types.parse(text, settings.USER)
        if context.field in contexts:
            raise Error(f"the context {text!r} repeats the field {context.field!r}; give it once")
        contexts[context.field] = context
    for spec in counters.missing_leaders(contexts.values()):
        leader = context_types.parse(f"perf:thread:{spec}", settings.USER)
        contexts[leader.field] = leader
    return settings.Channel(
        settings.DEFAULT_CHANNEL, settings.USER, (settings.Rule("*"),), (*contexts.values(),)
    )


def _claim(output: str | os.PathLike[str], overwrite: bool) -> str:
    folder = os.path.abspath(os.path.expanduser(output))
    if not os.fspath(output) or "\0" in folder:
        raise Error(f"cannot record into {output!r}: name a folder")
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        if overwrite:
            _remove_trace(folder)
        if os.listdir(folder):
            raise Error(
                f"{folder} is not empty, and may hold a trace; "
                "remove it, give overwrite=True, or record into another folder"
            )
        os.mkdir(f"{folder}/ust", 0o700)  # If two recordings try this folder at once, one fails here.
    except OSError as error:
        raise Error(
            f"cannot record into {folder}: {error.strerror}; choose a folder that you can write"
        ) from None
    return folder


def _remove_trace(folder: str) -> None:
    """Remove an earlier trace.

    Refuse if the folder holds anything else, or if a recording still writes to it.
    """
    for name in os.listdir(folder):
        if name not in DOMAIN_FOLDERS or os.path.islink(path := f"{folder}/{name}") or not _holds_trace(path):
            raise Error(f"{folder} holds {name!r}, which is no part of a trace; record into another folder")
    if programs.is_recorded_into(folder):
        raise Error(f"{folder} is still being recorded into; end that recording first")
    for name in os.listdir(folder):
        remove_tree(f"{folder}/{name}")


def _holds_trace(folder: str) -> bool:
    """Whether the folder holds only traces: every file in it is hidden, or has a metadata file beside it."""
    return os.path.isdir(folder) and all(
        "metadata" in files or all(name.startswith(".") for name in files) for _, _, files in os.walk(folder)
    )


def _end(block: Recording) -> None:
    try:
        tallies, problems = block.stop()
    finally:
        block.close()
    tally = tallies[settings.USER]
    losses = [f"{tally.lost} events were lost"] if tally.lost else []
    for text in (*losses, *tally.notes, *problems):
        _warn(f"pmutrace: {text}")


def _warn(text: str) -> None:
    """Issue a warning that points at the program's own line.

    `_warnings.warn` uses the program's filters and `showwarning`. Our private copy of `warnings` would not.
    """
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals is globals():
        frame, level = frame.f_back, level + 1
    _warnings.warn(text, RuntimeWarning, stacklevel=level)
