"""Compare CPython's own tests, case by case, with and without `record --calls --logging --gc`.

The Python must have pmutrace installed, and its `test` package, which some distributions leave out.
"""

import argparse
import fnmatch
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

BUILD = Path(__file__).resolve().parents[2] / "build" / "cpython-suite"
START_METHODS = ["fork", "spawn", "forkserver"]
MODULES = ["threading", "asyncio", "signal", "logging", "subprocess", "gc", "mock"]
MODULES += [f"multiprocessing_{method}" for method in START_METHODS]

# A glob of the names of cases whose result differs under the tracer, and the cause.
SEES_DESCRIPTORS = "a traced child lists its open descriptors, and finds those that its own tracer opened"
EXPECTED = {
    "test.test_subprocess.*.test_close_fds_when_max_fd_is_lowered": SEES_DESCRIPTORS,
    "test.test_subprocess.*.test_pass_fds_redirected": SEES_DESCRIPTORS,
}

# Some releases do not install the packages that run these tests, and mock's tests have moved.
MULTIPROCESSING = """
from test._test_multiprocessing import install_tests_in_module_dict
install_tests_in_module_dict(globals(), {method!r})
"""
MOCK = """
import importlib, os, pkgutil, sys
def load_tests(loader, tests, pattern):
    name = "test.test_unittest.testmock" if sys.version_info >= (3, 12) else "unittest.test.testmock"
    for module in pkgutil.iter_modules(importlib.import_module(name).__path__):
        if module.name.startswith("test"):
            tests.addTests(loader.loadTestsFromName(f"{name}.{module.name}"))
    return tests
"""
OWN_MODULES = {f"multiprocessing_{each}": MULTIPROCESSING.format(method=each) for each in START_METHODS}
OWN_MODULES["mock"] = MOCK


def regrtest(python, module, results, prefix, timeout):
    """Run one module's tests. The output is kept beside `results`, which is missing if the run died."""
    results.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch, results.with_suffix(".log").open("w") as log:
        command = [*prefix, python, "-m", "test", "-v", "--junit-xml", results]
        if module in OWN_MODULES:
            # Under the usual name, regrtest would look for a package.
            Path(scratch, f"test_all_{module}.py").write_text(OWN_MODULES[module])
            command += ["--testdir", scratch, f"test_all_{module}"]
        else:
            command.append(f"test_{module}")
        environment = {**os.environ, "PMUTRACE_HOME": f"{scratch}/home"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, cwd=scratch, env=environment, start_new_session=True, **streams)
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            print(f"{module}: stopped after {timeout} s")
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def outcomes(results):
    """Each case's result, by its name."""
    found = {}
    if results.exists():
        for case in ElementTree.parse(results).iter("testcase"):
            kinds = {child.tag for child in case} & {"error", "failure", "skipped"}
            if name := case.get("name"):
                found[name] = " and ".join(sorted(kinds)) or "passed"
    return found


def compare(module, folder, options):
    """Print a module's differences, and tell whether all of them are expected."""
    plain, traced = folder / f"{module}-untraced.xml", folder / f"{module}-traced.xml"
    if not outcomes(plain):
        regrtest(options.python, module, plain, [], options.timeout)
    trace = folder / f"{module}-trace"
    record = [options.python, "-m", "pmutrace", "record", "-o", trace, "--max-size", options.max_size]
    shutil.rmtree(trace, ignore_errors=True)
    try:
        regrtest(
            options.python, module, traced, [*record, "--calls", "--logging", "--gc", "--"], options.timeout
        )
    finally:
        shutil.rmtree(trace, ignore_errors=True)
    for results in (plain, traced):
        if not outcomes(results):
            print(f"{module}: no results; see {results.with_suffix('.log')}")
            return False
    log = traced.with_suffix(".log")
    summary = [line for line in log.read_text(errors="replace").splitlines() if " written, " in line]
    if not summary or " 0 events written" in summary[-1]:
        print(f"{module}: nothing was recorded; see {log}")
        return False
    before, after = outcomes(plain), outcomes(traced)
    unexpected = 0
    for name in sorted(before | after):
        if before.get(name) != after.get(name):
            cause = next((cause for glob, cause in EXPECTED.items() if fnmatch.fnmatchcase(name, glob)), None)
            unexpected += cause is None
            change = f"{before.get(name, 'not run')} untraced, {after.get(name, 'not run')} traced"
            print(f"  {name}: {change}: {cause or 'UNEXPECTED'}")
    print(f"{module}: {len(before)} cases, {unexpected} unexpected differences ({summary[-1]})", flush=True)
    return not unexpected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"default: {' '.join(MODULES)}")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to test")
    parser.add_argument("--max-size", default="64M", help="of each stream; later events are dropped")
    parser.add_argument("--timeout", type=int, default=3600, help="seconds for each run of a module")
    options = parser.parse_args()
    if unknown := set(options.modules) - set(MODULES):
        parser.error(f"unknown module {unknown.pop()!r}: choose from {', '.join(MODULES)}")
    options.python = os.path.abspath(shutil.which(options.python) or options.python)
    probe = "import os, sys, test.test_gc; print(sys.version, sys.executable, os.geteuid())"
    done = subprocess.run([options.python, "-c", probe], capture_output=True)
    if done.returncode:
        sys.exit(f"{options.python} lacks CPython's tests: use one that was built from source")
    folder = BUILD / hashlib.sha256(done.stdout).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Results and logs are in {folder}", flush=True)
    agreed = [compare(module, folder, options) for module in options.modules or MODULES]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
