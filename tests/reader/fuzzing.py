"""What the fuzzers share: builds with ASan and UBSan, and random changes to bytes."""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

NATIVE = Path(__file__).resolve().parents[2] / "native"
# Numbers at the edges of what sizes, counts and shifts can be.
EDGES = (0, 1, 7, 8, 9, 16, 63, 64, 65, 255, 2**15, 2**16 - 1, 2**16, 2**31, 2**32 - 1, 2**61, 2**63)
EDGES += (2**64 - 8, 2**64 - 1)


def build(name, folder):
    """Build native/NAME with the sanitizers, as NAME.so in `folder`."""
    flags = ["-shared", "-fPIC", "-g", "-O1", "-std=gnu11", "-DPY_SSIZE_T_CLEAN"]
    flags += ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    flags += [f"-I{NATIVE / other}" for other in ("include", "core", "python")]
    flags += [f"-I{sysconfig.get_path('include')}"]
    sources = sorted((NATIVE / name).glob("*.c"))
    subprocess.run(["gcc", *flags, *sources, "-o", Path(folder, f"{name}.so")], check=True)


def environment():
    """The environment for a Python process that will `load` such a build."""
    asan = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return os.environ | {
        # ASan needs the C++ library to be loaded before pyarrow throws an exception.
        "LD_PRELOAD": f"{asan} libstdc++.so.6",
        "ASAN_OPTIONS": "detect_leaks=0:max_allocation_size_mb=512",
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": os.pathsep.join([str(NATIVE.with_name("tests")), *sys.path]),
    }


def load(name, folder):
    """Make pmutrace use the build in `folder`. Call this before anything imports that module."""
    spec = importlib.util.spec_from_file_location(f"pmutrace._native.{name}", Path(folder, f"{name}.so"))
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def mutated(chance, data):
    """A copy of `data` with a few random changes. `chance` is a `random.Random`."""
    data = bytearray(data)
    for _ in range(chance.choice((1, 1, 2, 4, 12))):
        # Headers are at the start, so change the first bytes more often than the others.
        at = chance.randrange(min(len(data), chance.choice((100, len(data), len(data)))) + 1)
        size = chance.choice((1, 2, 4, 8))
        match chance.choices(("edge", "noise", "repeat", "remove", "cut"), weights=(5, 3, 1, 1, 1))[0]:
            case "edge":
                at -= at % min(size, 4)
                edge = chance.choice(EDGES) % 256**size
                data[at : at + size] = edge.to_bytes(size, chance.choice(("little", "big")))
            case "noise":
                data[at : at + size] = chance.randbytes(size)
            case "repeat":
                length = chance.choice((8 * size, chance.randrange(200)))
                data[at:at] = data[chance.randrange(len(data) + 1) :][:length]
            case "remove":
                del data[at : at + chance.randrange(1, 40)]
            case "cut":
                del data[at:]
    return bytes(data)


def main(parser, modules, fuzz):
    """Build `modules`, then run the script again under the sanitizers. That run calls `fuzz(options)`.

    `fuzz` must keep its current input in `options.scratch / "input"`, which is left there after a failure.
    """
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.scratch:
        for name in modules:
            load(name, options.scratch)
        fuzz(options)
        return
    scratch = Path(tempfile.mkdtemp(prefix="pmutrace-fuzz-"))
    for name in modules:
        build(name, scratch)
    if subprocess.call([sys.executable, *sys.argv, "--scratch", scratch], env=environment()):
        sys.exit(f"the input that failed is in {scratch / 'input'}")
    shutil.rmtree(scratch)
