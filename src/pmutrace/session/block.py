"""Record a block of the running program, without the command line.

The program gets the copy that `isolation.load` makes. The private `os.environ` keeps its variables in the
same dictionary as the program's, so each sees the other's changes.
"""

from __future__ import annotations

import _warnings
import os
import sys

from pmutrace._native.isolation import with_spare_frames
from pmutrace.control import contexts as context_types
from pmutrace.control import home, settings
from pmutrace.counting import contexts as counters
from pmutrace.errors import Error
from pmutrace.session import programs
from pmutrace.session.recording import Recording
from pmutrace.trace import clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import ParamSpec, TypeVar

    Arguments = ParamSpec("Arguments")
    Result = TypeVar("Result")


def recording(output: str | os.PathLike[str], contexts: Iterable[str] = ()) -> _Block:
    """Record the tracepoints and spans of this process, and of those that it starts, until the block ends.

    `output` must be a new or empty folder. What was lost or went wrong is given as a RuntimeWarning.
    """
    return _Block(output, contexts)


recording.__module__ = "pmutrace"  # Where pickle finds this copy.


class _Block:
    """A context manager, or a decorator that records a call of its function."""

    @with_spare_frames
    def __init__(self, output: str | os.PathLike[str], contexts: Iterable[str]) -> None:
        self._output, self._contexts = output, contexts

    @with_spare_frames
    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        import functools

        output, contexts = self._output, self._contexts

        @functools.wraps(function)
        def recorded(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            with recording(output, contexts):
                return function(*args, **keywords)

        return recorded

    @with_spare_frames
    def __enter__(self) -> None:
        channel = _channel([self._contexts] if isinstance(self._contexts, str) else self._contexts)
        programs.check(channel)
        home.private()  # If it is refused, no folder has been claimed.
        folder = _claim(self._output)
        run = settings.Run(os.urandom(8).hex(), "recording", 1, folder, clock.measure(), (channel,))
        self._recording = Recording(folder, programs.ProgramRecorder.for_block(run), hand_over=False)
        self._owner = os.getpid()
        try:
            self._recording.start()
        except BaseException:
            _end(self._recording)
            raise

    @with_spare_frames
    def __exit__(self, *exception: object) -> None:
        # A forked child may leave the block too, but the recording is not its to end.
        if os.getpid() == self._owner:
            _end(self._recording)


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


def _claim(output: str | os.PathLike[str]) -> str:
    folder = os.path.abspath(os.path.expanduser(output))
    if not os.fspath(output) or "\0" in folder:
        raise Error(f"cannot record into {output!r}: name a folder")
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        if os.listdir(folder):
            raise Error(
                f"{folder} is not empty, and may hold a trace; remove it, or record into another folder"
            )
        os.mkdir(f"{folder}/ust", 0o700)  # Of two recordings at once, one fails here.
    except OSError as error:
        raise Error(
            f"cannot record into {folder}: {error.strerror}; choose a folder that you can write"
        ) from None
    return folder


def _end(block: Recording) -> None:
    try:
        tallies, troubles = block.stop()
    finally:
        block.close()
    tally = tallies[settings.USER]
    losses = [f"{tally.lost} events were lost"] if tally.lost else []
    for text in (*losses, *tally.notes, *troubles):
        _warn(f"pmutrace: {text}")


def _warn(text: str) -> None:
    """Warn at the program's own line. The C function follows the program's filters and `showwarning`."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals is globals():
        frame, level = frame.f_back, level + 1
    _warnings.warn(text, RuntimeWarning, stacklevel=level)
