"""Read and write the baseline file."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import sys
from typing import Any, NamedTuple

from pmutrace.errors import Error
from pmutrace.pytest_plugin._verdict import Figure

VERSION = 2  # Version 1 has no hash seed and no identities.
MAX_BYTES = 64 << 20

_REMEDY = "restore it from version control, or write a new one with --counters-save"
_KINDS = {dict: "an object", str: "a string", bool: "true or false", int: "a whole number of 0 or more"}


def _hash_seed() -> int | None:
    text = "" if sys.flags.ignore_environment else os.environ.get("PYTHONHASHSEED", "").strip()
    return int(text) if text.isdecimal() else None


HASH_SEED = _hash_seed()  # None if it is random.


class Baseline(NamedTuple):
    cpu: str
    python: str
    tests: dict[str, dict[str, Figure]]
    hash_seed: int | None = None
    version: int = VERSION  # Of the file that it was read from.


def of_this_machine(tests: dict[str, dict[str, Figure]]) -> Baseline:
    python = f"{platform.python_implementation()} {platform.python_version()}"
    return Baseline(_cpu_model(), python, tests, HASH_SEED)


def mismatch(baseline: Baseline) -> str:
    """How the baseline's CPU or Python differs from this machine's, or "" if both are the same."""
    here = of_this_machine({})
    pairs = {"CPU": (baseline.cpu, here.cpu), "Python": (baseline.python, here.python)}
    return " and ".join(
        f"another {what} ({theirs!r}; this is {ours!r})"
        for what, (theirs, ours) in pairs.items()
        if theirs != ours
    )


def _cpu_model() -> str:
    with open("/proc/cpuinfo") as file:
        facts = [[part.strip() for part in line.split(":", 1)] for line in file if ":" in line]

    def values(key: str) -> str:
        return "+".join(sorted({" ".join(value.split()) for name, value in facts if name == key}))

    # Hypervisors give several CPU generations the same name, and arm64 has no name, so add the numbers.
    numbers = [(key, values(key)) for key in ("cpu family", "model", "CPU implementer", "CPU part")]
    details = ", ".join(f"{key.split()[-1]} {value}" for key, value in numbers if value)
    return f"{values('model name') or platform.machine()} ({details})"


def load(path: str) -> Baseline:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Error(
            f"cannot read the baseline {path}: {error.strerror}; write one with --counters-save"
        ) from None
    if len(content) > MAX_BYTES:
        raise Error(f"{path} is not a baseline: it is larger than {MAX_BYTES >> 20} MiB")
    try:
        return _interpret(json.loads(content, object_pairs_hook=_without_duplicates), path)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: {error.msg}"
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        problem = f"line {line}: the text is not {error.encoding.upper()}"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise Error(f"the baseline {path} is damaged: {problem}; {_REMEDY}")


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {json.dumps(key)} appears twice in one object, as after a bad merge")
        members[key] = value
    return members


def _member(parent: dict[str, Any], key: str, kind: type, *place: str) -> Any:
    value = parent.get(key)
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not kind or (kind is int and not 0 <= parent[key] < 2**64):
        found = json.dumps(value)[:40] if key in parent else "missing"
        raise ValueError(
            f"{' > '.join(map(json.dumps, (*place, key)))} is {found}, and must be {_KINDS[kind]}"
        )
    return value


def _interpret(document: Any, path: str) -> Baseline:
    if not isinstance(document, dict):
        raise ValueError("line 1: it is not a JSON object")
    version = _member(document, "version", int)
    if not 1 <= version <= VERSION:
        raise Error(
            f"the baseline {path} has version {version}, and this pmutrace reads 1 to {VERSION}; "
            "upgrade pmutrace, or write a new one with --counters-save"
        )
    tests: dict[str, dict[str, Figure]] = {}
    stored = _member(document, "tests", dict)
    for test in stored:
        tests[test] = {}
        for event in _member(stored, test, dict, "tests"):
            figure = Figure._field_defaults | _member(stored[test], event, dict, "tests", test)
            fields = {"value": int, "noise": int, "user_only": bool, "identity": str}.items()
            tests[test][event] = Figure(*(_member(figure, *field, "tests", test, event) for field in fields))
    seed = None if document.get("hash_seed") is None else _member(document, "hash_seed", int)
    return Baseline(_member(document, "cpu", str), _member(document, "python", str), tests, seed, version)


def check_writable(path: str) -> None:
    """Raise Error now, before the tests run, if the baseline cannot be written there."""
    if path.endswith("/") or (os.path.exists(path) and not os.path.isfile(path)):
        raise Error(f"cannot write the baseline {path}: it is not a regular file; name one")
    folder = os.path.dirname(os.path.realpath(path))
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        raise Error(f"cannot write the baseline {path}: {folder} is not a writable folder; name another file")


def save(baseline: Baseline, path: str) -> None:
    """Replace the file atomically, so that an interruption leaves the old one intact."""
    tests = {
        test: {event: _stored(figure) for event, figure in figures.items()}
        for test, figures in baseline.tests.items()
    }
    document = {"version": VERSION, "cpu": baseline.cpu, "python": baseline.python, "tests": tests}
    document["hash_seed"] = baseline.hash_seed
    folder, name = os.path.split(target := os.path.realpath(path))
    partial = os.path.join(folder, f".{name[:50]}.{os.urandom(4).hex()}")
    try:
        os.makedirs(folder, exist_ok=True)
        with open(partial, "x", encoding="ascii") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(partial, os.stat(target).st_mode)
            file.write(json.dumps(document, indent=2, sort_keys=True) + "\n")
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise Error(f"cannot write the baseline {path}: {error.strerror}; it is left as it was") from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def _stored(figure: Figure) -> dict[str, object]:
    return {key: value for key, value in figure._asdict().items() if value or key in ("value", "noise")}
