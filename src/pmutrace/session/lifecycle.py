"""A session's steps: create, start, change, snapshot, stop and destroy.

Callers hold `state.Lock`. The state says "active" from before anything records until all has stopped, so
`stop` can always finish what a killed command left.
"""

from __future__ import annotations

import os

from pmutrace.control import home
from pmutrace.control.settings import KERNEL, USER, Run, Tally
from pmutrace.errors import Error
from pmutrace.session import output, programs, recorder_process, spool, state
from pmutrace.session.recording import Recording
from pmutrace.session.state import Session
from pmutrace.trace import clock


def create(name: str, folder: str | None, is_snapshot: bool) -> Session:
    state.check_name(name, "session")
    if name in state.names():
        raise Error(f"session {name} already exists: destroy it, or choose another name")
    parent = os.path.join(home.chosen() or os.path.expanduser("~"), output.DEFAULT_PARENT)
    folder = output.absolute(folder or output.dated(parent, name))
    output.check(folder)
    for other in state.readable():
        if os.path.commonpath([other.output, folder]) == folder:
            raise Error(f"session {other.name} already writes to {other.output}: choose another folder")
    session = Session(name, os.urandom(8).hex(), folder, clock.measure(), is_snapshot)
    programs.prepare()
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
    recording, warnings = Recording.of_session(old), []
    try:
        if kernel_run and kernel_run != old.kernel_run:
            warnings = recording.change(KERNEL, kernel_run)
    except (Error, OSError):
        state.save(old)
        raise
    if new.is_snapshot and old.kernel_run and kernel_run != old.kernel_run:
        warnings.append(
            "the kernel's buffers begin anew: later snapshots hold nothing from before this change"
        )
    if user_run:
        warnings += recording.change(USER, user_run)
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
        notes = Recording.of_session(session).snapshot(folder)
    elif os.path.isdir(_kept(session)):
        import shutil

        shutil.copytree(_kept(session), folder, dirs_exist_ok=True, copy_function=shutil.copy)
        os.utime(folder)
    output.hand_over(folder)
    state.save(session._replace(snapshots=(*session.snapshots, folder)))
    return folder, notes


def stop(session: Session, keep_buffers: bool = True) -> tuple[dict[str, Tally], list[str]]:
    """Stop an active session. Returns each domain's tally, and what kept the trace from being complete."""
    recording = Recording.of_session(session)
    unsaved: tuple[str, ...] = ()
    if session.is_snapshot and keep_buffers:
        spool.remove_tree(_kept(session))
        os.makedirs(_kept(session))
        unsaved = recording.snapshot(_kept(session))
    tallies, troubles = recording.stop()
    recording.close()
    if session.is_snapshot:
        spool.remove_tree(_buffers(session))
    elif os.path.isdir(session.output):
        os.utime(session.output)
    state.save(session._replace(active=False, kernel_run=None, user_run=None))
    return tallies, list(dict.fromkeys([*unsaved, *troubles]))


def destroy(session: Session) -> None:
    """Forget an inactive session. Its traces stay."""
    spool.remove_tree(_kept(session))
    state.forget(session.name)


def _buffers(session: Session) -> str:
    return f"{home.private_path()}/{session.token}.buffers"


def _kept(session: Session) -> str:
    """Where a stopped snapshot session keeps what its buffers held."""
    return f"{home.private_path()}/{session.token}.kept"


def troubles(session: Session) -> list[str]:
    """Why an active session does not record all that it should."""
    return Recording.of_session(session).troubles() if session.active else []


def sweep() -> None:
    """End the runs that no session knows: those of a damaged session, or of a killed `record -p`."""
    live = {run.token for each in state.readable() for run in (each.kernel_run, each.user_run) if run}
    if len(state.readable()) < len(state.names()):
        return
    programs.sweep(live)
    recorder_process.sweep(live)
