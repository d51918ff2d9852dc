import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from support import NOBODY, lacking, missing

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        if any({"root", "bpf"} & set(mark.args) for mark in item.iter_markers("needs")):
            item.extra_keyword_matches.add("needs_root")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for reason in filter(None, map(lacking, mark.args)):
            missing(reason)


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """A PMUTRACE_HOME for this test alone, where any user can keep state."""
    folder = tempfile.mkdtemp(prefix="pmutrace-home-")
    os.chmod(folder, 0o1777)
    monkeypatch.setenv("PMUTRACE_HOME", folder)
    monkeypatch.delenv("SUDO_UID", raising=False)
    yield Path(folder)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def user_path():
    """Like `tmp_path`, but it belongs to the user of `support.unprivileged`."""
    folder = tempfile.mkdtemp(prefix="pmutrace-user-")
    if os.geteuid() == 0:
        os.chown(folder, NOBODY, NOBODY)
    yield Path(folder)
    shutil.rmtree(folder, ignore_errors=True)
