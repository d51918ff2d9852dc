"""The notes that one part of a trace adds to a report."""

from __future__ import annotations

from pmutrace.analysis.plan import OTHER_FORMAT, ROLL_UPS, WAKE
from pmutrace.analysis.slices import MAX_FIELD_COLUMNS
from pmutrace.trace import thread_totals, tracer_work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from pmutrace.analysis.folded import Folded
    from pmutrace.analysis.plan import Plan
    from pmutrace.analysis.slices import Layout

OTHER = "(other)"  # the row of the names that came after the limit
_TOO_DEEP, _TOO_WIDE = 1, 2  # as in native/fold/fold.h


def of_recording(env: Mapping[str, object], plan: Plan, folded: Folded, by: str) -> Iterator[str]:
    """What the recording lacks."""
    for counter in plan.counters:
        if counter.user_only:
            yield f"{counter.field} counts user space only: the kernel denied more"
    yield from _of_sampling(env)
    if folded.unmatched:
        yield "some spans began before the trace did, or among lost events, and are left out"
    if folded.threadless and plan.is_per_cpu:
        yield "kernel events do not say their thread: also record sched:sched_switch, or add -t tid"
    if plan.has_switches and by in ROLL_UPS and all(step.action != WAKE for step in plan.steps):
        yield "sleeping and blocked include the wait for a CPU: record sched:sched_waking to part them"
    if (skipped := env.get("skipped_hits")) == "unknown":
        yield "this kernel does not say whether it skipped nested tracepoint hits"
    elif skipped:
        yield f"the kernel skipped up to {skipped} nested tracepoint hits, at unknown times"


def of_limits(folded: Folded, layout: Layout | None) -> Iterator[str]:
    """Which limits the fold has reached."""
    if any(format_ == OTHER_FORMAT for _, format_, *_ in folded.rows):
        yield f"names after the first 20,000 are summed in {OTHER}"
    if layout and layout.is_cut:
        yield f"single spans show only the first {MAX_FIELD_COLUMNS:,} fields that a process used"
    if folded.tree_cuts & _TOO_DEEP:
        yield "the call tree ends at 256 levels, or 1,024 for samples; the rest is summed in the callers"
    if folded.tree_cuts & _TOO_WIDE:
        yield "the call tree keeps its 100,000 heaviest nodes; the rest is summed in the callers"


def of_skipped_calls(folders: Iterable[str]) -> tuple[str, ...]:
    """What the hooks of unrecorded calls add. `folders` are those of the parts that have calls."""
    known = filter(None, map(tracer_work.read, set(map(thread_totals.folder_of, folders))))
    return tracer_work.notes_on_skipped(sum(work.skipped_calls for work in known))


def _of_sampling(env: Mapping[str, object]) -> Iterator[str]:
    if events := env.get("user_only_samples"):
        yield f"samples of {events} cover user space only: the kernel denied more"
    if cpus := env.get("unsampled_cpus"):
        yield f"CPUs that came online late have no samples: {cpus}"
    stacks, cut, broken = (env.get(key, 0) for key in ("stacks", "cut_stacks", "broken_stacks"))
    if stacks and isinstance(stacks, int) and isinstance(cut, int) and isinstance(broken, int):
        yield (
            f"of the recording's {stacks:,} stacks, {cut:,} are cut and {broken:,} are broken, "
            "so the functions and lines in their gaps count too little"
        )
