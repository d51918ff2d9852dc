"""Read the layout of the running kernel's structures from its BTF."""

from __future__ import annotations

import mmap
import struct
from functools import cache

from pmutrace._native import btf as _native
from pmutrace.errors import Error
from pmutrace.tuples import NamedTuple

PATH = "/sys/kernel/btf/vmlinux"

_MAGIC = b"\x9f\xeb"
_POINTER, _ARRAY, _STRUCT, _UNION, _TYPEDEF, _FUNCTION = 2, 3, 4, 5, 8, 12
_ALIASES = {_TYPEDEF, 9, 10, 11, 18}  # typedef, volatile, const, restrict and type tag
_TRIPLE = struct.Struct("<III")  # A type's header, a member and an array's description have this form.


class Member(NamedTuple):
    """How to reach a member: load a pointer at each of `hops`, then `size` bytes at `offset`."""

    hops: tuple[int, ...]
    offset: int
    size: int


class Btf:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        header, types, types_size, strings, strings_size = struct.unpack_from("<5I", data, 4)
        self._data = data
        self._strings_at = header + strings
        self._types = memoryview(data)[header + types :][:types_size]
        self._strings = memoryview(data)[self._strings_at :][:strings_size]
        self._index = memoryview(_native.index(self._types)).cast("I")
        self._ids: dict[tuple[int, str], int] = {}
        self._tables: dict[int, dict[bytes, tuple[int, int]]] = {}

    def tracepoint(self, name: str) -> int:
        """The id by which a program attaches to a tracepoint's own arguments."""
        return self._find(_TYPEDEF, f"btf_trace_{name}")

    def function(self, name: str) -> int:
        return self._find(_FUNCTION, name)

    def structure(self, name: str) -> int:
        return self._find(_STRUCT, name)

    def size(self, structure: str) -> int:
        return self._size(self.structure(structure))

    def member(self, structure: str, path: str) -> Member:
        """Follow a path such as ``nsproxy.uts_ns.ns.inum``, through pointers and inner structures."""
        type_id, offset, hops = self.structure(structure), 0, []
        for name in path.split("."):
            kind, _, target = self._head(type_id)
            if kind == _POINTER:
                hops.append(offset)
                type_id, offset = self._plain(target), 0
            found = self._members(type_id).get(name.encode())
            if found is None:
                raise Error(
                    f"this kernel's struct {structure} has no {path}: it was built without that feature"
                )
            offset += found[0]
            type_id = self._plain(found[1])
        return Member(tuple(hops), offset, self._size(type_id))

    def _find(self, kind: int, name: str) -> int:
        if (kind, name) not in self._ids:
            self._ids[kind, name] = _native.find(self._types, self._strings, self._index, kind, name)
        if not self._ids[kind, name]:
            raise Error(f"this kernel's BTF does not describe {name}: it was built without that feature")
        return self._ids[kind, name]

    def _head(self, type_id: int) -> tuple[int, int, int]:
        """A type's kind, its number of items, and its size or the type that it refers to."""
        _, info, size_or_type = _TRIPLE.unpack_from(self._types, self._index[type_id])
        return info >> 24 & 0x1F, info & 0xFFFF, size_or_type

    def _plain(self, type_id: int) -> int:
        """The type behind any typedefs and qualifiers."""
        while (head := self._head(type_id))[0] in _ALIASES:
            type_id = head[2]
        return type_id

    def _size(self, type_id: int) -> int:
        kind, _, size = self._head(type_id)
        if kind == _ARRAY:
            element, _, length = _TRIPLE.unpack_from(self._types, self._index[type_id] + _TRIPLE.size)
            return int(length) * self._size(self._plain(element))
        return 8 if kind == _POINTER else size

    def _members(self, type_id: int) -> dict[bytes, tuple[int, int]]:
        """The offset and type of each member, by name. This includes the members of anonymous members."""
        if type_id not in self._tables:
            table = self._tables[type_id] = {}
            kind, count, _ = self._head(type_id)
            items = self._types[self._index[type_id] + _TRIPLE.size :][: count * _TRIPLE.size]
            for name, member, bits in _TRIPLE.iter_unpack(items) if kind in (_STRUCT, _UNION) else ():
                offset, start = (bits & 0xFFFFFF) // 8, self._strings_at + name
                if name:
                    table[self._data[start : self._data.find(b"\0", start)]] = offset, member
                else:
                    inner = self._members(self._plain(member))
                    table.update({key: (offset + at, type_) for key, (at, type_) in inner.items()})
        return self._tables[type_id]


@cache
def kernel() -> Btf:
    data: bytes | mmap.mmap
    try:
        with open(PATH, "rb") as file:
            try:
                data = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
            except (OSError, ValueError):  # It can be mapped from Linux 6.16 on.
                data = file.read()
    except OSError as error:
        raise Error(
            f"kernel events need the kernel's BTF, and {PATH} cannot be read: {error.strerror}\n"
            "  use a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys"
        ) from None
    if data[:2] != _MAGIC:
        raise Error(f"kernel events need the kernel's BTF, and {PATH} is not little-endian BTF")
    return Btf(data)
