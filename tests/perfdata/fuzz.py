"""Read mutated perf.data files, and unwind with mutated .eh_frame sections, under ASan and UBSan."""

import argparse
import random
import struct
import sys
from pathlib import Path

from elftools.elf.elffile import ELFFile

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from reader import fuzzing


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


def read_files(chance, rounds, path):
    from pmutrace.analysis.stacks import Stacks
    from pmutrace.errors import Error
    from pmutrace.trace.reader import Reader

    seeds, read = list(writers()), 0
    for _ in range(rounds):
        writer = chance.choice(seeds)
        intact = writer.data
        if chance.random() < 0.2:
            writer.data = fuzzing.mutated(chance, intact)
            writer.compress(piece=100)
        path.write_bytes(fuzzing.mutated(chance, chance.choice((writer.as_file, writer.as_pipe))()))
        writer.data = intact
        try:
            trace = Reader(path)
        except Error:
            continue
        cursor = trace.cursor()
        cursor.name_stacks(Stacks(trace))
        read += bool(b"".join(iter(cursor.json, b"")))
        # For any input, the converter's output must match the classes that it declares.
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
        path.write_bytes(section := fuzzing.mutated(chance, intact))
        unwinder = Unwinder(
            chance.choice((62, 183)), lambda pid, at, data=section: (data, frames["sh_addr"], at)
        )
        words = [chance.choice((chance.choice(code), 0x7000 + 8 * n, 2**63, 2**64 - 1)) for n in range(128)]
        stack = struct.pack("128Q", *words)[: chance.randrange(1025)]
        for _ in range(30):
            registers = (chance.choice(code), 0x7000, chance.choice(words), chance.choice(code))
            stepped += len(unwinder.unwind(1, registers, 0x7000, stack)[0]) > 8
    return stepped


def fuzz(options):
    chance, path = random.Random(options.seed), options.scratch / "input"
    read = read_files(chance, options.rounds, path)
    unwound = unwind_stacks(chance, options.rounds, path)
    print(read, "read", unwound, "unwound")


if __name__ == "__main__":
    fuzzing.main(argparse.ArgumentParser(description=__doc__), ["perfdata", "unwind"], fuzz)
