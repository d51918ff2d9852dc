"""Fill the template, with the scripts and styles inside it."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from pathlib import Path

from pmutrace import __version__
from pmutrace.analysis import destination
from pmutrace.syntax.escapes import visible

_HERE = Path(__file__).parent


@dataclass
class Page:
    title: str
    facts: str
    is_lossy: bool
    notes: list[str]
    damage: list[str]
    data: str  # from `packing.pack`
    is_comparison: bool = False


def write(page: Page, path: str) -> None:
    import jinja2  # an extra

    # An import map lets the modules import each other by name, so they need no bundler.
    modules = {
        f"page/{file.name}": f"data:text/javascript;base64,{base64.b64encode(file.read_bytes()).decode()}"
        for file in sorted(_HERE.glob("scripts/*.js"))
    }
    template = jinja2.Environment(autoescape=True).from_string(_text("page.html"))
    text = template.render(
        vars(page),
        title=visible(page.title),
        notes=list(map(visible, page.notes)),
        damage=list(map(visible, page.damage)),
        version=__version__,
        styles=_text("vendor/uPlot.min.css") + _text("page.css"),
        library=f"/*\n{_text('vendor/uPlot.LICENSE')}\n*/\n{_text('vendor/uPlot.iife.min.js')}",
        modules=modules,
    )
    with destination.create(path) as file:
        file.write(text.encode())


def _text(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")
