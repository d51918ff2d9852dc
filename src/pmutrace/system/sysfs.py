"""Read what sysfs says about a machine's PMUs, one file at a time, as it is needed."""

from __future__ import annotations

import os

from pmutrace.errors import Error

CONFIG_FIELDS = ("config", "config1", "config2", "config3")
_ALIAS_DETAILS = (".scale", ".unit", ".per-pkg", ".snapshot")
_MAX_FILE = 64 * 1024
_MAX_CPU = 1 << 16


class Damaged(Error):
    """A sysfs file that cannot be read or understood."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"damaged sysfs file {path}: {problem}")


def read(path: str) -> str | None:
    """A small file's text without surrounding space, or None if there is no such file."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            content = os.read(fd, _MAX_FILE)
        finally:
            os.close(fd)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Damaged(path, error.strerror or "unreadable") from None
    return content.decode(errors="replace").lstrip("\ufeff").strip()


def entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Damaged(folder, error.strerror or "unreadable") from None


def parse_ranges(text: str, limit: int = _MAX_CPU) -> tuple[int, ...]:
    """The numbers in a list such as "0-3,8", in ascending order. Raises ValueError."""
    numbers: set[int] = set()
    for part in text.split(",") if text else ():
        low, dash, high = part.partition("-")
        first, last = int(low), int(high if dash else low)
        if not first <= last < limit:
            raise ValueError(part)
        numbers.update(range(first, last + 1))
    return tuple(sorted(numbers))


def format_ranges(numbers: tuple[int, ...]) -> str:
    """Write ascending numbers as a list such as "0-3,8"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


class Format:
    """The bits of one attr field that hold a term's value, lowest first."""

    __slots__ = ("bits", "field", "mask")

    def __init__(self, field: str, bits: tuple[int, ...]) -> None:
        self.field, self.bits = field, bits
        self.mask = sum(1 << bit for bit in bits)

    def __str__(self) -> str:
        return f"{self.field}:{format_ranges(self.bits)}"

    @property
    def maximum(self) -> int:
        return (1 << len(self.bits)) - 1

    def spread(self, value: int) -> int:
        """Move the bits of a term's value to their places in the attr field."""
        return sum((value >> index & 1) << bit for index, bit in enumerate(self.bits))

    def gather(self, word: int) -> int:
        """Take a term's value out of the attr field."""
        return sum((word >> bit & 1) << index for index, bit in enumerate(self.bits))


class Alias:
    """A named list of terms, from a PMU's events folder or a vendor's table. `origin` is its file, if any."""

    __slots__ = ("description", "name", "origin", "per_package", "scale", "snapshot", "terms", "unit")

    def __init__(self, name: str, terms: str, origin: str) -> None:
        self.name, self.terms, self.origin = name, terms, origin
        self.scale = 1.0
        self.unit = self.description = ""
        self.per_package = self.snapshot = False


class Pmu:
    """One folder under bus/event_source/devices. Its methods raise Damaged."""

    def __init__(self, name: str, path: str) -> None:
        self.name, self.path = name, path
        self._type: int | None = None
        self._format_names: list[str] | None = None
        self._alias_names: dict[str, str] | None = None
        self._formats: dict[str, Format] = {}
        self._files: dict[str, bool] = {}

    def has(self, name: str) -> bool:
        if name not in self._files:
            self._files[name] = os.path.exists(f"{self.path}/{name}")
        return self._files[name]

    def number(self, name: str, base: int = 0) -> int | None:
        text = read(f"{self.path}/{name}")
        if text is None:
            return None
        try:
            value = int(text, base)
        except ValueError:
            value = -1
        if value >> 64:
            raise Damaged(f"{self.path}/{name}", f"{text[:40]!r} is not a number")
        return value

    @property
    def type(self) -> int:
        if self._type is None:
            number = self.number("type", 10)
            if number is None or number >> 32:
                raise Damaged(f"{self.path}/type", "it is missing" if number is None else "it is too large")
            self._type = number
        return self._type

    @property
    def is_core(self) -> bool:
        return self.name in ("cpu", "cpum_cf") or self.has("cpus")

    def cpus(self) -> tuple[int, ...] | None:
        """The CPUs to open its events on, or None for any."""
        for name in ("cpumask", "cpus"):
            text = read(f"{self.path}/{name}") if self.has(name) else None
            if text is not None:
                try:
                    return parse_ranges(text)
                except ValueError:
                    raise Damaged(f"{self.path}/{name}", f"{text[:40]!r} is not a list of CPUs") from None
        return None

    def format_names(self) -> list[str]:
        if self._format_names is None:
            self._format_names = entries(f"{self.path}/format")
        return self._format_names

    def format(self, name: str) -> Format | None:
        if name not in self._formats and name in self.format_names():
            path = f"{self.path}/format/{name}"
            text = read(path) or ""
            field, _, ranges = text.partition(":")
            try:
                bits = parse_ranges(ranges, 64)
            except ValueError:
                bits = ()
            if field not in CONFIG_FIELDS or not bits:
                raise Damaged(path, f"{text[:40]!r} is not a format such as 'config:0-7'")
            self._formats[name] = Format(field, bits)
        return self._formats.get(name)

    def alias_names(self) -> dict[str, str]:
        """Its events' names, keyed by their lower case."""
        if self._alias_names is None:
            names = entries(f"{self.path}/events")
            self._alias_names = {name.lower(): name for name in names if not name.endswith(_ALIAS_DETAILS)}
        return self._alias_names

    def alias(self, name: str) -> Alias | None:
        spelling = self.alias_names().get(name.lower())
        if spelling is None:
            return None
        path = f"{self.path}/events/{spelling}"
        alias = Alias(spelling, read(path) or "", path)
        if not alias.terms:
            raise Damaged(path, "it is empty")
        if (scale := read(f"{path}.scale")) is not None:
            try:
                alias.scale = float(scale)
            except ValueError:
                alias.scale = 0
            if not 0 < alias.scale < float("inf"):
                raise Damaged(f"{path}.scale", f"{scale[:40]!r} is not a positive number")
        alias.unit = read(f"{path}.unit") or ""
        alias.per_package = os.path.exists(f"{path}.per-pkg")
        alias.snapshot = os.path.exists(f"{path}.snapshot")
        return alias


def is_instance(name: str, family: str) -> bool:
    """Whether a PMU is `family` itself, or `family` with a number or a device's address after it."""
    if not name.startswith(family):
        return False
    suffix = name[len(family) :].removeprefix("_")
    return name == family or suffix.isdecimal() or (len(suffix) > 2 and not suffix.strip("0123456789abcdef"))


def pmus(root: str = "/sys") -> dict[str, Pmu]:
    """A machine's PMUs, in ascending order of name."""
    devices = f"{root}/bus/event_source/devices"
    return {name: Pmu(name, f"{devices}/{name}") for name in entries(devices)}


def online_cpus(root: str = "/sys") -> tuple[int, ...]:
    path = f"{root}/devices/system/cpu/online"
    text = read(path)
    try:
        return parse_ranges(text) if text else tuple(range(os.cpu_count() or 1))
    except ValueError:
        raise Damaged(path, "it is not a list of CPUs") from None
