"""Store settings in JSON files that have a version. Each file is replaced atomically."""

from __future__ import annotations

import os

from pmutrace.control.settings import (
    Action,
    Calls,
    Channel,
    Context,
    Rotation,
    Rule,
    Run,
    Scope,
    SnapshotOutput,
    Tally,
    Tracker,
)
from pmutrace.errors import Error
from pmutrace.trace import bounded
from pmutrace.trace.clock import Clock
from pmutrace.trace.model import Metric

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 2  # Version 1 lacks some keys. Their defaults give the behaviour of version 1.
_MAX_SIZE = 8 << 20

# The keys whose values are settings themselves, and the type of each.
_TYPES: dict[str, Any] = {
    "calls": Calls,
    "channels": Channel,
    "clock": Clock,
    "contexts": Context,
    "metrics": Metric,
    "rules": Rule,
    "rotation": Rotation,
    "archived": Tally,
    "snapshot_output": SnapshotOutput,
    "trackers": Tracker,
    "actions": Action,
    **dict.fromkeys(("scope", "kernel_scope", "user_scope"), Scope),
    **dict.fromkeys(("run", "kernel_run", "user_run"), Run),
}


def to_json(value: Any) -> Any:
    """Turn settings into dictionaries and lists."""
    if hasattr(value, "_asdict"):
        # Leave these two keys out if they are empty. A recorder that an older release started refuses them.
        items = value._asdict().items()
        return {key: to_json(item) for key, item in items if item or key not in ("metrics", "attributes")}
    return [to_json(item) for item in value] if isinstance(value, tuple) else value


def from_json(kind: Any, value: Any) -> Any:
    """Turn the result of `to_json` back into settings of the type `kind`."""
    if isinstance(value, dict):
        return kind(**{key: from_json(_TYPES.get(key), item) for key, item in value.items()})
    return tuple(from_json(kind, item) for item in value) if isinstance(value, list) else value


def replace(path: str, text: str, mode: int = 0o600) -> None:
    draft = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}")
    with open(draft, "w", encoding="utf-8") as file:
        os.fchmod(file.fileno(), mode)
        file.write(text)
    os.replace(draft, path)


def save(path: str, settings: Any, mode: int = 0o600) -> None:
    import json

    replace(path, json.dumps({"version": VERSION, **to_json(settings)}), mode)


def load(path: str, kind: Any) -> Any:
    import json

    content = bounded.read(path, _MAX_SIZE)
    try:
        document = json.loads(content)
        if (version := document.pop("version")) not in range(1, VERSION + 1):
            raise Error(f"{path} has format version {version}; this pmutrace reads {VERSION}, so upgrade it")
        settings = from_json(kind, document)
        _check(settings)
        return settings
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Error(f"{path} is damaged: {error}") from None


def _check(settings: Any) -> None:
    for name, annotation in type(settings).__annotations__.items():
        if not _fits(getattr(settings, name), annotation):
            raise TypeError(f"{name!r} is not of the type {annotation}")


def _fits(value: Any, annotation: str) -> bool:
    """Whether a value has the type that an annotation's text names."""
    if annotation.endswith(" | None"):
        return value is None or _fits(value, annotation.removesuffix(" | None"))
    if annotation.startswith("tuple["):
        if not isinstance(value, tuple) or hasattr(value, "_asdict"):
            return False
        members = annotation.removeprefix("tuple[")[:-1]
        if members.endswith(", ..."):
            return all(_fits(item, members.removesuffix(", ...")) for item in value)
        return len(value) == len(members.split(", ")) and all(map(_fits, value, members.split(", ")))
    if hasattr(value, "_asdict"):
        _check(value)
    return type(value).__name__ == annotation or (isinstance(value, int) and annotation in ("int", "bool"))
