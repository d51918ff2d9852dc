"""Find what a folder holds: its traces, their event classes and their streams."""

from __future__ import annotations

import os

from pmutrace._native.decode import Cursor, Decoder
from pmutrace.errors import Error
from pmutrace.trace import block_names, bounded, metadata_file, model
from pmutrace.trace.addresses import Addresses
from pmutrace.trace.ctf1 import layout, tsdl
from pmutrace.trace.fields import INTEGER, Field
from pmutrace.trace.layout import Layout, MetadataError
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_LTTNG_COUNTER_SCOPES = {"perf_cpu_": "cpu", "perf_thread_": "thread"}


class Part(NamedTuple):
    """One CTF trace: a folder with a metadata file."""

    folder: str
    env: dict[str, str | int]
    counters: tuple[model.Counter, ...]  # In LTTng's traces, they are recognised by their names.
    addresses: Addresses | None = None  # None if the names of its addresses are stored in `folder`
    notes: tuple[str, ...] = ()  # what a user must know about its numbers
    clock_offset: int = 0  # an event's time minus its clock's time, in ns


class EventClass(NamedTuple):
    """One kind of event in one part. Several may have the same name."""

    index_: int
    name: str
    part: int
    fields: tuple[Field, ...]  # the packet's context (such as cpu_id), the other contexts, then the payload
    payload_start: int

    def slot(self, name: str) -> int | None:
        """The index in `fields` of a name. A payload field hides a context of the same name."""
        return next((i for i in reversed(range(len(self.fields))) if self.fields[i].name == name), None)


class Stream(NamedTuple):
    """Events in time order, from one CPU or one process."""

    part: int
    files: tuple[str, ...]


class Damage(NamedTuple):
    """A place that could not be read."""

    path: str
    offset: int  # in bytes
    cause: str

    def __str__(self) -> str:
        return f"{self.path}: damaged at offset {self.offset}: {self.cause}"


class _Chunk(NamedTuple):
    """A folder whose metadata has been read."""

    folder: str
    files: list[os.DirEntry[str]]
    env: dict[str, str | int]
    layout: Layout
    decoder: Decoder


class Catalog:
    """All that is known of a folder's traces before their events are read."""

    def __init__(self, path: str, compiled: dict[object, tuple[Layout, Decoder]] | None = None) -> None:
        """`compiled` is a cache. Catalogs that share it parse the same metadata only once."""
        self.parts: list[Part] = []
        self.classes: list[EventClass] = []
        self.streams: list[Stream] = []
        self.sources: list[tuple[int, Decoder, int, tuple[bytes, ...]]] = []  # `streams`, for a cursor
        self.damage: list[Damage] = []
        self.size = 0
        self._compiled = {} if compiled is None else compiled

        # Rotation splits a trace into chunks: folders with the same UUID, whose streams continue each other.
        traces: dict[tuple[bool, str], list[_Chunk]] = {}
        for found in self._load_all(path):
            uuid = found.layout.uuid or _lineage(found.folder)
            traces.setdefault((not uuid, uuid or found.folder), []).append(found)
        for key in sorted(traces):
            self._add(traces[key])
        self._check_origins([chunks[0] for chunks in traces.values()])

    def cursor(self, streams: Iterable[int], wanted: bytes, begin: int, end: int) -> Cursor:
        return Cursor([self.sources[index] for index in streams], wanted, begin, end)

    def _walk(self, top: str) -> list[tuple[str, list[os.DirEntry[str]]]]:
        """Each folder that has metadata, with its stream files."""
        traces, seen, pending = [], set(), [top]
        while pending:
            folder = pending.pop()
            try:
                status = os.stat(folder)
                if (status.st_dev, status.st_ino) in seen:
                    continue
                seen.add((status.st_dev, status.st_ino))
                entries = sorted((e for e in os.scandir(folder) if e.name[0] != "."), key=lambda e: e.name)
                files = [entry for entry in entries if entry.is_file()]
                pending += [entry.path for entry in reversed(entries) if entry.is_dir()]
            except OSError as error:
                if folder == top:
                    raise Error(f"cannot read {top}: {error.strerror}; give a trace's folder") from None
                self.damage.append(Damage(folder, 0, error.strerror or str(error)))
                continue
            if any(file.name == "metadata" for file in files):
                traces.append((folder, [file for file in files if file.name != "metadata"]))
            elif orphan := next((file for file in files if _is_stream(file)), None):
                self.damage.append(Damage(orphan.path, 0, "its folder has no metadata file"))
        return traces

    def _load_all(self, path: str) -> list[_Chunk]:
        loaded, refusals = [], []
        for folder, files in self._walk(path):
            metadata = os.path.join(folder, "metadata")
            try:
                loaded.append(_Chunk(folder, files, *self._load(metadata)))
            except MetadataError as error:
                refusals.append(f"cannot read {metadata} at offset {error.offset}: {error}")
                self.damage.append(Damage(metadata, error.offset, str(error)))
        if loaded:
            return loaded
        if refusals:
            raise Error(refusals[0])
        if self.damage:
            raise Error(f"cannot read {self.damage[0].path}: {self.damage[0].cause}")
        raise Error(
            f"no trace in {path}: no file there or below is called 'metadata'; "
            "give a trace's folder, or a perf.data file itself"
        )

    def _load(self, path: str) -> tuple[dict[str, str | int], Layout, Decoder]:
        text, cut = metadata_file.read(path)
        env, built, decoder = (self._compile_2 if metadata_file.is_ctf_2(text) else self._compile_1)(text)
        if cut is not None or built.is_cut_short:
            offset = len(text.encode(errors="surrogateescape")) if cut is None else cut
            self.damage.append(Damage(path, offset, "the metadata is cut short"))
        return env, built, decoder

    def _compile_1(self, text: str) -> tuple[dict[str, str | int], Layout, Decoder]:
        source = tsdl.Source(text)
        env = source.take_env()
        _check_format(env)
        counters = frozenset(counter.field for counter in _declared_counters(env))
        # Each process has its own folder, but their metadata usually differs only in `env`.
        renames = block_names.apply_to(env)
        key = (source.key(), counters, renames)
        if key not in self._compiled:
            built = layout.build(source.parse(env), counters)
            if renames:
                block_names.show(built)
            self._compiled[key] = built, Decoder(built)
        return env, *self._compiled[key]

    def _compile_2(self, text: str) -> tuple[dict[str, str | int], Layout, Decoder]:
        # imported here, because it needs `json`, which slows the start
        from pmutrace.trace.ctf2 import fragments, layout

        metadata = fragments.parse(text)
        env = metadata.environment()
        _check_format(env)
        built = layout.build(metadata, frozenset(counter.field for counter in _declared_counters(env)))
        return env, built, Decoder(built)

    def _check_origins(self, traces: list[_Chunk]) -> None:
        """Report as damage the clocks whose times cannot be compared with those of the first clock."""
        origins: dict[str, str] = {}
        for found in traces:
            for stream in found.layout.streams:
                if stream.clock and stream.events and found.files:
                    origins.setdefault(stream.clock.origin, os.path.join(found.folder, "metadata"))
        paths = list(origins.values())
        for path in paths[1:]:
            cause = f"a clock has another origin than one in {paths[0]}, so their times cannot be compared"
            self.damage.append(Damage(path, 0, cause))

    def _add(self, chunks: list[_Chunk]) -> None:
        # Metadata only grows, so the chunk with the most declarations describes all the others.
        fullest = max(chunks, key=_declaration_count)
        part, first_class = len(self.parts), len(self.classes)
        counters = (
            _declared_counters(fullest.env)
            if "pmutrace_format" in fullest.env
            else _lttng_counters(fullest.layout)
        )
        offset = next((stream.clock.offset for stream in fullest.layout.streams if stream.clock), 0)
        self.parts.append(Part(fullest.folder, fullest.env, counters, clock_offset=offset))
        for stream in fullest.layout.streams:
            for event in stream.events:
                self.classes.append(
                    EventClass(len(self.classes), event.name, part, event.fields, event.payload_start)
                )

        # The files of one stream instance follow each other in time.
        groups: dict[tuple[int, int, str], list[tuple[int, str]]] = {}
        for file in (file for chunk in chunks for file in chunk.files):
            try:
                self.size += file.stat().st_size
            except OSError:
                pass  # The cursor will report the error.
            first = fullest.decoder.peek(os.fsencode(file.path))
            key = (first[0], first[1], "") if first else (0, 0, file.path)
            groups.setdefault(key, []).append((first[2] if first else 0, file.path))
        for key in sorted(groups):
            paths = tuple(path for _, path in sorted(groups[key]))
            self.sources.append(
                (len(self.streams), fullest.decoder, first_class, tuple(map(os.fsencode, paths)))
            )
            self.streams.append(Stream(part, paths))


