"""LTTng's machine interface.

With ``--mi xml``, a command's text is dropped, and what it gives to `put` is printed as XML.
"""

from __future__ import annotations

import os
import sys

from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pmutrace.session.lttng_names import Tree

COMMANDS = (
    *("add-context", "add-trigger", "clear", "create", "destroy", "disable-channel", "disable-event"),
    *("disable-rotation", "enable-channel", "enable-event", "enable-rotation", "list", "list-triggers"),
    *("load", "metadata", "regenerate", "remove-trigger", "rotate", "save", "set-session", "snapshot"),
    *("start", "status", "stop", "track", "untrack", "version"),
)
_NAMES = {"status": "list", "list-triggers": "list-trigger"}
_WITHOUT_SUCCESS = ("list", "list-triggers", "status", "version")
_NAMESPACE = "https://lttng.org/xml/ns/lttng-mi"
_ATTRIBUTES = {
    "xmlns": _NAMESPACE,
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:schemaLocation": f"{_NAMESPACE} https://lttng.org/xml/schemas/lttng-mi/4/lttng-mi-4.1.xsd",
    "schemaVersion": "4.1",
}

_output: Tree | None = None


def is_on() -> bool:
    return _output is not None


def put(**elements: object) -> None:
    if _output is not None:
        _output.update(elements)


def run(command: str, act: Callable[[], int]) -> int:
    """Run a command and print its XML document, even if the command fails."""
    global _output
    from pmutrace.session import xml_text

    if command not in COMMANDS:
        raise Error(
            f"--mi goes with LTTng's session commands, not with {command!r}: see whether it has --json"
        )
    out, status, _output = sys.stdout, None, {}
    try:
        with open(os.devnull, "w") as sys.stdout:
            status = act()
        return status
    finally:
        success = None if command in _WITHOUT_SUCCESS else status == 0
        tree = {"name": _NAMES.get(command, command), "output": _output, "success": success}
        sys.stdout, _output = out, None
        out.buffer.write((xml_text.DECLARATION + xml_text.render("command", tree, _ATTRIBUTES)).encode())
