import json
import shutil
from pathlib import Path

import pytest

from pmutrace.events import vendor


@pytest.fixture(scope="session")
def machines(tmp_path_factory):
    """The sysfs folder of each machine of the corpus, by name. Do not change them."""
    roots = {}
    for description in sorted(Path(__file__).parent.glob("corpus/machines/*.json")):
        root = roots[description.stem] = tmp_path_factory.mktemp(description.stem)
        for name, content in json.loads(description.read_text()).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(content)
    return roots


@pytest.fixture
def skylake(machines):
    return machines["intel-skylake"]


@pytest.fixture
def altered(machines, tmp_path):
    """Copy a machine, with some of its PMUs' files written anew."""

    def alter(machine, files):
        root = shutil.copytree(machines[machine], tmp_path / "sys", dirs_exist_ok=True)
        for name, content in files.items():
            path = root / "bus/event_source/devices" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return root

    return alter


@pytest.fixture(autouse=True)
def built_in_tables(monkeypatch):
    monkeypatch.setenv(vendor.TABLES_VARIABLE, "")
