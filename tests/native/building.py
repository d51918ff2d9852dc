"""Build the programs of this folder, and record them."""

import re
from pathlib import Path

import pytest

from support import pmutrace, run

PROGRAMS = Path(__file__).with_name("programs")
NEEDS_LTTNG_UST = pytest.mark.needs("cc", "lttng-sessiond", "babeltrace2")


def build(source, target, *flags, compiler="cc"):
    run(compiler, "-O1", f"-I{PROGRAMS}", PROGRAMS / source, "-o", target, *flags)
    return target


def record(trace, *arguments, **options):
    """Record a command that loses nothing."""
    done = pmutrace("record", "-o", trace, *arguments, **options)
    assert re.search(r"user: [\d,]+ events? written, 0 lost", done.stderr), done.stderr
    return done
