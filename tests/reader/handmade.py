"""Write small traces in our own layout, with known contents."""

import struct

from pmutrace.trace import model
from pmutrace.trace.clock import Clock
from pmutrace.trace.ctf1 import metadata
from pmutrace.trace.model import Field

EPOCH = 1_700_000_000 * 10**9
HEAD_SIZE = 68
TICK = model.EventClass(0, "tick", (Field("n", model.U32), Field("note", model.String())))
TOCK = model.EventClass(1, "tock", (Field("n", model.S64),))
FAULTS = model.Counter("perf_cpu_faults", "page-faults", "cpu", "perf_event")


def describe(folder, events=(TICK, TOCK)):
    folder.mkdir(parents=True, exist_ok=True)
    context = (Field(FAULTS.field, model.U64),)
    layout = model.Layout("kernel", model.CPU_PACKET_CONTEXT, context, tuple(events), (FAULTS,))
    metadata.publish(folder, metadata.render(layout, Clock("2a6422d0-6cee-11e0-8c08-cb07d7b3a564", EPOCH)))
    return folder


def event(id_, time, payload, faults=0):
    return struct.pack("<HQQ", id_, time, faults) + payload


def tick(time, note=b"", faults=0):
    """An event whose `n` is its time."""
    return event(TICK.id, time, struct.pack("<I", time % 2**32) + note + b"\0", faults)


def tock(time):
    return event(TOCK.id, time, struct.pack("<q", -time))


def packet(events, sequence=0, discarded=0, cpu=0, padding=0):
    begin, end = (struct.unpack_from("<Q", events[i], 2)[0] for i in (0, -1))
    body = b"".join(events)
    size = HEAD_SIZE + len(body)
    fields = (model.MAGIC, 0, cpu, begin, end, size * 8, (size + padding) * 8, discarded, sequence, cpu)
    return struct.pack("<IIQQQQQQQI", *fields) + body + bytes(padding)


def ticks(count=3, each=10):
    """Packets of ticks at the times 0, 1, 2 and so on."""
    return [packet([tick(n * each + i) for i in range(each)], sequence=n) for n in range(count)]


def write(folder, *streams, events=(TICK, TOCK)):
    describe(folder, events)
    for number, packets in enumerate(streams):
        (folder / f"stream_{number}").write_bytes(b"".join(packets))
    return folder


def bare(folder, fields, data=b"", before=""):
    """A trace with no packets and no clock, whose one event has some TSDL as its fields."""
    folder.mkdir(exist_ok=True)
    (folder / "metadata").write_text(
        "/* CTF 1.8 */ typealias integer { size = 8; } := u8; typealias integer { size = 64; } := u64;\n"
        "trace { major = 1; minor = 8; byte_order = le; };\n"
        f"{before} event {{ name = e; fields := struct {{ {fields} }}; }};"
    )
    (folder / "stream").write_bytes(data)
    return folder
