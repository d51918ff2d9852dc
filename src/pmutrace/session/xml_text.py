"""Write a tree of names and values as XML."""

from __future__ import annotations

import re
from typing import Any
from xml.etree import ElementTree

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
UNWRITABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render(name: str, tree: dict[str, Any], attributes: dict[str, str], indent: bool = False) -> str:
    """The XML text of a tree. A character that XML cannot hold becomes U+FFFD."""
    _fill(root := ElementTree.Element(name, attributes), tree)
    if indent:
        ElementTree.indent(root, "\t")
    return ElementTree.tostring(root, "unicode").replace(" />", "/>").replace("\r", "&#13;") + "\n"


def _fill(element: ElementTree.Element, value: object) -> None:
    if not isinstance(value, dict):
        element.text = UNWRITABLE.sub("\ufffd", str(value).lower() if isinstance(value, bool) else str(value))
        return
    for name, inner in value.items():
        for each in inner if isinstance(inner, list) else [inner]:
            if each is not None:
                _fill(ElementTree.SubElement(element, name), each)
