"""Ways to run the product and its oracles, for every test."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

PMUTRACE = [sys.executable, "-m", "pmutrace"]
NOBODY = 65534


def run(*command, check=True, timeout=120, **options):
    """Run a command to its end, with its output as text. `check` is the status to expect, or False."""
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        **options,
    )
    if check is not False:
        assert done.returncode == (0 if check is True else check), done.stdout[-2000:] + done.stderr[-4000:]
    return done


def pmutrace(*arguments, **options):
    done = run(*PMUTRACE, *arguments, **options)
    assert "internal fault" not in done.stderr, done.stderr
    return done


def python(source):
    """The command that runs some indented source."""
    return [sys.executable, "-c", textwrap.dedent(source)]


def one_cpu():
    """A prefix that keeps a command and its children on one CPU."""
    return ["taskset", "-c", str(max(os.sched_getaffinity(0)))]


def unprivileged():
    """A prefix that runs a command as an ordinary user.

    Under root that is `nobody`, who keeps only the right to read: the interpreter may be in root's home.
    """
    if os.geteuid() != 0:
        return []
    ids = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return ["setpriv", *ids, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def perf(*arguments, **options):
    """Run perf. It mounts tracefs for everyone, so root's gets a mount namespace of its own."""
    return run(*["unshare", "-m"] * (os.geteuid() == 0), "perf", *arguments, **options)


def babeltrace(trace, *arguments):
    """The lines that babeltrace2 prints for a trace, which it must read without a warning."""
    done = run("babeltrace2", *arguments, trace)
    assert done.stderr == ""
    return done.stdout.splitlines()


def view(trace, name=None):
    """A trace's events as `view --json` gives them."""
    events = [json.loads(line) for line in pmutrace("view", trace, "--json").stdout.splitlines()]
    return [event for event in events if name in (None, event["name"])]


def lacking(what):
    """Why a need is not met, or None. A need is "root", "bpf", an absolute path, or a program's name."""
    if what in ("root", "bpf") and os.geteuid() != 0:
        return "needs root"
    if what == "bpf":
        what = "/sys/kernel/btf/vmlinux"
    if what == "root" or (os.path.exists(what) if what.startswith("/") else shutil.which(what)):
        return None
    return f"needs {what}"


def missing(reason):
    """Skip for want of an oracle or a privilege. CI has them all, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, which CI must provide", pytrace=False)
    pytest.skip(reason)
