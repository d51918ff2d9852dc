"""Read packet headers without pmutrace's reader, and judge them as Trace Compass does."""

import re
import struct
from typing import NamedTuple


class Packet(NamedTuple):
    begin: int
    end: int
    has_events: bool
    discarded: int


def _header_size(metadata):
    scopes = re.findall(
        r"packet\.(?:header|context) := struct \{(.*?)\n\t\};", metadata.read_text(), re.DOTALL
    )
    return sum(int(bits) for scope in scopes for bits in re.findall(r"\{ size = (\d+);", scope)) // 8


def packets_in(path):
    header_size, data, offset = _header_size(path.with_name("metadata")), path.read_bytes(), 0
    while offset < len(data):
        begin, end, content_bits, packet_bits, discarded = struct.unpack_from("<16x5Q", data, offset)
        yield Packet(begin, end, content_bits // 8 > header_size, discarded)
        offset += packet_bits // 8


def stream_files(trace):
    folders = [path.parent for path in trace.rglob("metadata") if not path.parent.name.startswith(".")]
    return [path for folder in folders for path in folder.glob("[!.]*") if path.name != "metadata"]


def loss_that_viewers_see(trace):
    """Check that no file has an event or a loss in or after an empty packet, other than its first."""
    lost = {}
    for path in stream_files(trace):
        packets = list(packets_in(path))
        times = [time for packet in packets for time in (packet.begin, packet.end)]
        assert times == sorted(times), path
        assert [packet.discarded for packet in packets] == sorted(packet.discarded for packet in packets), (
            path
        )
        if any(packet.has_events for packet in packets):
            cut = next((at for at in range(1, len(packets)) if not packets[at].has_events), len(packets))
            assert not any(packet.has_events for packet in packets[cut:]), path
            assert packets[cut - 1].discarded == packets[-1].discarded, path
        if packets:
            stream = path.parent, path.read_bytes()[8:16]  # The files of one stream share an instance id.
            lost[stream] = max(lost.get(stream, 0), packets[-1].discarded)
    assert lost
    return sum(lost.values())
