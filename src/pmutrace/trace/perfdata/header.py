"""What a recording says about itself: its events, its machine and its programs' build ids."""

from __future__ import annotations

from pmutrace.errors import Error
from pmutrace.trace.perfdata import attrs, tracepoints
from pmutrace.trace.perfdata.binary import Bytes, Malformed

MAX_ATTRS = 16_384

# HEADER_*
TRACING_DATA, BUILD_ID, HOSTNAME, OSRELEASE, VERSION, ARCH = range(1, 7)
EVENT_DESC, AUXTRACE, DIR_FORMAT = 12, 18, 24
_TEXTS = {HOSTNAME: "hostname", OSRELEASE: "kernel_release", VERSION: "perf_version", ARCH: "machine"}
FEATURES = {*_TEXTS, TRACING_DATA, BUILD_ID, EVENT_DESC, AUXTRACE, DIR_FORMAT}

_HAS_BUILD_ID_SIZE = 1 << 15
_GUEST_MODES = (4, 5)
_UPDATE_NAME = 2


class Header:
    def __init__(self, path: str, order: str) -> None:
        self.path, self.order = path, order
        self.attrs: list[attrs.Attr] = []
        self.texts: dict[str, str] = {}
        self.build_ids: dict[str, str] = {}  # by path
        self.tracepoints: dict[int, tracepoints.Tracepoint] = {}
        self.has_aux = False
        self.has_more_files = False  # 'perf record --threads' writes one for each thread.
        self._names: dict[int, str] = {}  # by the attr's index
        self._names_by_id: dict[bytes, str] = {}

    def tracepoint_of(self, attr: attrs.Attr) -> tracepoints.Tracepoint | None:
        return self.tracepoints.get(attr.config) if attr.type == attrs.TRACEPOINT else None

    def name_of(self, index: int) -> str:
        attr = self.attrs[index]
        if name := self._names_by_id.get(attr.ids[:8]) or self._names.get(index):
            return name
        known = self.tracepoint_of(attr)
        return f"{known.system}:{known.name}" if known else attr.plain_name

    def add_attr(self, data: bytes, ids: bytes) -> attrs.Attr:
        attr = attrs.parse(data, ids, self.order)
        if len(self.attrs) == MAX_ATTRS:
            raise Error(f"cannot read {self.path}: it has more events than the limit of {MAX_ATTRS:,}")
        if attr.sample_type & ~attrs.KNOWN_SAMPLE_FIELDS or attr.read_format & ~attrs.KNOWN_READ_FIELDS:
            raise Error(
                f"cannot read {self.path}: its samples have fields that this pmutrace does not know "
                f"(sample_type {attr.sample_type:#x}, read_format {attr.read_format:#x}); upgrade it"
            )
        self.attrs.append(attr)
        return attr

    def add_feature(self, feature: int, data: bytes) -> None:
        source = Bytes(data, self.order)
        if feature in _TEXTS:
            self.texts[_TEXTS[feature]] = source.sized_text() if data else ""
        elif feature == TRACING_DATA:
            self.tracepoints |= tracepoints.parse(data, self.order)
        elif feature == BUILD_ID:
            while source.left:
                _, misc, size = source.unpack("IHH")
                self.add_build_id(misc, source.take(size - 8))
        elif feature == EVENT_DESC:
            count, attr_size = source.unpack("II")
            for index in range(count):
                source.take(attr_size)
                id_count = source.number("I")
                self._names[index] = source.sized_text()
                source.take(8 * id_count)
        elif feature == AUXTRACE:
            self.has_aux = True
        elif feature == DIR_FORMAT:
            self.has_more_files = True

    def add_build_id(self, misc: int, body: bytes) -> None:
        source = Bytes(body, self.order)
        build_id, size = source.unpack("4x20sB3x")
        if size > len(build_id) and misc & _HAS_BUILD_ID_SIZE:
            raise Malformed("has a build id of over 20 bytes")
        if misc & 7 not in _GUEST_MODES:
            path = source.text(source.left)
            self.build_ids[path] = build_id[: size if misc & _HAS_BUILD_ID_SIZE else None].hex()

    def update_event(self, body: bytes) -> None:
        source = Bytes(body, self.order)
        kind, id_ = source.unpack("Q8s")
        if kind == _UPDATE_NAME:
            self._names_by_id[id_] = source.text(source.left)
