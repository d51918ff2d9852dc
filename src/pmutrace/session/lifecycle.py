"""A session's steps: create, start, change, snapshot, stop and destroy.

Callers hold `state.Lock`. The state says "active" from before anything records until all has stopped, so
`stop` can always finish what a killed command left.
"""

from __future__ import annotations

import os

from pmutrace.control import board, home
from pmutrace.control.settings import KERNEL, USER, Run, Tally
from pmutrace.errors import Error
from pmutrace.session import output, programs, recorder_process, spool, state
from pmutrace.session.state import Session
from pmutrace.trace import clock


def create(name: str, folder: str | None, is_snapshot: bool) -> Session:
    state.check_name(name, "session")
    if name in state.names():
        raise Error(f"session {name} already exists: destroy it, or choose another name")
    parent = os.path.join(home.chosen() or os.path.expanduser("~"), output.DEFAULT_PARENT)
    folder = output.absolute(folder or output.dated(parent, name))
    output.check(folder)
    for other in _readable_sessions():
        if os.path.commonpath([other.output, folder]) == folder:
            raise Error(f"session {other.name} already writes to {other.output}: choose another folder")
    session = Session(name, os.urandom(8).hex(), folder, clock.measure(), is_snapshot)
    for place in filter(None, programs.standing_boards()):
        board.prepare(place)
    state.save(session)
    state.set_current(name)
    return session


def start(session: Session) -> list[str]:
    """Start an inactive session. Returns warnings."""
    if not session.channels:
        raise Error(f"session {session.name} has nothing to record: run 'pmutrace enable-event' first")
    if not session.is_snapshot:
        if not session.runs:
            output.check(session.output)
        output.make(session.output)
        os.utime(session.output)
    spool.remove_tree(_kept(session))
    return change(session, session._replace(active=True))


def change(old: Session, new: Session) -> list[str]:
    """Record by an active session's new settings from now on. Returns warnings."""
    kernel_run, user_run = _next_run(new, KERNEL, old.kernel_run), _next_run(new, USER, old.user_run)
    runs = max([old.runs, *(run.number for run in (kernel_run, user_run) if run)])
    state.save(new._replace(kernel_run=kernel_run, user_run=user_run, runs=runs))
    warnings = []
    try:
        if kernel_run and kernel_run != old.kernel_run:
            warnings = (recorder_process.replace if old.kernel_run else recorder_process.spawn)(kernel_run)
    except (Error, OSError):
        state.save(old)
        raise
    if new.is_snapshot and old.kernel_run and kernel_run != old.kernel_run:
        warnings.append(
            "the kernel's buffers begin anew: later snapshots hold nothing from before this change"
        )
    if user_run:
        boards = programs.standing_boards()
        programs.invite(user_run, boards)
        programs.wait_until_seen(boards)
    return warnings


def _next_run(session: Session, domain: str, running: Run | None) -> Run | None:
    channels = tuple(
        channel._replace(overwrite=session.is_snapshot, rules=tuple(r for r in channel.rules if r.enabled))
        for channel in session.channels_of(domain)
        if channel.enabled and any(rule.enabled for rule in channel.rules)
    )
    scope = session.scope(domain)
    if running is None:
        folder = _buffers(session) if session.is_snapshot else session.output
        run = Run(os.urandom(8).hex(), session.name, session.runs + 1, folder, session.clock, channels, scope)
        return run if channels else None
    changed = running._replace(channels=channels, scope=scope)
    # Python programs follow a change in place; the kernel's programs are generated anew, for a new trace.
    return changed._replace(number=session.runs + 1) if domain == KERNEL and changed != running else changed


