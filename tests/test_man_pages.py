import os
import sys
from pathlib import Path

import pytest

from pmutrace import cli

from support import run

SCRIPT = Path(__file__).parent.parent / "scripts/make_man_pages.py"


@pytest.mark.needs("man")
def test_each_command_has_a_man_page_with_the_options_of_its_help(tmp_path):
    run(sys.executable, SCRIPT, tmp_path)
    env = {**os.environ, "MANWIDTH": "2000", "LC_ALL": "C"}
    overview = run("man", "-l", tmp_path / "pmutrace.1", env=env).stdout
    for command in cli.COMMANDS:
        assert f"pmutrace-{command}(1)" in overview
        page = run("man", "-l", tmp_path / f"pmutrace-{command}.1", env=env).stdout
        assert page.startswith(f"PMUTRACE-{command.upper()}(1)")
        parser = cli.load(command).parser()
        shown = set(parser.format_help().replace(",", " ").split()) - {"-h", "--help"}
        options = shown & parser._option_string_actions.keys()
        assert options <= set(page.replace(",", " ").split()), command
