"""Count the events that a user-domain run wrote and lost, from its streams and its ledgers."""

from __future__ import annotations

import os

from pmutrace._native import tracer
from pmutrace.agent import collecting, output
from pmutrace.agent.stream_files import users_in
from pmutrace.control.ledger import SIZE, Ledger
from pmutrace.control.settings import Run, Tally
from pmutrace.session import spool


def collect(run: Run, own_ledger: Ledger | None, *, wants_trace: bool, archived: Tally) -> Tally:
    """Finish the traces of a run that has ended.

    With `wants_trace`, write a trace even if it has no events.
    """
    collected, counted = collecting.collect(run).plus(collecting.Collected(archived, archived.lost)), Tally()
    if folder := spool.used_by(run.token):
        collected = collected.plus(collecting.collect(run._replace(output=folder)))
        counted = collecting.read_ledgers(folder).plus(Tally(notes=spool.copy_traces(folder, run.output)))
    if own_ledger:
        counted = own_ledger.tally().plus(counted)
    # The ledgers count every loss. The streams show more only if a session's ledger was removed.
    lost = max(counted.lost, collected.tally.lost)
    notes = [*counted.notes, *collected.tally.notes]
    notes += output.finish(run, lost - collected.lost_in_files, wants_trace)
    if lost and output.is_full(run.output):
        notes.append(f"events were dropped, as the disk of {run.output} is full")
    return Tally(collected.tally.written, lost, tuple(dict.fromkeys(notes)))


def has_joined(run: Run, pid: int) -> bool:
    """Whether a process has a trace of its own in the run's output folder."""
    return any(f"-{pid}-" in name for user in users_in(run.output) for name in user.names())


def explain_nothing(run: Run, needs_boot: bool, enters_running: bool) -> str:
    """A note with the likely reason why a run recorded no events."""
    if output.is_full(run.output):
        cause = f"the disk of {run.output} is full"
    elif enters_running:
        cause = "no process joined, or those that did made no call meanwhile"
    elif needs_boot:
        cause = "no Python program ran what was asked for, or it ran with -E, -I or -S, or without PYTHONPATH"
        if any(channel.calls for channel in run.channels):
            cause += (
                "; C and C++ need -finstrument-functions and dynamic linking, and --native under a script"
            )
    else:
        cause = (
            "no program within reach hit an enabled tracepoint or span "
            "(record --calls needs neither; C and C++ need record --native or pmutrace run, "
            "and a script must add to LD_PRELOAD, not replace it)"
        )
    return f"no user events were recorded: {cause}"


def save_own_work(run: Run, own_ledger: str, events: int) -> tuple[str, ...]:
    """Store what the ledgers say of the tracer's own work, if a report needs it. Returns notes."""
    # A ledger does not tell channels apart.
    if not events or len(run.channels) != 1:
        return ()
    [channel], folder = run.channels, f"{run.output}/ust"
    if not (channel.calls or any(context.kind == "counter" for context in channel.contexts)):
        return ()
    from pmutrace.session.plan.contexts import counters_of
    from pmutrace.trace import thread_totals, tracer_work

    if not (channel.calls or os.path.exists(f"{folder}/{thread_totals.NAME}")):
        return ()
    try:
        with open(own_ledger, "rb") as file:
            ledgers = [file.read(SIZE).ljust(SIZE, b"\0")]
        if others := spool.used_by(run.token):
            ledgers += collecting.copy_ledgers(others)
        room_ns = skipped_calls = 0
        counts = dict.fromkeys((counter.field for counter in counters_of(channel)), 0)
        for time, left_out, skipped in map(tracer.read_own_work, ledgers):
            room_ns += time
            skipped_calls += skipped
            for field, count in zip(counts, memoryview(left_out).cast("Q"), strict=False):
                counts[field] += count
        tracer_work.write(folder, tracer_work.TracerWork(events, room_ns, counts, skipped_calls))
        return tracer_work.notes_on_skipped(skipped_calls)
    except (FileExistsError, FileNotFoundError):
        pass  # The recorder wrote the file before it died, or the run's files were removed.
    except OSError as error:
        return (f"the amount of the tracer's own work could not be saved: {error.strerror}",)
    return ()
