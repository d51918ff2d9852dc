"""Cut a session's trace into chunks.

A rotation has three steps. It moves the files into a hidden folder, the draft. It stores the chunk's tally in
the session. It then renames the draft into the archives. If the command is killed at any step, the next
command can finish the work. Callers must hold `state.Lock`.
"""

from __future__ import annotations

import os
import time

from pmutrace.agent import cutting, files, spare
from pmutrace.agent.stream_files import Folder
from pmutrace.control.settings import Run, Tally
from pmutrace.errors import Error
from pmutrace.session import output, spool, state
from pmutrace.session.recorder_process import RecorderDied, RecorderProcess
from pmutrace.session.state import Session
from pmutrace.trace import private


def check(session: Session) -> None:
    if session.is_snapshot:
        raise Error(f"session {session.name} writes no trace to rotate: run 'pmutrace snapshot record'")


def rotate(session: Session) -> tuple[Session, tuple[str, ...]]:
    """Archive what has been recorded since the last rotation. Returns the new session, and warnings."""
    check(session)
    if not session.runs:
        raise Error(f"session {session.name} has recorded nothing yet: run 'pmutrace start'")
    if not (session.active or has_chunk(session)):
        raise Error(f"session {session.name} has recorded nothing since it was last rotated or cleared")
    return _cut(session, keep=True)


def clear(session: Session) -> Session:
    """Throw away what has been recorded since the last rotation."""
    return _cut(session, keep=False)[0] if session.runs and os.path.isdir(session.output) else session


def has_chunk(session: Session) -> bool:
    """Whether the session has run since it was last rotated or cleared."""
    return bool(session.rotation.began or (session.runs and not session.rotation.cuts))


def last_chunk(session: Session) -> str:
    return f"{session.output}/{files.ARCHIVES}/{session.rotation.last_chunk}"


def recover(session: Session) -> Session:
    """Finish a rotation that was cut short."""
    _publish(session)
    if os.path.isdir(_draft(session.output, session.rotation.cuts)):
        session, _ = _cut(session, keep=True)
    return session


def size(session: Session) -> int:
    """The bytes of events since the last rotation."""
    tops = [f"{session.output}/{name}" for name in output.DOMAIN_FOLDERS]
    total = 0
    for top in (*tops, *(f"{folder}/ust" for folder in _spools(session))):
        for _, folders, names, parent in os.fwalk(top) if os.path.isdir(top) else ():
            folders[:] = [name for name in folders if name[0] != "."]
            for name in names:
                try:
                    if name[0] != "." and name != files.METADATA:
                        total += os.stat(name, dir_fd=parent, follow_symlinks=False).st_size
                except FileNotFoundError:
                    continue
    return total


def _draft(folder: str, number: int) -> str:
    return f"{folder}/{files.CHUNK_DRAFT}{number}"


def _spools(session: Session) -> list[str]:
    folder = spool.used_by(session.user_run.token) if session.user_run else None
    return [folder] if folder else []


def _cut(session: Session, keep: bool) -> tuple[Session, tuple[str, ...]]:
    """End the present chunk. Archive it if `keep` is set, and otherwise discard it."""
    if problems := output.problems_if_removed(session.output):
        raise Error(problems[0])
    _publish(session)
    old, now = session.rotation, int(time.time())
    output.make(draft := _draft(session.output, old.cuts))
    tally = Tally(notes=_cut_kernel(session, draft)).plus(
        cutting.cut(session.output, session.user_run, draft)
    )
    for folder in _spools(session):
        tally = tally.plus(cutting.cut(folder, session.user_run, theirs := _draft(folder, old.cuts)))
        if os.path.isdir(f"{theirs}/ust"):
            tally = tally.plus(Tally(notes=spool.copy_traces(theirs, draft)))
    times = (time.strftime("%Y%m%dT%H%M%S%z", time.localtime(each)) for each in (old.began or now, now))
    new = old._replace(
        chunks=old.chunks + keep,
        cuts=old.cuts + 1,
        last_chunk=f"{'-'.join(times)}-{old.chunks}" if keep else "",
        began=now if session.active else 0,
        archived=old.archived.plus(tally._replace(notes=())),
    )
    state.save(session := session._replace(rotation=new))
    _publish(session)
    return session, tally.notes


def _cut_kernel(session: Session, draft: str) -> tuple[str, ...]:
    """Move the kernel's traces to the draft.

    The recorder moves its own, and we move those of earlier runs.
    """
    run, notes = session.kernel_run, list[str]()
    try:
        if run:
            RecorderProcess(run).rotate(draft)
    except RecorderDied as dead:
        run = None
        notes.append(str(dead))
    written = tuple(f"{run.trace_name(channel)}-" for channel in run.channels) if run else ()
    domain = f"{session.output}/kernel"
    for name in os.listdir(domain) if os.path.isdir(domain) else ():
        if not f"{name}-".startswith(written):
            private.make_folder(f"{draft}/kernel/{name}", exist_ok=True)
            for file in sorted(os.listdir(f"{domain}/{name}"), key=lambda file: file != files.METADATA):
                output.remove_tree(f"{draft}/kernel/{name}/{file}")
                os.rename(f"{domain}/{name}/{file}", f"{draft}/kernel/{name}/{file}")
            os.rmdir(f"{domain}/{name}")
    return tuple(notes)


def _publish(session: Session) -> None:
    """Move the last draft into the archives, or remove it after `clear`.

    Does nothing if that is done already.
    """
    number = session.rotation.cuts - 1
    if not os.path.isdir(draft := _draft(session.output, number)):
        return
    for folder in _spools(session):
        output.remove_tree(_draft(folder, number))
    if not session.rotation.last_chunk:
        output.remove_tree(draft)
        return
    cutting.tidy(draft)
    if not any(files.METADATA in names for _, _, names in os.walk(draft)):
        _write_empty_trace(session, draft)
    if session.has_new_clock:
        output.set_clock(draft, session.clock.offset)
    output.give_to_sudo_user(draft)
    output.make(os.path.dirname(last_chunk(session)))
    os.rename(draft, last_chunk(session))


def _write_empty_trace(session: Session, draft: str) -> None:
    """Give a chunk with no events an empty trace, because readers refuse a folder that has none."""
    private.make_folder(folder := f"{draft}/ust/{os.geteuid()}", exist_ok=True)
    with Folder(folder) as user:
        spare.publish(user, Run(session.token, session.name, session.runs, draft, session.clock, ()), 0)
