"""Whether standard output may be coloured."""

import os
import sys


def is_wanted() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
