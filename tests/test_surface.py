"""The public surface is kept for ever: a line of surface.txt may be added, but never changed or removed."""

import argparse
import inspect
import sys
from pathlib import Path

import pytest

import pmutrace
from pmutrace import cli

from support import python, run

PINNED = Path(__file__).with_name("surface.txt")


def parameters(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = position if each.kind <= each.POSITIONAL_OR_KEYWORD else each.kind.description
        yield f"{name}({place}: {each.replace(annotation=each.empty)})"


def surface():
    for name in pmutrace.__all__:
        yield f"pmutrace.{name}"
        if name != "Error":
            yield from parameters(f"pmutrace.{name}", getattr(pmutrace, name))
    for command in cli.COMMANDS:
        yield command
        for action in cli.load(command).parser()._actions:
            if action.help != argparse.SUPPRESS:
                yield from (
                    f"{command} {flag}{' VALUE' * (action.nargs != 0)}" for flag in action.option_strings
                )


def test_the_public_surface_is_as_pinned():
    assert sorted(surface()) == sorted(PINNED.read_text().splitlines())


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_help_has_an_example(command):
    assert f"pmutrace {command}" in cli.load(command).parser().format_help().partition("example:\n")[2]


def test_a_traced_program_never_imports_session(tmp_path):
    program = "import pmutrace, sys; pmutrace.tracepoint('a:b')(); print(*sys.modules)"
    loaded = run(sys.executable, "-m", "pmutrace", "record", "-o", tmp_path, *python(program)).stdout.split()
    assert "pmutrace._native.tracer" in loaded
    assert "pmutrace.session" not in loaded
