"""Fixtures that build the test program, as an executable and as a plug-in."""

import shutil
import tempfile
from pathlib import Path

import pytest
from native.building import PROGRAMS, build

LINKED = (PROGRAMS / "messages.c", "-llttng-ust", "-ldl", "-pthread")


@pytest.fixture(scope="session")
def built():
    """A folder that every user can read."""
    folder = Path(tempfile.mkdtemp(prefix="pmutrace-native-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def app(built):
    return build("app.c", built / "app", *LINKED)


@pytest.fixture(scope="session")
def plugin(built):
    return build("app.c", built / "plugin.so", "-shared", "-fPIC", *LINKED)
