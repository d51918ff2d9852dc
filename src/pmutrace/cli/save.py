"""``pmutrace save``: write sessions' settings to files."""

from __future__ import annotations

import argparse
import os
import tempfile

from pmutrace.cli import lttng, mi
from pmutrace.errors import Error
from pmutrace.session import saving, state
from pmutrace.trace import private


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("save", "pmutrace save demo -o settings", notes="The format is LTTng's.")
    add = parser.add_argument
    add("session", metavar="SESSION", nargs="?", help="the session (default: all)")
    add("-a", "--all", action="store_true", help="all your sessions")
    add("-o", "--output-path", metavar="DIR", help="the folder (default: ~/.lttng/sessions)")
    add("-f", "--force", action="store_true", help="overwrite existing files")
    return parser


def run(args: argparse.Namespace) -> int:
    only = None if args.all else args.session
    folder = lttng.local_folder(args.output_path or saving.default_folder())
    mi.put(save={"session": {"name": only or "*"}, "path": args.output_path})
    with state.Lock():
        sessions = list(map(state.load, [only] if only else state.names()))
    texts = {f"{folder}/{each.name}{saving.SUFFIX}": saving.text(each) for each in sessions}
    for path in texts:
        if os.path.lexists(path) and not args.force:
            raise Error(f"{path} exists: give --force to write over it")
    private.make_folder(folder, exist_ok=True)
    for path, text in texts.items():
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", dir=folder, prefix=".", delete=False
        ) as draft:
            try:
                draft.write(text)
                draft.flush()
                os.replace(draft.name, path)
            except OSError:
                os.unlink(draft.name)
                raise
    print(f"Session {only} saved successfully." if only else "All sessions have been saved successfully.")
    return 0
