"""The ``--event-tables`` option of the commands that take event specs."""

from __future__ import annotations

import argparse
import os


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--event-tables",
        metavar="DIR",
        type=_use,
        help="also take vendor names from the JSON files in DIR, in the format of perf's pmu-events",
    )


def _use(folder: str) -> str:
    from pmutrace.events import perfjson, vendor

    perfjson.check(folder)
    os.environ[vendor.TABLES_VARIABLE] = os.path.abspath(folder)
    return folder
