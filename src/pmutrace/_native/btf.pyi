"""Search the kernel's BTF."""

def index(types: memoryview, /) -> bytes:
    """Each type's offset in the type section, as 32-bit integers by type id."""

def find(types: memoryview, strings: memoryview, index: memoryview, kind: int, name: str, /) -> int:
    """The id of the first type with this kind and name, or 0."""