def snapshot(session: Session, name: str) -> tuple[str, tuple[str, ...]]:
    """Save the newest events. Returns their folder, and warnings."""
    import time

    state.check_name(name, "snapshot")
    if not session.is_snapshot:
        raise Error(f"session {session.name} is not a snapshot session: create one with --snapshot")
    if not session.runs:
        raise Error(f"session {session.name} has recorded nothing yet: run 'pmutrace start'")
    folder = f"{session.output}/{name}-{time.strftime('%Y%m%d-%H%M%S')}-{len(session.snapshots)}"
    output.check(folder)
    output.make(folder)
    notes: tuple[str, ...] = ()
    if session.active:
        notes = _take_snapshot(session, folder)
    elif os.path.isdir(_kept(session)):
        import shutil

        shutil.copytree(_kept(session), folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        os.utime(folder)
    output.hand_over(folder)
    state.save(session._replace(snapshots=(*session.snapshots, folder)))
    return folder, notes


def _take_snapshot(session: Session, folder: str) -> tuple[str, ...]:
    notes = programs.snapshot(session.user_run, folder) if session.user_run else ()
    if session.kernel_run:
        try:
            recorder_process.snapshot(session.kernel_run.token, folder)
        except recorder_process.Dead as dead:
            return (*notes, str(dead))
    return notes


def stop(session: Session, keep_buffers: bool = True) -> tuple[dict[str, Tally], list[str]]:
    """Stop an active session. Returns each domain's tally, and what kept the trace from being complete."""
    tallies: dict[str, Tally] = {}
    troubles = [] if session.is_snapshot else output.removal(session.output)
    is_intact = not troubles
    boards = programs.standing_boards()
    if session.is_snapshot and keep_buffers:
        spool.remove_tree(_kept(session))
        os.makedirs(_kept(session))
        troubles += _take_snapshot(session, _kept(session))
    if session.user_run:
        programs.dismiss(session.user_run.token, boards)
    if session.kernel_run:
        try:
            tallies[KERNEL] = recorder_process.stop(session.kernel_run.token)
        except recorder_process.Dead as dead:
            troubles.append(str(dead))
    if session.user_run:
        if not session.is_snapshot:
            tallies[USER] = programs.collect(session.user_run, expected=is_intact)
        programs.clear(session.user_run.token)
    if session.is_snapshot:
        spool.remove_tree(_buffers(session))
        tallies.clear()
    elif os.path.isdir(session.output):
        output.hand_over(session.output)
        os.utime(session.output)
    state.save(session._replace(active=False, kernel_run=None, user_run=None))
    return tallies, list(dict.fromkeys(troubles))


def destroy(session: Session) -> None:
    """Forget an inactive session. Its traces stay."""
    spool.remove_tree(_kept(session))
    state.forget(session.name)


def _buffers(session: Session) -> str:
    return f"{home.private_path()}/{session.token}.buffers"


def _kept(session: Session) -> str:
    """Where a stopped snapshot session keeps what its buffers held."""
    return f"{home.private_path()}/{session.token}.kept"


def _readable_sessions() -> list[Session]:
    sessions = []
    for name in state.names():
        try:
            sessions.append(state.load(name))
        except Error:
            continue
    return sessions


def troubles(session: Session) -> list[str]:
    """Why an active session does not record all that it should."""
    found = output.removal(session.output) if session.active and not session.is_snapshot else []
    if session.kernel_run and recorder_process.pid_of(session.kernel_run.token) is None:
        found.append("the kernel recorder is dead, so kernel events are not being recorded")
    elif session.kernel_run and not recorder_process.records(session.kernel_run):
        found.append("a command was cut short, so the kernel does not record by these settings")
    if session.user_run and not board.has(home.private_path(), session.user_run):
        found.append("a command was cut short, so Python programs do not record by these settings")
    return found


def sweep() -> None:
    """End the runs that no session knows: those of a damaged session, or of a killed `record -p`."""
    live = {run.token for each in _readable_sessions() for run in (each.kernel_run, each.user_run) if run}
    if len(_readable_sessions()) < len(state.names()):
        return
    boards = programs.standing_boards()
    for token, _, kind in (name.partition(".") for name in os.listdir(boards.own)):
        if kind in ("run", "board", "recorder") and token not in live and not programs.is_held(token):
            programs.dismiss(token, boards)
            programs.clear(token)
            recorder_process.clear(token)
