"""A session's settings: what to record, in which domain, with which contexts."""

from __future__ import annotations

from pmutrace.trace.clock import Clock
from pmutrace.trace.model import Metric
from pmutrace.tuples import NamedTuple

KERNEL, USER = "kernel", "user"
DEFAULT_CHANNEL = "channel0"


class Context(NamedTuple):
    """A field that is added to events."""

    text: str  # As the user names it: "vtid", "perf:cpu:raw:r13c:x", "$app.web:route".
    kind: str  # "task", "counter", "app", or "wait" for the cause of a switch
    field: str
    source: str  # The task context's name, the counter's event spec, or "PROVIDER:NAME".


class Rule(NamedTuple):
    """Which events to record. An event that several rules of a channel match is recorded once.

    ================  ======  =====================================================================
    kind              domain  `name` is
    ================  ======  =====================================================================
    spec              kernel  anything that ``record -e`` takes: tracepoints, samples, groups, probes
    tracepoint        both    a name or glob; in the user domain it also selects spans, by their name
    syscall           kernel  a system call's name or a glob
    probe, function   kernel  the event's name; `target` is a kernel symbol (function: with return)
    userspace-probe   kernel  the event's name; `target` is as LTTng's ``--userspace-probe`` takes it
    statedump         kernel  a glob for the list of processes, which every channel has
    span              user    a glob for spans alone
    logging           user    a logger's name or a glob
    gc                user    unused
    ================  ======  =====================================================================
    """

    name: str
    kind: str = "tracepoint"
    target: str = ""
    filter: str = ""
    exclude: tuple[str, ...] = ()
    levels: tuple[int, int] | None = None  # The lowest and highest log level to record.
    contexts: tuple[Context, ...] = ()  # For these events alone.
    enabled: bool = True
    # If this rule was split off to give one event its own contexts: the glob that it came from.
    within: str = ""


class Calls(NamedTuple):
    """Which function calls to record."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    max_depth: int = 0  # 0 is no limit.
    c_functions: bool = False
    min_duration: int = 0  # in ns


class Channel(NamedTuple):
    name: str
    domain: str
    rules: tuple[Rule, ...] = ()
    contexts: tuple[Context, ...] = ()
    buffer_size: int = 0  # Per CPU or per process, in bytes; 0 is the domain's default.
    overwrite: bool = False  # Keep the newest events in memory, for snapshots, and stream none to disk.
    tracefile_size: int = 0  # Begin a new file past this many bytes; 0 is never.
    tracefile_count: int = 0  # Unlink the oldest file of a stream past this many; 0 is never.
    max_size: int = 0  # Drop and count events past this many bytes in a stream; 0 is never.
    sample_period: int = 0  # For sampled events whose spec sets neither.
    sample_freq: int = 0
    calls: Calls | None = None
    enabled: bool = True
    metrics: tuple[Metric, ...] = ()  # Those of `record -M`, for the trace's metadata.
    stack_size: int = 0  # How many bytes of its stack the kernel copies into a sample; 0 is the default.
    data_addresses: bool = False  # Samples have `addr`.
    # LTTng's channel attributes, as the user gave them. They are only shown and saved.
    attributes: tuple[tuple[str, str], ...] = ()

    def has_stacks(self) -> bool:
        contexts = (*self.contexts, *(context for rule in self.rules for context in rule.contexts))
        return any(context.kind == "task" and context.source == "stack" for context in contexts)


class Scope(NamedTuple):
    """Whose events to record, in one domain. Pids are as the recorder sees them."""

    pids: tuple[int, ...] | None = None  # None is every process.
    descendants: bool = False  # Also record the processes that these start from now on.
    # The only pid is a command that has not called exec yet. Record it from its exec on.
    from_exec: bool = False
    cpus: tuple[int, ...] | None = None
    cgroup: str = ""


class Run(NamedTuple):
    """What one domain records between a session's `start` and its `stop`.

    Traces go to ``output/kernel/CHANNEL[.N]`` or ``output/ust/UID/CHANNEL[.N]-PID-...``, where N is `number`
    from the second run on.
    """

    token: str  # Unique to this run.
    session: str
    number: int
    output: str
    clock: Clock
    channels: tuple[Channel, ...]
    scope: Scope = Scope()

    def trace_name(self, channel: Channel) -> str:
        return channel.name if self.number == 1 else f"{channel.name}.{self.number}"


# A note of a snapshot begins with this if it is about the whole run, and is not a failure to save something.
SO_FAR = "in the recording so far: "


def failures_in(notes: tuple[str, ...] | list[str]) -> list[str]:
    """Those notes of a snapshot that say what could not be saved."""
    return [note for note in notes if not note.startswith(SO_FAR)]


class Tally(NamedTuple):
    """How many of a run's events were written, and how many were lost."""

    written: int = 0
    lost: int = 0
    notes: tuple[str, ...] = ()  # Anything else that the closing summary must say.

    def plus(self, other: Tally) -> Tally:
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Tally(self.written + other.written, self.lost + other.lost, notes)


class Rotation(NamedTuple):
    """A session's rotation schedules, and the state of its rotations."""

    period: int = 0  # in microseconds; 0 is never
    size: int = 0  # in bytes; 0 is never
    chunks: int = 0  # How many chunks have been archived.
    cuts: int = 0  # How many chunks have been archived, or discarded by `clear`.
    last_chunk: str = ""  # The name of the newest chunk, or "" if `clear` discarded it.
    began: int = 0  # When the present chunk began, in seconds since the epoch; 0 if it has not.
    # The user events that have left the run's folder. `stop` adds them to its count.
    archived: Tally = Tally()


class SnapshotOutput(NamedTuple):
    """LTTng's settings for the folder of a snapshot session."""

    id: int = 1
    name: str = "snapshot-1"
    max_size: int = 0  # 0 is no limit.


class Tracker(NamedTuple):
    """The users or groups whose processes one domain records."""

    domain: str
    attribute: str  # "uid", "vuid", "gid" or "vgid"
    ids: tuple[int, ...]


class Action(NamedTuple):
    """What a trigger does."""

    kind: str  # "notify", or "start-", "stop-", "rotate-" or "snapshot-session"
    session: str = ""
    policy: str = ""  # "every", "once-after", or neither
    occurrences: int = 1
    name: str = ""  # This field and the next two are for snapshot-session.
    path: str = ""
    max_size: int = 0
