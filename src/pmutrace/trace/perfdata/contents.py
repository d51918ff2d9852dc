"""Open a perf.data file as a trace.

The file is converted once, into temporary files that have no name. So a pipe can be read many times, and all
the code that reads pmutrace's own samples can read perf's too.
"""

from __future__ import annotations

import functools
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import IO

from pmutrace._native.decode import Cursor, Decoder
from pmutrace.errors import Error
from pmutrace.trace import model
from pmutrace.trace.addresses import Addresses, Mapped
from pmutrace.trace.catalog import Damage, EventClass, Part, Stream
from pmutrace.trace.clock import Clock
from pmutrace.trace.ctf1 import layout, metadata, tsdl
from pmutrace.trace.layout import Layout, MetadataError
from pmutrace.trace.perfdata import attrs, changed_files, classes, container, mappings
from pmutrace.trace.perfdata.conversion import Conversion, Outcome

# This many bytes of records, with their index, fit in MAX_QUEUED of native/perfdata/queue.c.
_SORTED_AT_ONCE = 160 << 20
_PERF_CLOCK = Clock("00000000-0000-0000-0000-000000000000", 0)


class PerfData:
    def __init__(self, path: str, source: str | int) -> None:
        files: list[IO[bytes]] = []
        weakref.finalize(self, _close, files)
        conversion, outcome, self.damage = _convert(path, source, files)
        header = conversion.header
        for count, what in (
            (outcome.unknown, "belong to no known event"),
            (outcome.malformed, "are malformed"),
        ):
            if count:
                self.damage.append(Damage(path, 0, f"{count:,} of its records {what}, and are skipped"))

        counted = classes.counters(header, conversion.shapes)
        counters = tuple(dict.fromkeys(counted.values()))
        built = _layout(conversion, counted, outcome)
        env: dict[str, str | int] = {"domain": "kernel", "pmutrace_format": model.FORMAT_VERSION}
        env |= {key: text.encode(errors="replace").decode() for key, text in header.texts.items()}
        changes = [
            mappings.with_build_id(change, header.build_ids) if isinstance(change, Mapped) else change
            for change in conversion.changes
        ]
        addresses = Addresses(changes, outcome.hits, conversion.recorded)
        notes = (*_notes(conversion, outcome), *changed_files.notes(addresses))
        self.parts = [Part(path, env, counters, addresses, notes)]
        self.classes = [
            EventClass(index, event.name, 0, event.fields, event.payload_start)
            for index, event in enumerate(built.streams[0].events)
        ]
        self.streams = [Stream(0, (path,)) for _ in files]
        self.size = sum(file.tell() for file in files)
        self._decoder = Decoder(built)
        self._paths = [f"/proc/self/fd/{file.fileno()}".encode() for file in files]

    def cursor(self, streams: Iterable[int], wanted: bytes, begin: int, end: int) -> Cursor:
        return Cursor(
            [(index, self._decoder, 0, (self._paths[index],)) for index in streams], wanted, begin, end
        )


@functools.cache
def of_standard_input(path: str) -> PerfData:
    """Standard input can be read only once, but an export may open a trace twice. So it is cached."""
    return PerfData(path, 0)


def _close(files: list[IO[bytes]]) -> None:
    for file in files:
        file.close()


def _convert(
    path: str, source: str | int, files: list[IO[bytes]]
) -> tuple[Conversion, Outcome, list[Damage]]:
    try:
        file = open(source, "rb", closefd=isinstance(source, str))  # noqa: SIM115
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    with file:
        if file.isatty():
            raise Error(f"cannot read {path}: it is a terminal; pipe 'perf record -o -' into it")
        try:
            conversion, damage = container.read(path, file, files)
            return conversion, conversion.finish(), damage
        except OSError as error:
            raise Error(
                f"cannot convert {path}: {error.strerror}; it needs room in {tempfile.gettempdir()} "
                "(set TMPDIR), and an open file for each CPU (see 'ulimit -n')"
            ) from None


def _layout(conversion: Conversion, counted: dict[int, model.Counter], outcome: Outcome) -> Layout:
    header = conversion.header
    events = [classes.sample(header, index, shape, counted) for index, shape in conversion.shapes.items()]
    events += [event for event in classes.SWITCHES if outcome.switch_classes >> event.id & 1]
    packet = model.CPU_PACKET_CONTEXT if outcome.has_cpus else model.CPU_PACKET_CONTEXT[:-1]
    described = model.Layout("kernel", packet, classes.CONTEXT, tuple(events))
    try:
        source = tsdl.Source(metadata.render(described, _PERF_CLOCK))
        return layout.build(source.parse(source.take_env()), frozenset(c.field for c in counted.values()))
    except MetadataError as error:
        raise Error(f"cannot read {header.path}: {error}") from None


def _notes(conversion: Conversion, outcome: Outcome) -> Iterator[str]:
    header = conversion.header
    if header.has_aux:
        yield "the file has AUX data, such as a processor trace, which is skipped: read that with perf"
    if outcome.cut_stacks:
        yield (
            f"{outcome.cut_stacks:,} of {outcome.samples:,} stacks are cut, so outer functions lack samples: "
            "the copy of the stack was too small, or a program or its unwind data was not found"
        )
    if header.has_more_files and conversion.size > _SORTED_AT_ONCE:
        yield "the threads' files are too large to merge exactly: procname may be wrong, and stack copies cut"
    if outcome.guests:
        yield f"{outcome.guests:,} samples are from virtual machines, but have the host's names"
    if outcome.throttles:
        yield f"the kernel throttled sampling {outcome.throttles:,} times, so sums of periods are too low"
    for index, shape in conversion.shapes.items() if outcome.samples else ():
        attr, name = header.attrs[index], header.name_of(index)
        if attr.type == attrs.TRACEPOINT and attr.sample_type & attrs.RAW and not shape.tracepoint:
            yield f"the file does not describe the tracepoint {name}, so its fields are left out"
        if "freq" in attr.flags and not attr.sample_type & (attrs.PERIOD | attrs.READ):
            yield f"the samples of {name} have no period: as in perf, each stands for the frequency instead"
        for bit, what in ((attrs.IP, "address"), (attrs.TIME, "time")):
            if not attr.sample_type & bit:
                yield f"the samples of {name} have no {what}, which is shown as 0"
