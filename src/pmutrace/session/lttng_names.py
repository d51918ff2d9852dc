"""How LTTng's XML spells a session's settings, in its machine interface and in its saved files."""

from __future__ import annotations

from pmutrace.control.settings import KERNEL, USER, Channel, Rotation
from pmutrace.session.state import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # An XML element's children, by name. A list repeats the child, and None leaves it out.
    Tree = dict[str, Any]

DOMAINS = {KERNEL: "KERNEL", USER: "UST"}
PYTHON = "PYTHON"
PYTHON_LEVELS = {"CRITICAL": 50, "ERROR": 40, "WARNING": 30, "INFO": 20, "DEBUG": 10, "NOTSET": 0}
# LTTng does not have the last two types.
RULE_TYPES = {
    **dict.fromkeys(("logging", "statedump", "tracepoint"), "TRACEPOINT"),
    **{kind: kind.upper().replace("-", "_") for kind in ("syscall", "probe", "function", "userspace-probe")},
    "gc": "GC",
    "spec": "SPEC",
}
# A channel's attributes, with their defaults in the kernel domain and in the user domain.
ATTRIBUTES = {
    "overwrite_mode": ("DISCARD", "DISCARD"),
    "subbuffer_size": (1 << 20, 512 << 10),
    "subbuffer_count": (4, 4),
    "switch_timer_interval": (0, 0),
    "read_timer_interval": (200_000, 0),
    "monitor_timer_interval": (1_000_000, 1_000_000),
    "blocking_timeout": (0, 0),
    "output_type": ("SPLICE", "MMAP"),
}
BUFFER_TYPE = "buffer_type"  # We store this with a channel's attributes, but LTTng has it on the domain.
MAX_BUFFER = 1 << 30


def attributes(channel: Channel) -> Tree:
    found: Tree = {name: defaults[channel.domain == USER] for name, defaults in ATTRIBUTES.items()}
    if channel.buffer_size:
        found["subbuffer_size"] = channel.buffer_size // found["subbuffer_count"]
    if channel.overwrite:
        found["overwrite_mode"] = "OVERWRITE"
    found |= {name: value for name, value in channel.attributes if name in ATTRIBUTES}
    sizes = {"tracefile_size": channel.tracefile_size, "tracefile_count": channel.tracefile_count}
    return found | sizes | {"live_timer_interval": 0}


def buffer_type(session: Session, domain: str) -> str:
    given = (dict(channel.attributes).get(BUFFER_TYPE) for channel in session.channels_of(domain))
    return "GLOBAL" if domain == KERNEL else next(filter(None, given), "PER_UID")


def schedules(rotation: Rotation) -> Tree:
    every = {"periodic": {"time_us": rotation.period}, "size_threshold": {"bytes": rotation.size}}
    return {name: schedule for name, schedule in every.items() if any(schedule.values())}


def tracked(session: Session, domain: str) -> dict[str, tuple[int, ...]]:
    """The tracked ids of each attribute. An attribute whose ids are all tracked is left out."""
    pids = session.scope(domain).pids
    found = {} if pids is None else {"pid" if domain == KERNEL else "vpid": pids}
    return found | {each.attribute: each.ids for each in session.trackers if each.domain == domain}


def trackers(values: dict[str, list[Tree]]) -> Tree:
    return {
        f"{name}_process_attr_tracker": {"process_attr_values": {name: each}} for name, each in values.items()
    }
