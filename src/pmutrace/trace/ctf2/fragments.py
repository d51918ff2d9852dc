"""Parse the text of CTF 2 metadata into checked fragments."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any, NamedTuple, NoReturn

from pmutrace.trace.ctf2.schema import Object, check_fragment
from pmutrace.trace.layout import MAX_DEPTH, MetadataError

_SEPARATOR = b"\x1e"
_PIECE = re.compile(rb"[^\x1e \t\r\n][^\x1e]*")
# If the text ends in the middle of a value, this matches what follows the place where the parser stopped.
_UNFINISHED = re.compile(r"[-+.\w\\]{0,12}\s*")


class Fragment(NamedTuple):
    offset: int  # in bytes
    body: Object


class Metadata(NamedTuple):
    fragments: list[Fragment]
    is_cut_short: bool

    def environment(self) -> dict[str, str | int]:
        traces = (body for _, body in self.fragments if body["type"] == "trace-class")
        return dict(next(traces, {}).get("environment", {}))


def parse(text: str) -> Metadata:
    content = text.encode(errors="surrogateescape")
    if not content.lstrip().startswith(_SEPARATOR):
        raise MetadataError("it is JSON, but CTF 2 has the byte 0x1E before each fragment")
    fragments: list[Fragment] = []
    for piece in _PIECE.finditer(content):
        try:
            body = _DECODER.decode(piece[0].decode())
            check_fragment(body)
        except json.JSONDecodeError as error:
            is_unfinished = "Unterminated" in error.msg or _UNFINISHED.fullmatch(error.doc, error.pos)
            if piece.end() == len(content) and is_unfinished:
                return Metadata(fragments, True)
            offset = piece.start() + len(error.doc[: error.pos].encode())
            raise MetadataError(f"it is not JSON: {error.msg.removesuffix(' at').lower()}", offset) from None
        except UnicodeDecodeError as error:
            if piece.start() + error.end == len(content):
                return Metadata(fragments, True)
            raise MetadataError("it is not UTF-8", piece.start() + error.start) from None
        except RecursionError:
            raise MetadataError(
                f"it is nested far deeper than the limit of {MAX_DEPTH}", piece.start()
            ) from None
        except MetadataError as error:
            raise MetadataError(str(error), piece.start()) from None
        except ValueError:
            raise MetadataError("a number has thousands of digits", piece.start()) from None
        fragments.append(Fragment(piece.start(), body))
    return Metadata(fragments, False)


def _unique(pairs: list[tuple[str, Any]]) -> Object:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise MetadataError(f"an object has the property {key[:60]!a} twice")
    return found


def _refuse_constant(name: str) -> NoReturn:
    raise MetadataError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_refuse_constant)
