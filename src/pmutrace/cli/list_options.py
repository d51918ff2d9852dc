"""LTTng's ``--list-options``."""

import argparse
import sys


class ListOptions(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        for action in parser._actions:
            if action.help != argparse.SUPPRESS:
                print(*reversed(action.option_strings), sep="\n", end="\n" * bool(action.option_strings))
        sys.exit(0)
