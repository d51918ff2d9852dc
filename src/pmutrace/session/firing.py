"""The background process of a trigger.

It records the events that the condition needs, reads them as they are written, and runs the actions.
"""

from __future__ import annotations

import contextlib
import os
import time

from pmutrace.agent import cutting, files
from pmutrace.control import home, stored
from pmutrace.control.settings import KERNEL, Action, Channel, Run
from pmutrace.errors import Error
from pmutrace.session import (
    background,
    conditions,
    lifecycle,
    output,
    rotation,
    spool,
    state,
    triggers,
    watchers,
)
from pmutrace.session.following import POLL_SECONDS, Follower
from pmutrace.session.kernel_run import KernelRun
from pmutrace.session.programs import ProgramRecorder
from pmutrace.session.triggers import Trigger
from pmutrace.trace import clock, private

# An action with no rate policy takes up to BURST snapshots or rotations in a row. After that, it takes one
# every REFILL_SECONDS.
BURST, REFILL_SECONDS = 10, 10

_MOST_IN_A_POLL = 100
_FILE_SIZE, _FILE_COUNT = 1 << 20, 16
_TIDY_SECONDS = 10


def arm(trigger: Trigger) -> None:
    """Start the trigger's process. When this returns, the process is watching for the condition."""
    watchers.spawn(trigger.token, lambda watcher: _watch(watcher, trigger))


def channel_of(trigger: Trigger) -> Channel:
    channel = Channel("trigger", trigger.domain, trigger.rules, trigger.contexts)
    return channel._replace(tracefile_size=_FILE_SIZE, tracefile_count=_FILE_COUNT)


class _Actor:
    """Runs one action, as often as its rate policy allows."""

    def __init__(self, action: Action) -> None:
        self.done = self.held_back = self.failed = 0
        self.error = ""
        self._action = action
        self._credit, self._credited = float(BURST), time.monotonic()

    def act(self, before: int, after: int) -> None:
        """Run the action for the new firings.

        The trigger's count of firings has gone from `before` to `after`.
        """
        action = self._action
        if action.policy == "once-after":
            due = int(before < action.occurrences <= after)
        else:
            due = after // action.occurrences - before // action.occurrences
        if action.kind == "notify":
            self.done += due
            return
        for _ in range(self._allowed(due)):
            try:
                self.done += _perform(action)
            except (Error, OSError) as error:
                self.failed, self.error = self.failed + 1, str(error)

    def _allowed(self, due: int) -> int:
        """How many of the `due` runs may happen now."""
        if self._action.kind not in ("snapshot-session", "rotate-session"):
            return min(due, 1)
        allowed = min(due, _MOST_IN_A_POLL)
        if not self._action.policy:
            now = time.monotonic()
            self._credit = min(BURST, self._credit + (now - self._credited) / REFILL_SECONDS)
            allowed = min(due, 1, int(self._credit))
            self._credit, self._credited = self._credit - allowed, now
        self.held_back += due - allowed
        return allowed


def _perform(action: Action) -> bool:
    """Run an action once. Returns False if there was nothing to do."""
    if action.session not in state.names():
        return False
    session = state.load(action.session)
    if action.kind == "snapshot-session":
        lifecycle.snapshot(session, action.name, action.path, action.max_size)
    elif action.kind == "rotate-session":
        rotation.rotate(session)
    elif session.active == (action.kind == "start-session"):
        return False
    elif session.active:
        lifecycle.stop(session)
    else:
        lifecycle.start(session)
    return True


def _watch(watcher: watchers.Watcher, trigger: Trigger) -> None:
    folder = triggers.path(trigger, ".events")
    if (rule := trigger.rules[0]).kind == "syscall":  # Leave out this process's own system calls.
        others = " && ".join(f"({each})" for each in (f"$ctx.vpid != {os.getpid()}", rule.filter) if each)
        trigger = trigger._replace(rules=(rule._replace(filter=others),))
    run = Run(trigger.token, trigger.name, 1, folder, clock.measure(), (channel_of(trigger),))
    with contextlib.ExitStack() as stack:
        stack.callback(output.remove_tree, folder)
        private.make_folder(folder)
        recorder: KernelRun | ProgramRecorder
        if trigger.domain == KERNEL:
            recorder = KernelRun(run)
        else:
            recorder = ProgramRecorder.for_session(run)
            # If this process is killed, the watchdog ends the run. Otherwise programs would write for ever.
            watchdog = background.Watchdog(lambda: _clean_up(recorder, folder))
            stack.callback(watchdog.cancel)
        stack.callback(recorder.close)
        recorder.start()
        folders = [folder, spool.path(run.token)] if trigger.domain != KERNEL and home.is_root() else [folder]
        follower = stack.enter_context(Follower(*folders, delay=0, near=folder))
        watcher.report_ready()
        _follow(watcher, trigger, run, follower, folders)


def _clean_up(recorder: KernelRun | ProgramRecorder, folder: str) -> None:
    recorder.close()
    output.remove_tree(folder)


def _follow(
    watcher: watchers.Watcher, trigger: Trigger, run: Run, follower: Follower, folders: list[str]
) -> None:
    condition, actors = conditions.of(trigger, f"{run.output}/.kept"), list(map(_Actor, trigger.actions))
    saved = progress = triggers.progress(trigger)
    tidied = time.monotonic()
    while watcher.is_wanted():
        time.sleep(POLL_SECONDS)
        drafts = []
        if trigger.domain != KERNEL and time.monotonic() - tidied > _TIDY_SECONDS:
            # Rotate the trace and discard the chunk, to remove the files of programs that have ended.
            drafts, tidied = [f"{folder}/{files.CHUNK_DRAFT}0" for folder in folders], time.monotonic()
            for folder, draft in zip(folders, drafts, strict=True):
                cutting.cut(folder, run, draft)
        now = clock.now() + run.clock.offset
        firings = [line for batch in follower.poll() for line in condition.take(batch)]
        firings += condition.finish_poll(now)
        if drafts:
            follower.forget_removed()
        for draft in drafts:
            output.remove_tree(draft)
        progress = progress._replace(
            lost=follower.lost + condition.missed, has_missed_files=follower.has_missed_files
        )
        if not firings and progress == saved:
            continue
        with state.Lock():
            if not watcher.is_wanted():
                return
            for actor in actors:
                actor.act(progress.fired, progress.fired + len(firings))
            saved = progress = progress._replace(
                fired=progress.fired + len(firings),
                last=firings[-1] if firings else progress.last,
                done=tuple(actor.done for actor in actors),
                held_back=tuple(actor.held_back for actor in actors),
                failed=tuple(actor.failed for actor in actors),
                errors=tuple(actor.error for actor in actors),
            )
            stored.save(triggers.path(trigger, ".progress"), progress)
