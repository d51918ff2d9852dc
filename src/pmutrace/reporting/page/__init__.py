"""A summary as one web page that needs no network."""

from __future__ import annotations

import importlib.util
import json
import os

from pmutrace import __version__
from pmutrace.analysis import destination
from pmutrace.errors import Error
from pmutrace.reporting.page import content
from pmutrace.reporting.selection import ordered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.analysis.rows import Row
    from pmutrace.analysis.summary import Summary


def check(path: str | None = None) -> None:
    """Refuse, before any trace is read, a page that could not be written."""
    if not all(map(importlib.util.find_spec, ("jinja2", "plotly"))):
        raise Error("--html needs plotly and Jinja2: pip install 'pmutrace[html]'")
    if path is not None:
        destination.check(path)


def write(summary: Summary, path: str, rows: list[Row] | None = None, title: str = "") -> None:
    """The table starts with `rows`, in their order."""
    check(path)
    import jinja2
    from plotly.offline import get_plotlyjs

    data = content.of(summary, ordered(summary) if rows is None else rows)
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(os.path.dirname(__file__)), autoescape=True)
    page = templates.get_template("page.html").render(
        title=title,
        summary=summary,
        version=__version__,
        # With no "<" in it, nothing from a trace can end the script element or open a comment.
        data=json.dumps(data, separators=(",", ":")).replace("<", r"\u003c"),
        plotly=get_plotlyjs(),
    )
    with destination.create(path) as file:
        file.write(page.encode(errors="backslashreplace"))
