"""The steps in a session's life: create, start, change, snapshot, stop and destroy.

Callers must hold `state.Lock`. A session is stored as active before anything records, and stays so until
everything has stopped. So `stop` can always clean up after a command that was killed.
"""

from __future__ import annotations

import os
import time

from pmutrace.agent import files
from pmutrace.control import home
from pmutrace.control.settings import KERNEL, USER, Rule, Run, SnapshotOutput, Tally
from pmutrace.errors import Error
from pmutrace.session import output, programs, recorder_process, state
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
    output.remove_tree(_stopped_buffers(session))
    rotation = session.rotation._replace(began=session.rotation.began or int(time.time()), archived=Tally())
    warnings = change(session, session._replace(active=True, rotation=rotation))
    update_schedules(state.load(session.name))
    return warnings


def update_schedules(session: Session, was_changed: bool = False) -> None:
    """Start or stop the process that rotates on schedule.

    Give `was_changed` if a schedule may have been removed.
    """
    if was_changed or session.rotation.period or session.rotation.size:
        from pmutrace.session import schedule

        schedule.update(session)


def change(old: Session, new: Session) -> list[str]:
    """Apply new settings to an active session. Returns warnings."""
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
    """The run that a domain should have with the session's settings. `running` is its present run, if any."""
    conditions = [
        " || ".join(f"$ctx.{tracker.attribute} == {each}" for each in tracker.ids) or "0 == 1"
        for tracker in session.trackers
        if tracker.domain == domain
    ]
    channels = tuple(
        channel._replace(
            overwrite=session.is_snapshot,
            rules=tuple(_with_conditions(rule, conditions) for rule in channel.rules if rule.enabled),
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
    # Programs apply a change within the same trace. The kernel needs new BPF programs and a new trace.
    return changed._replace(number=session.runs + 1) if domain == KERNEL and changed != running else changed


def _with_conditions(rule: Rule, conditions: list[str]) -> Rule:
    """Add conditions to a rule's filter. This is how `track` selects users and groups."""
    if not conditions:
        return rule
    return rule._replace(filter=" && ".join(f"({each})" for each in (*conditions, rule.filter) if each))


def snapshot(
    session: Session, name: str = "", parent: str = "", max_size: int = 0
) -> tuple[str, tuple[str, ...]]:
    """Save the newest events, by default in the session's snapshot output.

    Returns the folder, and warnings.
    """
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
    elif os.path.isdir(_stopped_buffers(session)):
        import shutil

        shutil.copytree(_stopped_buffers(session), folder, dirs_exist_ok=True, copy_function=shutil.copy)
        os.utime(folder)
    if session.has_new_clock:
        output.set_clock(folder, session.clock.offset)
    if max_size := max_size or chosen.max_size:
        from pmutrace.session import snapshot_size

        snapshot_size.limit(folder, max_size)
    output.give_to_sudo_user(folder)
    state.save(session._replace(snapshots=(*session.snapshots, folder)))
    return folder, notes


def stop(session: Session, keep_buffers: bool = True) -> tuple[dict[str, Tally], list[str]]:
    """Stop an active session.

    Returns each domain's tally, and the problems that left the trace incomplete.
    """
    unsaved = tuple(_schedule_problems(session))
    update_schedules(session._replace(active=False))
    session = _recovered(session)
    recording = Recording.of_session(session)
    if session.is_snapshot and keep_buffers:
        output.remove_tree(_stopped_buffers(session))
        os.makedirs(_stopped_buffers(session))
        unsaved += recording.snapshot(_stopped_buffers(session))
    tallies, problems = recording.stop()
    recording.close()
    if session.is_snapshot:
        output.remove_tree(_buffers(session))
    elif os.path.isdir(session.output):
        if session.has_new_clock:
            output.set_clock(session.output, session.clock.offset)
        os.utime(session.output)
    state.save(session._replace(active=False, kernel_run=None, user_run=None))
    return tallies, list(dict.fromkeys([*unsaved, *problems]))


def _recovered(session: Session) -> Session:
    """The session, after any interrupted rotation has been finished."""
    cuts = session.rotation.cuts
    if not any(os.path.isdir(f"{session.output}/{files.CHUNK_DRAFT}{each}") for each in (cuts - 1, cuts)):
        return session
    from pmutrace.session import rotation

    return rotation.recover(session)


def clear(session: Session) -> None:
    """Discard what has been recorded. Archived chunks and snapshots stay."""
    from pmutrace.session import rotation

    if not session.is_snapshot:
        rotation.clear(_recovered(session))
    elif session.active:
        stop(session, keep_buffers=False)
        start(state.load(session.name))
    else:
        output.remove_tree(_stopped_buffers(session))


def destroy(session: Session) -> str | None:
    """Forget an inactive session, and keep its traces.

    If the session has rotated before, the rest of its trace is archived too, and that chunk's path is
    returned.
    """
    session, chunk = _recovered(session), None
    if session.rotation.chunks and session.rotation.began and os.path.isdir(session.output):
        from pmutrace.session import rotation

        chunk = rotation.last_chunk(rotation.rotate(session)[0])
    output.remove_tree(_stopped_buffers(session))
    state.forget(session.name)
    return chunk


def _buffers(session: Session) -> str:
    return f"{home.private_path()}/{session.token}.buffers"


def _stopped_buffers(session: Session) -> str:
    """The folder where a stopped snapshot session keeps the last contents of its buffers."""
    return f"{home.private_path()}/{session.token}.kept"


def problems(session: Session) -> list[str]:
    """The reasons why an active session does not record all that it should."""
    return Recording.of_session(session).problems() + _schedule_problems(session) if session.active else []


def _schedule_problems(session: Session) -> list[str]:
    if not (session.rotation.period or session.rotation.size):
        return []
    from pmutrace.session import schedule

    return schedule.problems(session)


def sweep() -> None:
    """End the runs that belong to no session.

    A damaged session, or a `record -p` that was killed, leaves such runs.
    """
    live = {run.token for each in state.readable() for run in (each.kernel_run, each.user_run) if run}
    if len(state.readable()) < len(state.names()):
        return
    programs.sweep(live)
    recorder_process.sweep(live)
