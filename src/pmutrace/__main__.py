"""Run the command line as ``python -m pmutrace``."""

import sys

from pmutrace.cli import main

if __name__ == "__main__":
    sys.exit(main())
