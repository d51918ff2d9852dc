"""LTTng's ``--list-options``."""

import argparse
import sys


class ListOptions(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        for action in parser._actions:
            if action.option_strings and action.help != argparse.SUPPRESS:
                print(*reversed(action.option_strings), sep="\n")
        sys.exit(0)