def _declaration_count(chunk: _Chunk) -> tuple[int, int]:
    return sum(len(stream.events) for stream in chunk.layout.streams), len(chunk.env)


def _lineage(folder: str) -> str:
    """The id that the chunks of one of our own traces share, as LTTng's share a UUID. It may be empty."""
    path = os.path.join(folder, model.LINEAGE)
    try:
        return bounded.read(path, 64).hex() if os.path.isfile(path) else ""
    except (OSError, Error):
        return ""


def _is_stream(entry: os.DirEntry[str]) -> bool:
    try:
        if entry.stat().st_size == 0:  # as in /proc, where a read may never return
            return False
        with open(entry, "rb", buffering=0) as file:
            start = file.read(4)
    except OSError:
        return False
    return model.MAGIC in (int.from_bytes(start, "little"), int.from_bytes(start, "big"))


def _check_format(env: dict[str, str | int]) -> None:
    version = env.get("pmutrace_format", model.FORMAT_VERSION)
    if not isinstance(version, int) or version > model.FORMAT_VERSION:
        raise MetadataError(
            f"it has format {version!r}, and this pmutrace reads up to {model.FORMAT_VERSION}; upgrade it"
        )


def _declared_counters(env: dict[str, str | int]) -> tuple[model.Counter, ...]:
    counters: list[model.Counter] = []
    while f"{(prefix := f'counter_{len(counters)}_')}field" in env:
        field, spec, scope, source = (str(env.get(prefix + key, "")) for key in model.Counter._fields[:4])
        user_only, identity = bool(env.get(f"{prefix}user_only")), str(env.get(f"{prefix}identity", ""))
        counters.append(model.Counter(field, spec, scope, source, user_only, identity))
    return tuple(counters)


def _lttng_counters(built: Layout) -> tuple[model.Counter, ...]:
    contexts = [stream.event_context.members for stream in built.streams if stream.event_context]
    names = dict.fromkeys(field.name for fields in contexts for field in fields if field.kind == INTEGER)
    return tuple(
        model.Counter(name, name.removeprefix(prefix).replace("_", "-"), scope, "perf_event")
        for name in names
        for prefix, scope in _LTTNG_COUNTER_SCOPES.items()
        if name.startswith(prefix)
    )
