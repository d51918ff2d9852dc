"""Record a block of the running program, without the command line."""

from __future__ import annotations

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pmutrace._native import writer
from pmutrace.agent import runs, runtime  # noqa: F401  The runtime joins the run.
from pmutrace.control import board, home, settings
from pmutrace.control import contexts as context_types
from pmutrace.errors import Error
from pmutrace.trace import clock


@contextmanager
def recording(output: str | os.PathLike[str], contexts: Iterable[str] = ()) -> Iterator[None]:
    """Record the tracepoints and spans of this process, and of those that it starts, until the block ends.

    `output` must be a new or empty folder. What was lost or went wrong is given as a RuntimeWarning.
    """
    channel = _channel([contexts] if isinstance(contexts, str) else contexts)
    runs.check(channel)
    token = os.urandom(8).hex()
    place = f"{home.private()}/{token}.board"
    run = settings.Run(token, "recording", 1, _claim(output), clock.measure(), (channel,))
    owner = os.getpid()
    try:
        try:
            home.make_folder(place, 0o700)
            board.post(place, run)
        except OSError as error:
            raise Error(
                f"cannot keep state in {place}: {error.strerror}; set PMUTRACE_HOME to a folder"
            ) from None
        _set_boards([*_boards(), place])
        yield
    finally:
        # A forked child may leave the block too, but the recording is not its to end.
        if os.getpid() == owner:
            _end(run, place)


def _channel(texts: Iterable[str]) -> settings.Channel:
    contexts: dict[str, settings.Context] = {}
    for text in texts:
        if not isinstance(text, str):
            raise Error(f"a context is text, such as 'perf:thread:page-faults', not {text!r:.80}")
        context = context_types.parse(text, settings.USER)
        if context.field in contexts:
            raise Error(f"the context {text!r} repeats the field {context.field!r}; give it once")
        contexts[context.field] = context
    return settings.Channel(
        settings.DEFAULT_CHANNEL, settings.USER, (settings.Rule("*"),), (*contexts.values(),)
    )


def _claim(output: str | os.PathLike[str]) -> str:
    folder = os.path.abspath(os.path.expanduser(output))
    if not os.fspath(output) or "\0" in folder:
        raise Error(f"cannot record into {output!r}: name a folder")
    try:
        os.makedirs(folder, exist_ok=True)
        if os.listdir(folder):
            raise Error(
                f"{folder} is not empty, and may hold a trace; remove it, or record into another folder"
            )
        os.mkdir(f"{folder}/ust")  # Of two recordings at once, one fails here.
    except OSError as error:
        raise Error(
            f"cannot record into {folder}: {error.strerror}; choose a folder that you can write"
        ) from None
    return folder


def _boards() -> list[str]:
    return [place for place in os.environ.get(board.VARIABLE, "").split("\n") if place]


def _set_boards(places: list[str]) -> None:
    if places:
        os.environ[board.VARIABLE] = "\n".join(places)
    else:
        os.environ.pop(board.VARIABLE, None)
    writer.refresh()


def _end(run: settings.Run, place: str) -> None:
    board.withdraw(place, run.token)
    shutil.rmtree(place, ignore_errors=True)
    _set_boards([other for other in _boards() if other != place])
    tally = runs.collect(run)
    if not tally.written:
        runs.leave_empty_trace(run)
    for text in [f"{tally.lost} events were lost"] * (tally.lost > 0) + list(tally.notes):
        warnings.warn(f"pmutrace: {text}", RuntimeWarning, stacklevel=4)
