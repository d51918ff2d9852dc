"""Write a call tree as a pprof profile, with a sample type for each measure."""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable, Sequence
from typing import Any

from pmutrace.analysis import ratios
from pmutrace.analysis.rows import TIME, label
from pmutrace.analysis.summary import Summary
from pmutrace.errors import Error
from pmutrace.export.pprof.messages import new_profile
from pmutrace.symbols.frame import Frame

_FRAME_MARK = "\0"  # No text in a trace can hold it.
_INT64_END = 2**63


def frame_name(frame: Frame) -> str:
    """Encode a whole frame as the name of a call tree's node.

    The trees of several traces are merged by name, so nothing about the frame is lost.
    """
    return _FRAME_MARK + json.dumps(frame._replace(inlined_in=None))


def _frame(name: str) -> Frame:
    return Frame(*json.loads(name[1:])) if name.startswith(_FRAME_MARK) else Frame(name)


def encode(summary: Summary, measures: Sequence[str], default: str, comments: Iterable[str]) -> bytes:
    """The gzipped profile. The frames in the summary's tree must have been named by `frame_name`."""
    profile = _Profile()
    for measure in measures:
        is_time = measure == TIME or (measure in summary.sources and ratios.is_time(summary.sources[measure]))
        profile.message.sample_type.add(
            type=profile.text(label(measure)), unit=profile.text("nanoseconds" if is_time else "count")
        )
    profile.message.default_sample_type = profile.text(label(default))
    profile.message.comment.extend(map(profile.text, comments))
    stack: list[int] = []
    for path, node in summary.tree.walk():
        if not path:
            continue
        stack[len(path) - 1 :] = [profile.location(node.name)]
        values = [node.own.get(measure, 0) for measure in measures]
        if max(values) >= _INT64_END:
            raise Error(
                f"a count of {_frame(node.name).name!r} is past pprof's limit of 2^63: use --format folded"
            )
        if any(values):
            sample = profile.message.sample.add(location_id=stack[::-1], value=values)
            for measure in filter(node.inexact.__contains__, measures):
                sample.label.add(key=profile.text("inexact"), str=profile.text(label(measure)))
    return profile.finish()


class _Profile:
    """A profile's tables. Each entry is added when it is first used."""

    def __init__(self) -> None:
        self.message = new_profile()
        self._texts = {"": 0}
        self._locations: dict[str, int] = {}
        self._functions: dict[Frame, int] = {}
        self._mappings: dict[tuple[str, str | None], Any] = {}

    def text(self, text: str | None) -> int:
        return self._texts.setdefault(text or "", len(self._texts))

    def location(self, name: str) -> int:
        if name not in self._locations:
            frame = _frame(name)
            self._locations[name] = len(self._locations) + 1
            location = self.message.location.add(id=self._locations[name], address=frame.start or 0)
            location.line.add(function_id=self._function(frame._replace(line=None)), line=frame.line or 0)
            if frame.module:
                location.mapping_id = self._mapping(frame.module, frame)
        return self._locations[name]

    def _function(self, frame: Frame) -> int:
        if frame not in self._functions:
            self._functions[frame] = len(self._functions) + 1
            self.message.function.add(
                id=self._functions[frame],
                name=self.text(frame.name),
                system_name=self.text(frame.symbol),
                filename=self.text(frame.file),
                start_line=0 if frame.first_file else frame.first_line or 0,
            )
        return self._functions[frame]

    def _mapping(self, module: str, frame: Frame) -> int:
        """A module's mapping starts at 0, because addresses are file offsets.

        So the same function in several processes has one location.
        """
        key = (module, frame.build_id)
        if key not in self._mappings:
            self._mappings[key] = self.message.mapping.add(
                id=len(self._mappings) + 1,
                filename=self.text(module),
                build_id=self.text(frame.build_id),
                has_functions=True,
            )
        mapping = self._mappings[key]
        mapping.memory_limit = max(mapping.memory_limit, (frame.start or 0) + 1)
        mapping.has_filenames |= bool(frame.file)
        mapping.has_line_numbers |= bool(frame.line)
        return int(mapping.id)

    def finish(self) -> bytes:
        texts = list(self._texts)
        # pprof takes the first mapping for the program.
        self.message.mapping.sort(
            key=lambda one: (texts[one.filename][0] == "[", ".so" in texts[one.filename])
        )
        self.message.string_table.extend(text.encode(errors="backslashreplace").decode() for text in texts)
        return gzip.compress(self.message.SerializeToString(), compresslevel=6, mtime=0)
