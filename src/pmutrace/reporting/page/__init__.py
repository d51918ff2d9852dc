"""A summary, or a comparison of two, as one web page that needs no network."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

from pmutrace.analysis import destination
from pmutrace.errors import Error
from pmutrace.reporting.page import comparison, content, document
from pmutrace.reporting.page.reading import read
from pmutrace.reporting.selection import ordered

if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.analysis.rows import Row
    from pmutrace.analysis.summary import Summary
    from pmutrace.reporting.difference import Comparison

__all__ = ["check", "read", "write", "write_comparison"]


def check(path: str) -> None:
    """Refuse, before any trace is read, a page that could not be written."""
    if not importlib.util.find_spec("jinja2"):
        raise Error("--html needs Jinja2: pip install 'pmutrace[html]'")
    destination.check(path)


def write(summary: Summary, path: str, rows: list[Row] | None = None, traces: Sequence[str] = ()) -> None:
    """The table starts with `rows`, in their order."""
    check(path)
    document.write(content.of(summary, ordered(summary) if rows is None else rows, traces), path)


def write_comparison(compared: Comparison, path: str, traces: Sequence[str]) -> None:
    """The summaries need their trees."""
    check(path)
    document.write(comparison.of(compared, traces), path)
