"""Record a block of the running program, without the command line."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pmutrace.control import contexts as context_types
from pmutrace.control import home, settings
from pmutrace.errors import Error
from pmutrace.session import programs
from pmutrace.session.recording import Recording
from pmutrace.trace import clock


@contextmanager
def recording(output: str | os.PathLike[str], contexts: Iterable[str] = ()) -> Iterator[None]:
    """Record the tracepoints and spans of this process, and of those that it starts, until the block ends.

    `output` must be a new or empty folder. What was lost or went wrong is given as a RuntimeWarning.
    """
    channel = _channel([contexts] if isinstance(contexts, str) else contexts)
    programs.check(channel)
    home.private()  # If it is refused, no folder has been claimed.
    folder = _claim(output)
    run = settings.Run(os.urandom(8).hex(), "recording", 1, folder, clock.measure(), (channel,))
    block = Recording(folder, programs.ProgramRecorder.for_block(run), hand_over=False)
    owner = os.getpid()
    try:
        block.start()
        yield
    finally:
        # A forked child may leave the block too, but the recording is not its to end.
        if os.getpid() == owner:
            _end(block)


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


def _end(block: Recording) -> None:
    try:
        tallies, troubles = block.stop()
    finally:
        block.close()
    tally = tallies[settings.USER]
    losses = [f"{tally.lost} events were lost"] if tally.lost else []
    for text in (*losses, *tally.notes, *troubles):
        warnings.warn(f"pmutrace: {text}", RuntimeWarning, stacklevel=4)
