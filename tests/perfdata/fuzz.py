"""Read mutated perf.data files, and unwind with mutated .eh_frame sections, under ASan and UBSan."""

import argparse
import importlib.util
import os
import random
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

NATIVE = Path(__file__).resolve().parents[2] / "native"
MODULES = ("perfdata", "unwind")
EDGES = (0, 1, 7, 8, 9, 255, 2**15, 2**16 - 1, 2**31, 2**32 - 1, 2**61, 2**63, 2**64 - 1)


def start(scratch):
    flags = [
        "-shared",
        "-fPIC",
        "-g",
        "-std=gnu11",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
    ]
    includes = [
        f"-I{folder}" for folder in (NATIVE / "include", NATIVE / "core", sysconfig.get_path("include"))
    ]
    for name in MODULES:
        sources = (NATIVE / name).glob("*.c")
        subprocess.run(
            ["gcc", *flags, *includes, "-DPY_SSIZE_T_CLEAN", *sources, "-o", scratch / f"{name}.so"],
            check=True,
        )
    asan = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    settings = {"LD_PRELOAD": asan, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    return subprocess.run(
        [sys.executable, *sys.argv, "--scratch", scratch], env=os.environ | settings
    ).returncode


def writers():
    from writer import CALLCHAIN, EVERY_FIELD, ID, IDENTIFIER, READ, USER_MARK, USUAL, Writer

    for type_, order in (
        (EVERY_FIELD, "<"),
        (EVERY_FIELD, ">"),
        (USUAL ^ IDENTIFIER | ID | READ | CALLCHAIN, "<"),
    ):
        writer = Writer(type_, [(2, 77), (0, 1)], order)
        writer.describe_tracepoint()
        writer.name(1, "worker", is_exec=True)
        writer.map(2, "/none/one")
        writer.fork(3, 8, 7)
        writer.lost(4, 2)
        writer.side(15, writer.pack("II", 8, 8), 4)
        for time in (9, 5, 7):
            writer.sample(time, cpu=time % 3, counts=[time, 900], chain=[USER_MARK, 0x1234][: time - 6])
            writer.end_round()
        yield writer


def mutate(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice((1, 1, 2, 4, 12))):
        at, size = chance.randrange(len(data) + 1), chance.choice((1, 2, 4, 8))
        way = chance.randrange(10)
        if way < 5:
            at -= at % size
            data[at : at + size] = (chance.choice(EDGES) % 256**size).to_bytes(size, "little")
        elif way < 8:
            data[at : at + size] = chance.randbytes(size)
        elif way < 9:
            data[at:at] = data[chance.randrange(len(data) + 1) :][: 8 * size]
        else:
            del data[max(at, 1) :]
    return bytes(data)


def read_files(chance, rounds, path):
    from pmutrace.analysis.stacks import Stacks
    from pmutrace.errors import Error
    from pmutrace.trace.reader import Reader

    seeds, read = list(writers()), 0
    for _ in range(rounds):
        writer = chance.choice(seeds)
        intact = writer.data
        if chance.random() < 0.2:
            writer.data = mutate(chance, intact)
            writer.compress(piece=100)
        path.write_bytes(mutate(chance, chance.choice((writer.as_file, writer.as_pipe))()))
        writer.data = intact
        try:
            trace = Reader(path)
        except Error:
            continue
        cursor = trace.cursor()
        cursor.name_stacks(Stacks(trace))
        read += bool(b"".join(iter(cursor.json, b"")))
        # Whatever came in, the converter must write what its classes declare.
        assert not [cause for *_, cause in cursor.damage() if "older than" not in cause], cursor.damage()
    return read


def unwind_stacks(chance, rounds, path):
    from pmutrace._native.unwind import Unwinder

    with open(sys.modules[Unwinder.__module__].__file__, "rb") as file:
        elf = ELFFile(file)
        frames, plt, text = map(elf.get_section_by_name, (".eh_frame", ".plt", ".text"))
        intact, code = frames.data(), range(plt["sh_addr"], text["sh_addr"] + text["sh_size"])
    stepped = 0
    for _ in range(rounds):
        path.write_bytes(section := mutate(chance, intact))
        unwinder = Unwinder(
            chance.choice((62, 183)), lambda pid, at, data=section: (data, frames["sh_addr"], at)
        )
        words = [chance.choice((chance.choice(code), 0x7000 + 8 * n, *EDGES[-2:])) for n in range(128)]
        stack = struct.pack("128Q", *words)[: chance.randrange(1025)]
        for _ in range(30):
            registers = (chance.choice(code), 0x7000, chance.choice(words), chance.choice(code))
            stepped += len(unwinder.unwind(1, registers, 0x7000, stack)[0]) > 8
    return stepped


def fuzz(options):
    for name in MODULES:
        spec = importlib.util.spec_from_file_location(
            f"pmutrace._native.{name}", options.scratch / f"{name}.so"
        )
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    chance, path = random.Random(options.seed), options.scratch / "input"
    print(
        read_files(chance, options.rounds, path),
        "read",
        unwind_stacks(chance, options.rounds, path),
        "unwound",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.scratch:
        return fuzz(options)
    scratch = Path(tempfile.mkdtemp(prefix="pmutrace-fuzz-"))
    if start(scratch):
        sys.exit(f"the input that failed is {scratch / 'input'}")
    return shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
