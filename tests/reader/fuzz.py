"""Read mutated traces with a decoder that is built with ASan and UBSan.

    python tests/reader/fuzz.py [--seed N] [--rounds N] [TRACE]...

A failure leaves its input in the folder that it names.
"""

import argparse
import json
import random
import re
import shutil
import warnings
from pathlib import Path

import fuzzing
from fuzzing import EDGES

HERE = Path(__file__).resolve().parent
WORDS = b"id timestamp magic packet_size content_size timestamp_begin string be -".split()


def mutate_bytes(chance, data):
    data[:] = fuzzing.mutated(chance, data)


def mutate_words(chance, data):
    """Changes that often leave the metadata valid, so that the decoder meets strange layouts."""
    for _ in range(chance.choice([1, 1, 3])):
        pattern = chance.choice([rb"\b\d+\b", rb"\b\d+\b", rb"\w+(?=;)", rb"\w+", rb"[^;{}]*;", rb"(?=;)"])
        if found := list(re.finditer(pattern, bytes(data))):
            target = chance.choice(found)
            edge = b"%d" % chance.choice(EDGES)
            other = chance.choice([chance.choice(found)[0], edge, chance.choice(WORDS), b""])
            data[target.start() : target.end()] = other if target[0] else b"[%s]" % other


def mutate_json(chance, data):
    """The same for CTF 2: a value is replaced with another value of that property, or with an edge case."""
    fragments = [json.loads(piece) for piece in data.split(b"\x1e")[1:]]
    places, pending = [], [fragments]
    while pending:
        holder = pending.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])
    for _ in range(chance.choice([1, 1, 3])):
        holder, key = chance.choice(places)
        alike = [
            other[name] for other, name in places if name == key and type(other[name]) is type(holder[key])
        ]
        edges = EDGES if isinstance(holder[key], int) else [None, -1, "", [], {}]
        holder[key] = json.loads(json.dumps(chance.choice(chance.choice([alike, alike, edges]))))
    data[:] = "".join(f"\x1e{json.dumps(fragment)}" for fragment in fragments).encode()


def exercise(folder):
    """Check that all ways to read give the same number of events. False if the metadata was refused."""
    from pmutrace import Error, open_trace

    try:
        trace = open_trace(folder)
    except Error:
        return False
    events = [(event.context, event.fields) for event in trace]
    table = trace.to_arrow()
    table.validate(full=True)
    lines = [json.loads(line) for line in b"".join(iter(trace._reader.cursor().json, b"")).splitlines()]
    for name in trace.names[1:2]:
        trace.to_arrow(f"{name}*").validate(full=True)
    cursor, origins = trace._reader.cursor(), (b"",) * len(trace._reader.streams)
    text = b"".join(iter(lambda: cursor.text(origins, True), b""))
    assert len(events) == table.num_rows == len(lines) == text.count(b"\n")
    assert cursor.bytes_read == trace._reader.size
    assert trace.lost_events >= 0
    if times := [line["timestamp"] for line in lines if line["timestamp"] is not None]:
        list(trace.events(begin=times[len(times) // 2]))
    return True


def fuzz(options):
    from reader import ctf2, generated, handmade

    warnings.simplefilter("ignore", RuntimeWarning)
    seeds, work = options.scratch / "seeds", options.scratch / "input"
    for number in range(20):
        generated.write(seeds / str(number), options.seed * 20 + number)
        if number % 4 == 0:
            ctf2.convert(shutil.copytree(seeds / str(number), seeds / f"{number}-ctf2"))
    for name, case in ctf2.CASES.items():
        ctf2.write(seeds / name, case.fragments, case.data)
    ctf2.write(seeds / "packets", ctf2.in_packets(ctf2.metadata(case.fragments)), case.data)
    long = [handmade.packet([handmade.tick(n, b"x" * n * 999) for n in range(20)], cpu=1)]
    handmade.write(seeds / "own", handmade.ticks(), long)
    folders = [
        path.parent
        for top in [seeds, HERE / "samples", *options.traces]
        for path in sorted(top.rglob("metadata"))
    ]
    originals = [
        {p.name: p.read_bytes() for p in sorted(folder.iterdir()) if p.is_file()} for folder in folders
    ]

    chance, decoded = random.Random(options.seed), 0
    for _ in range(options.rounds):
        files = {name: bytearray(data) for name, data in chance.choice(originals).items()}
        kind = chance.randrange(8)
        if kind < 4:
            mutate_meaning = mutate_json if files["metadata"].startswith(b"\x1e") else mutate_words
            (mutate_meaning if kind else mutate_bytes)(chance, files["metadata"])
        if kind > 2:
            streams = [name for name in files if name != "metadata" and not name.startswith(".")]
            mutate_bytes(chance, files[chance.choice(streams)])
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        for name, data in files.items():
            (work / name).write_bytes(data)
        decoded += exercise(work)
    print(f"{options.rounds} inputs, {decoded} decoded")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, help="more traces to start from")
    fuzzing.main(parser, ["decode"], fuzz)
