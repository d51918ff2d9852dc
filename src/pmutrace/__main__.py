"""Run the command line as ``python -m pmutrace``."""

import sys

from pmutrace.cli import program

if __name__ == "__main__":
    sys.exit(program())
