"""A session's steps: create, start, change, snapshot, stop and destroy.

Callers hold `state.Lock`. The state says "active" from before anything records until all has stopped, so
`stop` can always finish what a killed command left.
"""

from __future__ import annotations

import os
import time

from pmutrace.agent import files
from pmutrace.control import home
from pmutrace.control.settings import KERNEL, USER, Rule, Run, SnapshotOutput, Tally
from pmutrace.errors import Error
from pmutrace.session import output, programs, recorder_process, spool, state
from pmutrace.session.recording import Recording
from pmutrace.session.state import Session
from pmutrace.trace import clock


def create(name: str, folder: str | None, is_snapshot: bool, has_output: bool = True) -> Session:
    session = new(name, folder, is_snapshot or not has_output)
    if not has_output:
        session = session._replace(has_output=False, snapshot_output=None, snapshot_outputs_made=0)
    if name in state.names():
        raise Error(f"session {name} already exists: destroy it, or choose another name")
    check_folder(session, state.readable())
    programs.prepare()
    state.save(session)
    state.set_current(name)
    return session


def new(name: str, folder: str | None, is_snapshot: bool) -> Session:
    """A session that is not stored yet."""
    state.check_name(name, "session")
    parent = os.path.join(home.chosen() or os.path.expanduser("~"), output.DEFAULT_PARENT)
    folder = output.absolute(folder or output.dated(parent, name))
    return Session(name, os.urandom(8).hex(), folder, clock.measure(), is_snapshot)


def check_folder(session: Session, others: list[Session]) -> None:
    output.check(session.output)
    for other in others:
        if os.path.commonpath([other.output, session.output]) == session.output:
            raise Error(f"session {other.name} already writes to {other.output}: choose another folder")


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
    rotation = session.rotation._replace(began=session.rotation.began or int(time.time()), archived=Tally())
    warnings = change(session, session._replace(active=True, rotation=rotation))
    follow_schedules(state.load(session.name))
    return warnings


def follow_schedules(session: Session, even_none: bool = False) -> None:
    if even_none or session.rotation.period or session.rotation.size:
        from pmutrace.session import schedule

        schedule.follow(session)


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
    conditions = [
        " || ".join(f"$ctx.{tracker.attribute} == {each}" for each in tracker.ids) or "0 == 1"
        for tracker in session.trackers
        if tracker.domain == domain
    ]
    channels = tuple(
        channel._replace(
            overwrite=session.is_snapshot,
            rules=tuple(_narrowed(rule, conditions) for rule in channel.rules if rule.enabled),
            attributes=(),
        )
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


def _narrowed(rule: Rule, conditions: list[str]) -> Rule:
    """Users and groups are tracked by a filter."""
    if not conditions:
        return rule
    return rule._replace(filter=" && ".join(f"({each})" for each in (*conditions, rule.filter) if each))


def snapshot(
    session: Session, name: str = "", parent: str = "", max_size: int = 0
) -> tuple[str, tuple[str, ...]]:
    """Save the newest events, by default as the session's output says. Returns their folder, and warnings."""
    chosen = SnapshotOutput() if parent else session.snapshot_output
    if session.is_snapshot and not chosen:
        raise Error(f"session {session.name} has no output: name a folder, or run 'snapshot add-output'")
    chosen = chosen or SnapshotOutput()
    name = name or ("snapshot" if chosen.name == SnapshotOutput().name else chosen.name)
    state.check_name(name, "snapshot")
    if not session.is_snapshot:
        raise Error(f"session {session.name} is not a snapshot session: create one with --snapshot")
    if not session.runs:
        raise Error(f"session {session.name} has recorded nothing yet: run 'pmutrace start'")
    folder = f"{parent or session.output}/{name}-{time.strftime('%Y%m%d-%H%M%S')}-{len(session.snapshots)}"
    output.check(folder)
    output.make(folder)
    notes: tuple[str, ...] = ()
    if session.active:
        notes = Recording.of_session(session).snapshot(folder)
    elif os.path.isdir(_kept(session)):
        import shutil

        shutil.copytree(_kept(session), folder, dirs_exist_ok=True, copy_function=shutil.copy)
        os.utime(folder)
    if session.has_new_clock:
        output.set_clock(folder, session.clock.offset)
    if max_size := max_size or chosen.max_size:
        from pmutrace.session import snapshot_size

        snapshot_size.limit(folder, max_size)
    output.hand_over(folder)
    state.save(session._replace(snapshots=(*session.snapshots, folder)))
    return folder, notes


def stop(session: Session, keep_buffers: bool = True) -> tuple[dict[str, Tally], list[str]]:
    """Stop an active session. Returns each domain's tally, and what kept the trace from being complete."""
    unsaved = tuple(_schedule_troubles(session))
    follow_schedules(session._replace(active=False))
    session = _recovered(session)
    recording = Recording.of_session(session)
    if session.is_snapshot and keep_buffers:
        spool.remove_tree(_kept(session))
        os.makedirs(_kept(session))
        unsaved += recording.snapshot(_kept(session))
    tallies, troubles = recording.stop()
    recording.close()
    if session.is_snapshot:
        spool.remove_tree(_buffers(session))
    elif os.path.isdir(session.output):
        if session.has_new_clock:
            output.set_clock(session.output, session.clock.offset)
        os.utime(session.output)
    state.save(session._replace(active=False, kernel_run=None, user_run=None))
    return tallies, list(dict.fromkeys([*unsaved, *troubles]))


def _recovered(session: Session) -> Session:
    cuts = session.rotation.cuts
    if not any(os.path.isdir(f"{session.output}/{files.CHUNK_DRAFT}{each}") for each in (cuts - 1, cuts)):
        return session
    from pmutrace.session import rotation

    return rotation.recover(session)


def clear(session: Session) -> None:
    """Throw away what has been recorded, but for archives and snapshots."""
    from pmutrace.session import rotation

    if not session.is_snapshot:
        rotation.clear(_recovered(session))
    elif session.active:
        stop(session, keep_buffers=False)
        start(state.load(session.name))
    else:
        spool.remove_tree(_kept(session))


def destroy(session: Session) -> str | None:
    """Forget an inactive session. Its traces stay. One that rotates gets a last chunk, which is returned."""
    session, chunk = _recovered(session), None
    if session.rotation.chunks and session.rotation.began and os.path.isdir(session.output):
        from pmutrace.session import rotation

        chunk = rotation.last_chunk(rotation.rotate(session)[0])
    spool.remove_tree(_kept(session))
    state.forget(session.name)
    return chunk


def _buffers(session: Session) -> str:
    return f"{home.private_path()}/{session.token}.buffers"


def _kept(session: Session) -> str:
    """Where a stopped snapshot session keeps what its buffers held."""
    return f"{home.private_path()}/{session.token}.kept"


def troubles(session: Session) -> list[str]:
    """Why an active session does not record all that it should."""
    return Recording.of_session(session).troubles() + _schedule_troubles(session) if session.active else []


def _schedule_troubles(session: Session) -> list[str]:
    if not (session.rotation.period or session.rotation.size):
        return []
    from pmutrace.session import schedule

    return schedule.troubles(session)


def sweep() -> None:
    """End the runs that no session knows: those of a damaged session, or of a killed `record -p`."""
    live = {run.token for each in state.readable() for run in (each.kernel_run, each.user_run) if run}
    if len(state.readable()) < len(state.names()):
        return
    programs.sweep(live)
    recorder_process.sweep(live)
