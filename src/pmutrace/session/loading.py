"""Read the sessions in a file that LTTng or pmutrace has saved. This stores, starts and runs nothing."""

from __future__ import annotations

import re
from collections.abc import Collection
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pmutrace.control import contexts
from pmutrace.control.levels import at_least
from pmutrace.control.settings import KERNEL, USER, Channel, Context, Rotation, Rule, SnapshotOutput
from pmutrace.errors import Error
from pmutrace.session import edits, lifecycle, lttng_names, saving, state, trackers
from pmutrace.session.state import Session
from pmutrace.syntax import filter
from pmutrace.trace import bounded

MAX_SIZE = 4 << 20

_NO_NETWORK = "it streams to a relay daemon, which is not supported: give --override-url"
_KINDS = {name: kind for kind, name in lttng_names.RULE_TYPES.items()}
_KINDS |= {"KPROBE": "probe", "KRETPROBE": "function", "ALL": "tracepoint"}
_CHANNEL_ELEMENTS = (
    *("name", "enabled", "events", "contexts", "tracefile_size", "tracefile_count", "live_timer_interval"),
    *lttng_names.ATTRIBUTES,
)
_RULE_ELEMENTS = (
    *("name", "enabled", "type", "loglevel_type", "loglevel", "filter", "exclusions", "attributes"),
    *("contexts", "within"),
)


