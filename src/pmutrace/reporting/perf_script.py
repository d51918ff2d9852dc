"""Print samples in the layout of `perf script`."""

from __future__ import annotations

import os
from functools import lru_cache

from pmutrace.analysis.perf_histogram import command_of
from pmutrace.analysis.perf_samples import Place, Sample
from pmutrace.reporting.perf_table import printable
from pmutrace.reporting.perf_tracepoints import Wording
from pmutrace.symbols.frame import PYTHON

FIELDS = (
    *("comm", "pid", "tid", "cpu", "time", "period", "event", "trace"),
    *("addr", "ip", "sym", "symoff", "dso", "srcline"),
)


class Layout:
    """One event's lines. `fields` is a subset of FIELDS."""

    def __init__(self, fields: set[str], wording: Wording, shows_chain: bool, shows_ns: bool) -> None:
        self._fields, self._shows_chain, self._shows_ns = fields, shows_chain, shows_ns
        self._wording = wording
        self._frame = lru_cache(maxsize=1 << 16)(self._frame_text)

    def text(self, sample: Sample, time: int) -> str:
        fields = self._fields
        has_chain = self._shows_chain and sample.has_chain and "ip" in fields
        pid, tid = (-1 if number is None else number for number in (sample.pid, sample.tid))
        text = ""
        if "comm" in fields:
            text += f"{command_of(sample):>{0 if has_chain else 16}} "
        if "pid" in fields and "tid" in fields:
            text += f"{pid:5}/{tid:<5} "
        elif "pid" in fields or "tid" in fields:
            text += f"{pid if 'pid' in fields else tid:5} "
        if "cpu" in fields and sample.cpu is not None:
            text += f"[{sample.cpu:03}] "
        if "time" in fields:
            seconds, ns = divmod(time, 10**9)
            text += f"{seconds:5}.{ns:09}: " if self._shows_ns else f"{seconds:5}.{ns // 1000:06}: "
        if "period" in fields:
            text += f"{sample.period:10} "
        if "event" in fields:
            text += f"{self._wording.name}: "
        if "trace" in fields:
            text += self._wording.text(sample.event.fields)
        if "addr" in fields and (address := sample.event.get("addr")) is not None:
            text += f"{address:16x}"
        text = printable(text)
        if has_chain:
            return "\n\t".join([text, *map(self._frame, sample.frames)]) + "\n\n"
        if "ip" in fields and (leaf := sample.leaf):
            text += f" {self._frame(leaf)}"
        return f"{text}\n"

    def _frame_text(self, place: Place) -> str:
        text = f"{0 if place.kind == PYTHON else place.address:16x}"
        if "sym" in self._fields:
            text += f" {place.name}"
            if "symoff" in self._fields and place.offset is not None:
                text += f"+{place.offset:#x}"
        if "dso" in self._fields:
            text += " (inlined)" if place.is_inlined else f" ({place.module})"
        text = printable(text)
        if "srcline" in self._fields:
            is_known = place.file and place.line
            source = f"{os.path.basename(place.file or '')}:{place.line}" if is_known else "??:0"
            text += f"\n  {printable(source)}"
        return text
