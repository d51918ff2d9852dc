"""The process behind a trigger. It records the events that the condition needs, follows them, and acts."""

from __future__ import annotations

import contextlib
import os
import time

from pmutrace.agent import cutting, files
from pmutrace.control import home, stored
from pmutrace.control.settings import KERNEL, Action, Channel, Run
from pmutrace.errors import Error
from pmutrace.session import background, conditions, lifecycle, rotation, spool, state, triggers, watchers
from pmutrace.session.following import POLL_SECONDS, Follower
from pmutrace.session.kernel_run import KernelRun
from pmutrace.session.programs import ProgramRecorder
from pmutrace.session.triggers import Trigger
from pmutrace.trace import clock, private

# With no rate policy, so many snapshots or rotations come in a row, and then one in so many seconds.
BURST, REFILL_SECONDS = 10, 10

_MOST_IN_A_POLL = 100
_FILE_SIZE, _FILE_COUNT = 1 << 20, 16
_TIDY_SECONDS = 10


def arm(trigger: Trigger) -> None:
    """When this returns, the condition is being watched."""
    watchers.spawn(trigger.token, lambda watcher: _watch(watcher, trigger))


def channel_of(trigger: Trigger) -> Channel:
    channel = Channel("trigger", trigger.domain, trigger.rules, trigger.contexts)
    return channel._replace(tracefile_size=_FILE_SIZE, tracefile_count=_FILE_COUNT)


class _Actor:
    """One action, with its rate policy."""

    def __init__(self, action: Action) -> None:
        self.done = self.held_back = self.failed = 0
        self.error = ""
        self._action = action
        self._credit, self._credited = float(BURST), time.monotonic()

    def act(self, before: int, after: int) -> None:
        """The condition had held `before` times, and has now held `after` times."""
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
    """Returns whether there was anything to do."""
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
    if (rule := trigger.rules[0]).kind == "syscall":  # Or this process's own calls would fire it.
        others = " && ".join(f"({each})" for each in (f"$ctx.vpid != {os.getpid()}", rule.filter) if each)
        trigger = trigger._replace(rules=(rule._replace(filter=others),))
    run = Run(trigger.token, trigger.name, 1, folder, clock.measure(), (channel_of(trigger),))
    with contextlib.ExitStack() as stack:
        stack.callback(spool.remove_tree, folder)
        private.make_folder(folder)
        recorder: KernelRun | ProgramRecorder
        if trigger.domain == KERNEL:
            recorder = KernelRun(run)
        else:
            recorder = ProgramRecorder.for_session(run)
            # Without it, programs would write for ever for a watcher that was killed.
            watchdog = background.Watchdog(lambda: _clean_up(recorder, folder))
            stack.callback(watchdog.cancel)
        stack.callback(recorder.close)
        recorder.start()
        tops = [folder, spool.path(run.token)] if trigger.domain != KERNEL and home.is_root() else [folder]
        follower = stack.enter_context(Follower(*tops, delay=0, near=folder))
        watcher.report_ready()
        _follow(watcher, trigger, run, follower, tops)


def _clean_up(recorder: KernelRun | ProgramRecorder, folder: str) -> None:
    recorder.close()
    spool.remove_tree(folder)


def _follow(
    watcher: watchers.Watcher, trigger: Trigger, run: Run, follower: Follower, tops: list[str]
) -> None:
    condition, actors = conditions.of(trigger, f"{run.output}/.kept"), list(map(_Actor, trigger.actions))
    told = progress = triggers.progress(trigger)
    tidied = time.monotonic()
    while watcher.is_wanted():
        time.sleep(POLL_SECONDS)
        drafts = []
        if trigger.domain != KERNEL and time.monotonic() - tidied > _TIDY_SECONDS:
            # As in a rotation, to be rid of the files of programs that have ended.
            drafts, tidied = [f"{top}/{files.CHUNK_DRAFT}0" for top in tops], time.monotonic()
            for top, draft in zip(tops, drafts, strict=True):
                cutting.cut(top, run, draft)
        now = clock.now() + run.clock.offset
        firings = [line for batch in follower.poll() for line in condition.take(batch)]
        firings += condition.finish_poll(now)
        if drafts:
            follower.forget_removed()
        for draft in drafts:
            spool.remove_tree(draft)
        progress = progress._replace(
            lost=follower.lost + condition.missed, has_missed_files=follower.has_missed_files
        )
        if not firings and progress == told:
            continue
        with state.Lock():
            if not watcher.is_wanted():
                return
            for actor in actors:
                actor.act(progress.fired, progress.fired + len(firings))
            told = progress = progress._replace(
                fired=progress.fired + len(firings),
                last=firings[-1] if firings else progress.last,
                done=tuple(actor.done for actor in actors),
                held_back=tuple(actor.held_back for actor in actors),
                failed=tuple(actor.failed for actor in actors),
                errors=tuple(actor.error for actor in actors),
            )
            stored.save(triggers.path(trigger, ".progress"), progress)
