"""One resolved event: what to put in its perf_event_attr, and how to present its count."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.system.sysfs import Format

HARDWARE, SOFTWARE, TRACEPOINT, HW_CACHE, RAW, BREAKPOINT = range(6)
# On a hybrid CPU, the upper half of a generic event's config holds the type of one core PMU.
PMU_TYPE_SHIFT = 32

ATTR_FIELDS = (
    *("type", "config", "config1", "config2", "config3", "bp_type", "bp_addr", "bp_len"),
    *("exclude_user", "exclude_kernel", "exclude_hv", "exclude_idle", "exclude_host", "exclude_guest"),
    *("precise_ip", "pinned", "exclusive", "sample_period", "sample_freq"),
)


class Event:
    """What `resolve` gives. Every event has every attribute, and what its spec leaves unset is 0."""

    type = config = config1 = config2 = config3 = 0
    bp_type = bp_addr = bp_len = 0
    exclude_user = exclude_kernel = exclude_hv = exclude_idle = exclude_host = exclude_guest = 0
    precise_ip = pinned = exclusive = 0
    sample_period = sample_freq = 0

    name = ""  # as perf shows this event alone, with its PMU and all modifiers; or its name= term
    label = ""  # as the user wrote it: the parts of one event on several PMUs share it
    origin = 0  # which entry of the spec it came from
    named = False  # by a name= term
    leader = 0  # the index of its group's leader, or its own
    group: str | None = None  # None outside braces, else the group's name or ""
    modifiers = ""  # its own and its group's. P, S, W, b and R set no field; the opener handles them.

    pmu = ""
    cpus: tuple[int, ...] | None = None  # where its PMU counts; None for anywhere
    uncore = False  # it counts a package or device, and cannot follow a task
    tracepoint: tuple[str, str] | None = None  # subsystem and name
    tool: str | None = None  # duration_time, user_time or system_time: the attr is only a placeholder

    scale = 1.0  # a count times `scale` is in `unit`
    unit = ""
    per_package = False
    snapshot = False  # a level, such as a temperature, not a running count
    default_period = 0  # from its alias, for sampling where the spec sets no rate
    description = ""

    def __init__(self, **attributes: object) -> None:
        self.driver_config: list[str] = []
        self.options: dict[str, int | str] = {}  # terms outside the attr fields above, such as call-graph
        self.encoding: list[tuple[str, int, Format]] = []  # each term, its value, and the bits that it sets
        self.warnings: list[str] = []  # to show when it is opened or explained
        for name, value in attributes.items():
            if not hasattr(self, name):
                raise TypeError(f"an Event has no attribute {name!r}")
            setattr(self, name, value)

    def replace(self, **attributes: object) -> Event:
        own = {name: v.copy() if isinstance(v, list | dict) else v for name, v in vars(self).items()}
        return Event(**own | attributes)

    def attr(self) -> dict[str, int]:
        return {field: getattr(self, field) for field in ATTR_FIELDS}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Event):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash((self.type, self.config))

    def _identity(self) -> tuple[object, ...]:
        return self.attr(), self.name, self.leader, self.modifiers, self.driver_config, self.options

    def __repr__(self) -> str:
        shown = {field: value for field, value in self.attr().items() if value or field in ("type", "config")}
        fields = (
            f"{f}={v:#x}" if f.startswith(("config", "bp_addr")) else f"{f}={v}" for f, v in shown.items()
        )
        return f"<Event {self.name!r} {' '.join(fields)} leader={self.leader}>"
