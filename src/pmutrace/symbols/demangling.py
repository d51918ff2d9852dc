"""Turn the linker's names for C++ and Rust functions into those of the source."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from collections.abc import Callable

_RUST = re.compile(r"(_ZN.*17h[0-9a-f]{16}E|_R[A-Z]\w+)(\..*)?")
_STUB = "@plt"
_QUALIFIERS = re.compile(r"(?: (?:const|volatile|&&|&))*$")
# Only real operators' signs, because template arguments may follow at once, as in `operator==<int>`.
_SIGNS = r"<=>|<<=?|>>=?|->\*?|\+\+|--|&&|\|\||[-+*/%^&|!=<>]=?|[~,]"
_OPERATOR = re.compile(rf"\boperator(?:\(\)|\[\]|(?:{_SIGNS}) ?|\"\" ?| [^(<]*)")
_TAG = re.compile(r"\[abi:\w+\]")
_SPECIAL = re.compile(r"(?:[-\w]+ )*(?:thunk to|function for|clone for) ")


@functools.lru_cache(maxsize=1 << 16)
def signature(symbol: str) -> str:
    """The name with its parameters, as in `shop::total(int) const`. A suffix such as `.cold` is kept."""
    text, suffix = _demangled(symbol)
    return text + suffix


@functools.lru_cache(maxsize=1 << 16)
def demangle(symbol: str) -> str:
    """The name as perf shows it, without the return type and the parameters, as in `shop::total`."""
    text, suffix = _demangled(symbol)
    if text + suffix == symbol or _RUST.fullmatch(symbol.removesuffix(_STUB)):
        return text + suffix
    return _name_alone(_TAG.sub("", text)) + suffix


def _demangled(symbol: str) -> tuple[str, str]:
    """The full demangled name, and the suffix that is not part of it."""
    if symbol.endswith(_STUB):
        return _demangled(symbol.removesuffix(_STUB))[0], _STUB
    if rust := _RUST.fullmatch(symbol):
        from demangle import demangle as demangle_rust  # This is slow to import, and rarely needed.

        return demangle_rust(rust[1], language="rust"), ""
    stem = symbol.partition(".")[0]
    if not symbol.startswith("_Z") or (text := _demangler()(stem)) is None:
        return symbol, ""
    return text, symbol[len(stem) :]


def _name_alone(text: str) -> str:
    """Read a C++ signature from the right: skip the parameters, and stop at the return type."""
    bare = _QUALIFIERS.sub("", text)
    if not bare.endswith(")"):
        return text
    # An operator's signs and spaces must not count as brackets or as the end of a return type.
    masked = _OPERATOR.sub(lambda found: "_" * len(found[0]), bare)
    depth, end = 0, None
    for at in range(len(masked) - 1, -1, -1):
        sign = masked[at]
        depth += (sign in ")>}]") - (sign in "(<{[")
        if depth == 0 and end is None:
            end = at
        elif depth == 0 and sign == " " and not re.match(r" (?:const|volatile|&+)[: ]", masked[at:]):
            special = _SPECIAL.match(bare)
            return (special[0] if special else "") + bare[at + 1 : end]
    return bare[:end]


@functools.cache
def _demangler() -> Callable[[str], str | None]:
    """The C++ library's demangler. It returns None for a name that it cannot demangle."""
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return lambda symbol: None
    convert, free = library["__cxa_demangle"], ctypes.CDLL(None).free
    convert.argtypes, convert.restype = [ctypes.c_char_p, *[ctypes.c_void_p] * 3], ctypes.c_void_p
    free.argtypes, free.restype = [ctypes.c_void_p], None

    def call(symbol: str) -> str | None:
        if not (address := convert(os.fsencode(symbol), None, None, None)):
            return None
        text = ctypes.string_at(address).decode(errors="replace")
        free(address)
        return text

    return call
