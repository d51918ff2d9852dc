"""Read mutated traces with a decoder that is built with ASan and UBSan.

    python tests/reader/fuzz.py [--seed N] [--rounds N] [TRACE]...

A failure leaves its input in the folder that it names.
"""

import argparse
import importlib.util
import json
import os
import random
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from pathlib import Path

HERE = Path(__file__).resolve().parent
NATIVE = HERE.parent.parent / "native"
MODULE = "pmutrace._native.decode"
EDGES = [0, 1, 7, 8, 16, 63, 64, 65, 2**16, 2**31, 2**32 - 1, 2**61, 2**63, 2**64 - 8, 2**64 - 1]
WORDS = [
    b"id",
    b"timestamp",
    b"magic",
    b"packet_size",
    b"content_size",
    b"timestamp_begin",
    b"string",
    b"be",
    b"-",
]


def start(scratch):
    """Build the decoder, and run this file again with the sanitizers' library loaded first."""
    sanitize = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    includes = [f"-I{NATIVE / name}" for name in ("include", "core", "python")]
    includes += [f"-I{sysconfig.get_path('include')}", "-DPY_SSIZE_T_CLEAN"]
    sources = sorted(NATIVE.glob("decode/*.c"))
    flags = ["-shared", "-fPIC", "-g", "-O1", "-std=gnu11", *sanitize, *includes]
    subprocess.run(["gcc", *flags, *sources, "-o", scratch / "decode.so"], check=True)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    # ASan needs the C++ library in place before pyarrow throws an exception.
    environment = {
        "LD_PRELOAD": f"{runtime} libstdc++.so.6",
        "ASAN_OPTIONS": "detect_leaks=0:max_allocation_size_mb=512",
        "PYTHONMALLOC": "malloc",
    }
    command = [sys.executable, __file__, "--scratch", scratch, *sys.argv[1:]]
    return subprocess.run(command, env=os.environ | environment, check=False).returncode


def mutate_bytes(chance, data):
    for _ in range(chance.choice([1, 1, 2, 8])):
        at = chance.randrange(min(len(data), chance.choice([100, len(data)])) + 1)
        match chance.randrange(6):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + chance.randrange(1, 40)]
            case 2:
                data[at:at] = data[chance.randrange(len(data) + 1) :][: chance.randrange(200)]
            case 3:
                at -= at % 4
                data[at : at + 8] = chance.choice(EDGES).to_bytes(8, chance.choice(["little", "big"]))
            case _:
                data[at : at + 1] = chance.randbytes(1)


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
    """The same for CTF 2: a value becomes another that the same property has, or an edge."""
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
    """Every way of reading must give as many events. False if the metadata was refused."""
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
    specification = importlib.util.spec_from_file_location(MODULE, options.scratch / "decode.so")
    sys.modules[MODULE] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(sys.modules[MODULE])
    sys.path.insert(0, str(HERE.parent))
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
            mutate_bytes(chance, files[chance.choice([name for name in files if name != "metadata"])])
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        for name, data in files.items():
            (work / name).write_bytes(data)
        decoded += exercise(work)
    print(f"{options.rounds} inputs, {decoded} decoded")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("traces", nargs="*", type=Path, help="more traces to start from")
    options = parser.parse_args()
    if options.scratch:
        return fuzz(options)
    scratch = Path(tempfile.mkdtemp(prefix="pmutrace-fuzz-"))
    if start(scratch):
        sys.exit(f"the input that failed is in {scratch / 'input'}")
    return shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
