"""Run pytest inside the guest, ending with the one line that the host judges."""

import platform
import sys

import pytest


class Tally:
    def __init__(self):
        self.reports = {}

    def pytest_terminal_summary(self, terminalreporter):
        self.reports = terminalreporter.stats

    def count(self, *outcomes):
        return sum(len(self.reports.get(outcome, ())) for outcome in outcomes)


def main():
    print(f"guest: Linux {platform.release()} on {platform.machine()}")
    tally = Tally()
    options = ["-v", "--tb=short", "-pno:cacheprovider", "-otestpaths=tests/hardware"]
    options.append("-Wignore:Unknown config option")  # Those of plugins that the guest does without.
    status = pytest.main([*options, *sys.argv[1:]], plugins=[tally])
    failed = tally.count("failed", "error") or int(status != pytest.ExitCode.OK)
    skipped = tally.count("skipped", "xfailed", "xpassed")
    print(f"{tally.count('passed')} passed, {failed} failed, {skipped} skipped")


if __name__ == "__main__":
    main()
