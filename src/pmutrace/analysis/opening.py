"""`pmutrace.open_trace`: the reader's trace, with named stacks and a table of spans."""

from __future__ import annotations

import os
import warnings

from pmutrace.analysis.stacks import Stacks
from pmutrace.trace import trace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Trace(trace.Trace):
    """The traces under one folder. Each iteration is a new pass over the files."""

    def spans(self, name: str = "*", *, begin: int | None = None, end: int | None = None) -> Any:
        """A `pyarrow.Table` with a row for each span of this name. `*` matches any text."""
        # span_table needs an extra, and a program that only reads events should not wait for the others.
        from pmutrace.analysis import slices, span_table, summary, window

        wanted = slices.Wanted(kinds=("span",), own=False)
        sums = summary.summarize(self.path, slices=wanted, window=window.Window(begin, end))
        for text in (*sums.damage[:1], *sums.losses):
            warnings.warn(text, RuntimeWarning, stacklevel=2)
        return span_table.table(sums, name)


def open_trace(path: str | os.PathLike[str]) -> Trace:
    """Open a perf.data file, or the CTF traces in a folder and below it, whoever wrote them."""
    return Trace(path, Stacks)
