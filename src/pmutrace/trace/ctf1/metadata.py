"""Write a layout as CTF 1.8 metadata."""

from __future__ import annotations

import os

from pmutrace import __version__
from pmutrace.trace import model, private
from pmutrace.trace.clock import Clock

# Trace Compass chooses its views by these keys, so kernel traces have LTTng's values. The key `producer`
# names the real writer.
_DOMAIN_ENV: dict[str, dict[str, str | int]] = {
    "kernel": {
        "domain": "kernel",
        "tracer_name": "lttng-modules",
        "tracer_major": 2,
        "tracer_minor": 13,
        "tracer_patchlevel": 0,
    },
    "user": {"domain": "ust", "tracer_name": "pmutrace"},
}
_ESCAPES = {code: f"\\{code:03o}" for code in (*range(1, 32), 127)} | {0: "\ufffd", 34: '\\"', 92: "\\\\"}


def quote(text: str) -> str:
    return '"' + text.encode(errors="backslashreplace").decode().translate(_ESCAPES) + '"'


def _integer(type_: model.Integer, extra: str = "") -> str:
    if type_.base != 10:
        extra += f" base = {type_.base};"
    if type_.is_clock:
        extra += " map = clock.monotonic.value;"
    return f"integer {{ size = {type_.size * 8}; align = 8; signed = {int(type_.signed)};{extra} }}"


def _declare(name: str, type_: model.FieldType) -> str:
    match type_:
        case model.Integer():
            return f"{_integer(type_)} {name}"
        case model.Enum():
            labels = ", ".join(f"{quote(label)} = {value}" for label, value in type_.labels)
            return f"enum : {_integer(type_.integer)} {{ {labels} }} {name}"
        case model.Double():
            return f"floating_point {{ exp_dig = 11; mant_dig = 53; align = 8; }} {name}"
        case model.String():
            return f"string {name}"
        case model.Text():
            return f"{_integer(model.U8, ' encoding = UTF8;')} {name}[{type_.size}]"
        case model.Array():
            return f"{_integer(type_.element)} {name}[{type_.length}]"
        case model.Sequence():
            return f"{_integer(type_.element)} {name}[_{type_.length_field}]"


def render_member(field: model.Field, prefix: str = "_") -> str:
    # Readers drop one leading underscore, which lets a field be called `struct` or `string`.
    return f"\t\t{_declare(prefix + field.name, field.type)};\n"


def _structure(scope: str, fields: tuple[model.Field, ...], prefix: str = "_") -> str:
    lines = "".join(render_member(field, prefix) for field in fields)
    return f"\t{scope} := struct {{\n{lines}\t}};\n"


def _env(layout: model.Layout) -> str:
    machine = os.uname()
    env = _DOMAIN_ENV[layout.domain] | {
        "producer": "pmutrace",
        "producer_version": __version__,
        "pmutrace_format": model.FORMAT_VERSION,
        "hostname": machine.nodename,
        "kernel_release": machine.release,
        **dict(layout.env),
    }
    for index, counter in enumerate(layout.counters):
        env |= {f"counter_{index}_{key}": value for key, value in counter._asdict().items()}
    return "".join(f"\t{key} = {quote(v) if isinstance(v, str) else int(v)};\n" for key, v in env.items())


def render_event(event: model.EventClass) -> str:
    return (
        f"\nevent {{\n\tname = {quote(event.name)};\n\tid = {event.id};\n\tstream_id = 0;\n"
        + (_structure("context", event.context) if event.context else "")
        + _structure("fields", event.fields)
        + "};\n"
    )


def render(layout: model.Layout, clock: Clock) -> str:
    """The whole metadata. More events can be appended to it with `render_event`."""
    return "".join(render_around_env(layout, clock))


def render_around_env(layout: model.Layout, clock: Clock) -> tuple[str, str]:
    """The metadata in two parts, between which more lines of `env` can go."""
    seconds, nanoseconds = divmod(clock.offset, 10**9)
    head = (
        "/* CTF 1.8 */\n\ntrace {\n\tmajor = 1;\n\tminor = 8;\n\tbyte_order = le;\n"
        + _structure("packet.header", model.PACKET_HEADER, prefix="")
        + f"}};\n\nenv {{\n{_env(layout)}"
    )
    return head, (
        "};\n\n"
        + f'clock {{\n\tname = "monotonic";\n\tuuid = {quote(clock.uuid)};\n\tfreq = 1000000000;\n'
        + f"\toffset_s = {seconds};\n\toffset = {nanoseconds};\n\tabsolute = true;\n}};\n\n"
        + "stream {\n\tid = 0;\n"
        + _structure("packet.context", layout.packet_context, prefix="")
        + _structure("event.header", model.EVENT_HEADER, prefix="")
        + (_structure("event.context", layout.context) if layout.context else "")
        + "};\n"
        + "".join(map(render_event, layout.events))
    )


def publish(folder: str, text: str) -> None:
    """Replace a folder's metadata atomically. Readers skip hidden files, so they never see the draft."""
    draft = os.path.join(folder, ".metadata")
    with open(draft, "w", encoding="utf-8", opener=private.opener) as file:
        file.write(text)
    os.replace(draft, os.path.join(folder, "metadata"))
