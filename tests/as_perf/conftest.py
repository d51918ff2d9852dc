from pathlib import Path

import pytest

from support import lacking, missing, run


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    """`app N` takes N page faults in `touch`: three below `deep` for each one below `shallow`."""
    if reason := lacking("cc"):
        missing(reason)
    program = tmp_path_factory.mktemp("as-perf") / "app"
    source = Path(__file__).parent.parent / "perfdata/workload.c"
    run("cc", "-O1", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls", "-o", program, source)
    return program
