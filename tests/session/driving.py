"""What the tests of session commands share: a way to run commands, and programs that obey the test."""

import shlex
import subprocess

import pytest

from support import pmutrace, python


class Program:
    """A Python program that prints an empty line when it is ready, and after each line that it is sent."""

    def __init__(self, source, prefix):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([*prefix, *python(source)], text=True, bufsize=1, **pipes)
        self.pid = self.process.pid
        assert self.process.stdout.readline() == "\n"

    def send(self, line):
        print(line, file=self.process.stdin)
        assert self.process.stdout.readline() == "\n"


@pytest.fixture
def script(home, tmp_path):
    """Runs pmutrace commands, separated by ';' or newlines, in the test's folder. Returns the last result."""

    def run(text, check=True):
        *first, last = filter(str.strip, text.replace(";", "\n").splitlines())
        for line in first:
            pmutrace(*shlex.split(line), cwd=tmp_path)
        return pmutrace(*shlex.split(last), cwd=tmp_path, check=check)

    yield run
    pmutrace("destroy", "--all", check=False)
