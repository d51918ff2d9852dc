import os
import re

import pytest

WORKLOADS = '''
import mmap
import os


def touch(pages):
    """Cause exactly that many page faults."""
    with mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1
    return pages


def scaled(amount):
    return amount * int(os.environ.get("PERCENT", 100)) // 100
'''


class Project:
    """A user's project, whose tests run in a pytest of their own."""

    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        pytester.makepyfile(workloads=WORKLOADS)
        pytester.makeini("[pytest]")

    def write(self, source, name="test_it"):
        header = "import pytest\nfrom workloads import *\n"
        path = self.pytester.makepyfile(**{name: source})
        path.write_text(header + path.read_text())

    def run(self, *arguments, plugins=(), **outcomes):
        """Run with only our plugin and `plugins`, since loading the others takes most of a second."""
        loading = [f"-p{plugin}" for plugin in ("pmutrace.pytest_plugin", *plugins)]
        result = self.pytester.runpytest_subprocess(*loading, "-rs", *arguments, timeout=600)
        result.text = f"{result.stdout}\n{result.stderr}"
        assert "INTERNALERROR" not in result.text
        if outcomes:
            result.assert_outcomes(**outcomes)
        result.counts = {
            (test.partition("::")[2], event): int(value.replace(",", ""))
            for test, event, value in re.findall(
                r"^(\S+::\S+(?: #\d+)?) +(\S+)(?: \(user mode\))? +([\d,]+) ", result.text, re.M
            )
        }
        return result


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("COLUMNS", "200")
    for name in [name for name in os.environ if name.startswith("PYTEST_XDIST")]:
        monkeypatch.delenv(name)
    return Project(pytester)


@pytest.fixture
def no_pmu(project):
    """Make the project's machine one without a PMU, whatever this one has."""
    project.pytester.makeconftest("""
        import errno, types
        from pmutrace import isolation

        host = isolation.load("pmutrace.counting.host")
        syscalls = isolation.load("pmutrace.system.syscalls")

        def software_only(attr, *rest):
            if int.from_bytes(attr[:4], "little") != 1:
                raise OSError(errno.ENOENT, "No such file or directory")
            return real(attr, *rest)

        # Private code catches only what private code raises, so the fake gets the private builtins.
        scope = vars(syscalls) | {"errno": errno, "real": syscalls.perf_event_open}
        syscalls.perf_event_open = types.FunctionType(software_only.__code__, scope)
        host.core_pmus = lambda: []
    """)