class _Builder(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> None:
        raise Error("it has a DOCTYPE, which no saved session has")

    def pi(self, target: str, text: str | None = None) -> Element:
        if target == "pmutrace-format" and (text or "").strip() != str(saving.VERSION):
            raise Error(f"it has format {text!r}, and this pmutrace reads {saving.VERSION}; upgrade it")
        return super().pi(target, text)


def read(path: str, only: str | None, name: str | None, folder: str | None) -> list[Session]:
    """All of a file's sessions, or the one named `only`.

    `name` and `folder` replace the saved name and folder.
    """
    try:
        content = bounded.read(path, MAX_SIZE)
        root = ElementTree.fromstring(content, ElementTree.XMLParser(target=_Builder()))
        if root.tag != "sessions" or not len(root):
            raise Error("it holds no saved session")
        _allow(root, ("session",), repeated=True)
        chosen = [each for each in root if only in (None, _text(each, "name"))]
        return [_session(each, name, folder) for each in chosen]
    except OSError as error:
        raise Error(f"cannot load {path}: {error.strerror}") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise Error(f"cannot load {path}: it is not well-formed XML ({error})") from None
    except Error as error:
        raise Error(f"cannot load {path}: {error}") from None


def _allow(element: Element | None, names: Collection[str], repeated: bool = False) -> None:
    """Raise Error for a child that is not in `names`, and unless `repeated` for one that comes twice."""
    seen = set()
    for child in () if element is None else element:
        if child.tag not in names or (child.tag in seen and not repeated):
            assert element is not None
            article = "a second " if child.tag in seen else ""
            raise Error(f"<{element.tag}> cannot have {article}<{child.tag[:50]}>")
        seen.add(child.tag)


def _items(parent: Element, name: str, item: str) -> list[Element]:
    _allow(parent.find(name), (item,), repeated=True)
    return parent.findall(f"{name}/{item}")


def _text(parent: Element, path: str, default: str | None = None) -> str:
    if (text := parent.findtext(path, default)) is None:
        raise Error(f"<{parent.tag}> lacks <{path}>")
    return text.strip()


def _number(parent: Element, path: str, default: int | None = None, lowest: int = 0) -> int:
    text = _text(parent, path, None if default is None else str(default))
    if not re.fullmatch(r"-?[0-9]{1,20}", text) or not lowest <= int(text) < 2**64:
        raise Error(f"<{path}> has {text[:50]!r}, which is not a number in its range")
    return int(text)


def _choice(parent: Element, path: str, choices: Collection[str], default: str | None = None) -> str:
    if (text := _text(parent, path, default)) not in choices:
        raise Error(f"<{path}> has {text[:50]!r}, and pmutrace takes only {', '.join(choices)}")
    return text


def _flag(parent: Element, path: str, default: bool) -> bool:
    return _choice(parent, path, ("true", "false", "1", "0"), str(int(default))) in ("true", "1")


def _session(element: Element, name: str | None, folder: str | None) -> Session:
    """The session of a <session> element. Its `active` says whether it should be started."""
    _allow(element, ("name", "shared_memory_path", "domains", "started", "attributes", "output"))
    _allow(element.find("attributes"), ("snapshot_mode", "live_timer_interval", "rotation_schedules"))
    _allow(element.find("output"), ("snapshot_outputs", "consumer_output"))
    _allow(element.find("attributes/rotation_schedules"), ("periodic", "size_threshold"))
    is_snapshot = _flag(element, "attributes/snapshot_mode", False)
    outputs = element.findall("output/snapshot_outputs/output" if is_snapshot else "output")
    if len(outputs) > 1:
        raise Error("a session has one snapshot output")
    chosen: SnapshotOutput | None = SnapshotOutput() if folder else None
    for each in outputs:
        if not folder and each.find("consumer_output/destination/net_output") is not None:
            raise Error(_NO_NETWORK)
        if folder or (len(each) and _flag(each, "consumer_output/enabled", True)):
            folder = folder or _text(each, "consumer_output/destination/path")
            chosen = SnapshotOutput()
        if is_snapshot:
            chosen = SnapshotOutput(1, _text(each, "name"), _number(each, "max_size", 0))
            state.check_name(chosen.name, "snapshot")
    schedules = ("periodic/time_us", "size_threshold/bytes")
    period, size = (_number(element, f"attributes/rotation_schedules/{each}", 0) for each in schedules)
    session = lifecycle.new(name or _text(element, "name"), folder, is_snapshot or not chosen)._replace(
        active=_flag(element, "started", False),
        snapshot_output=chosen,
        snapshot_outputs_made=int(bool(chosen)),
        has_output=is_snapshot or bool(chosen),
        rotation=Rotation(period, size),
    )
    if session.is_snapshot and (period or size):
        raise Error("a snapshot session cannot rotate")
    for each in _items(element, "domains", "domain"):
        session = _with_domain(session, each)
    return session


def _with_domain(session: Session, element: Element) -> Session:
    _allow(element, ("type", "buffer_type", "channels", "process_attr_trackers", "trackers"))
    kind = _choice(element, "type", (*lttng_names.DOMAINS.values(), lttng_names.PYTHON, "JUL", "LOG4J"))
    if kind in ("JUL", "LOG4J"):  # LTTng saves these even when they are empty.
        if element.find("channels/channel/events/event") is not None:
            raise Error(f"it has rules for {kind}, and there is no Java domain")
        return session
    domain = KERNEL if kind == "KERNEL" else USER
    buffers = _choice(element, "buffer_type", ("GLOBAL", "PER_UID", "PER_PID"), "GLOBAL")
    channels = {(each.domain, each.name): each for each in session.channels}
    for each in _items(element, "channels", "channel"):
        new = _channel(session, each, domain, kind == lttng_names.PYTHON, buffers)
        if old := channels.get((domain, new.name)):
            new = old._replace(rules=tuple(dict.fromkeys(old.rules + new.rules)))
        channels[domain, new.name] = new
    session = session._replace(channels=tuple(channels.values()))
    names = {f"{name}_process_attr_tracker": name for name in ("pid", "vpid", *trackers.IDS)}
    _allow(element.find("process_attr_trackers"), names)
    for tracker in element.findall("process_attr_trackers/*"):
        name = names[tracker.tag]
        words = [(each.text or "").strip() for each in tracker.findall("process_attr_values/*/*")]
        ids = tuple(sorted({trackers.id_of(name, word) for word in words}))
        if (before := trackers.tracked(session, domain, name)) is not None:
            ids = tuple(sorted(set(ids) & set(before)))
        session = trackers.with_tracked(session, domain, name, ids)
    for tracker in element.findall("trackers/pid_tracker"):  # as LTTng saved them up to 2.11
        pids = tuple(_number(each, "pid") for each in tracker.findall("targets/pid_target"))
        session = trackers.with_tracked(session, domain, "pid", pids)
    return session


def _channel(session: Session, element: Element, domain: str, is_python: bool, buffers: str) -> Channel:
    _allow(element, _CHANNEL_ELEMENTS)
    channel = edits.new_channel(session, domain, _text(element, "name"))
    usual, given = lttng_names.attributes(channel), dict[str, object]()
    for name in lttng_names.ATTRIBUTES:
        choices = {"overwrite_mode": ("DISCARD", "OVERWRITE"), "output_type": ("MMAP", "SPLICE")}.get(name)
        if choices:
            given[name] = _choice(element, name, choices, usual[name])
        else:
            given[name] = _number(element, name, usual[name], -1 if name == "blocking_timeout" else 0)
    size = int(str(given["subbuffer_size"])) * int(str(given["subbuffer_count"]))
    if not 0 < size <= lttng_names.MAX_BUFFER:
        raise Error(f"channel {channel.name} has a buffer of {size} bytes, and one can hold up to 1G")
    changed = {name: str(value) for name, value in given.items() if value != usual[name]}
    if buffers == "PER_PID":
        changed[lttng_names.BUFFER_TYPE] = buffers
    rules = [rule for each in _items(element, "events", "event") for rule in _rules(each, domain, is_python)]
    return channel._replace(
        enabled=_flag(element, "enabled", True),
        buffer_size=size if changed.keys() & {"subbuffer_size", "subbuffer_count"} else 0,
        tracefile_size=0 if session.is_snapshot else _number(element, "tracefile_size", 0),
        tracefile_count=0 if session.is_snapshot else _number(element, "tracefile_count", 0),
        attributes=tuple(changed.items()),
        rules=tuple(dict.fromkeys(rules)),
        contexts=_contexts(element, domain),
    )


def _rules(element: Element, domain: str, is_python: bool) -> list[Rule]:
    _allow(element, _RULE_ELEMENTS)
    type_ = _choice(element, "type", _KINDS, "TRACEPOINT")
    name, kind = _text(element, "name", "*"), "logging" if is_python else _KINDS[type_]
    if name == "lttng_python:event" and not is_python:
        return []  # LTTng uses this rule internally, to carry Python's log records.
    is_for_user = kind in ("logging", "gc")
    if kind != "tracepoint" and is_for_user != (domain == USER):
        raise Error(f"the {domain} domain has no events of the type {type_}")
    levels, level = None, _number(element, "loglevel", -1, -(2**31))
    if (form := _choice(element, "loglevel_type", ("ALL", "RANGE", "SINGLE"), "ALL")) != "ALL":
        levels = (level, level) if form == "SINGLE" else at_least(level, is_python)
    if expression := _text(element, "filter", ""):
        expression = _without_logger(expression, name) if is_python else expression
    if expression:
        filter.parse(expression)
    rule = Rule(
        name,
        kind,
        _target(element) if kind in ("probe", "function", "userspace-probe") else "",
        expression,
        tuple((each.text or "").strip() for each in _items(element, "exclusions", "exclusion")),
        levels,
        _contexts(element, domain),
        _flag(element, "enabled", True),
        _text(element, "within", ""),
    )
    also = [rule._replace(kind="syscall")] if type_ == "ALL" and domain == KERNEL else []
    return [edits.translate_lttng_event(rule, domain), *also]


def _without_logger(expression: str, name: str) -> str:
    """Remove the tests of the logger's name and level that LTTng adds to a filter.

    Our rule holds them already.
    """
    expression = re.sub(
        r"^\((.*)\) && \(int_loglevel [>=]= \d+\)$|^int_loglevel [>=]= \d+$", r"\1", expression
    )
    own = f'logger_name == "{name}"'
    if expression.endswith(f") && ({own})"):
        return expression.removesuffix(f") && ({own})")[1:]
    return "" if expression == own else expression


def _target(rule: Element) -> str:
    if len(places := rule.findall("attributes/*")) != 1:
        raise Error("a probe needs one place in its <attributes>")
    place = places[0]
    if place.tag == "location":
        return _text(place, ".")
    if place.tag == "userspace_probe_tracepoint_attributes":
        return ":".join(
            ["sdt", *(_text(place, each) for each in ("binary_path", "provider_name", "probe_name"))]
        )
    if place.tag == "userspace_probe_function_attributes":
        return f"{_text(place, 'binary_path')}:{_text(place, 'function_name')}"
    if address := _number(place, "address", 0):
        return hex(address)
    offset = _number(place, "offset", 0)
    return _text(place, "symbol_name") + (f"+{offset:#x}" if offset else "")


def _contexts(parent: Element, domain: str) -> tuple[Context, ...]:
    found = (contexts.parse(_context(each), domain) for each in _items(parent, "contexts", "context"))
    return tuple({each.field: each for each in found}.values())


def _context(element: Element) -> str:
    _allow(element, ("type", "perf", "app", "spec"))
    if element.find("app") is not None:
        return f"$app.{_text(element, 'app/provider_name')}:{_text(element, 'app/ctx_name')}"
    if element.find("perf") is None:
        return _text(element, "spec", "") or _text(element, "type").lower().replace(
            "callstack_", "callstack-"
        )
    field, code = (
        _text(element, "perf/name"),
        (_number(element, "perf/type"), _number(element, "perf/config")),
    )
    if found := re.fullmatch(r"perf_(cpu_|thread_|)(?:raw_r([0-9a-fA-F]+)_)?(\w+)", field):
        prefix, name = "perf:" + found[1].replace("_", ":"), found[3].replace("_", "-")
        if found[2] and code == (saving.RAW_TYPE, int(found[2], 16)):
            return f"{prefix}raw:r{found[2]}:{found[3]}"
        if not found[2] and saving.generic_code(name) == code:
            return prefix + name
    raise Error(f"the counter {field[:50]!r} is not that of type {code[0]} and config {code[1]}")
