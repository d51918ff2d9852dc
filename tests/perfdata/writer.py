"""Write perf.data files by hand, for what this machine's perf cannot record."""

import struct

import zstandard

IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID, RAW, BRANCH_STACK = (
    1 << n for n in range(12)
)
REGS_USER, STACK_USER, IDENTIFIER = 1 << 12, 1 << 13, 1 << 16
EVERY_FIELD = (1 << 24) - 1
USUAL = IDENTIFIER | IP | TID | TIME | CPU | PERIOD
KERNEL_MARK, USER_MARK = 2**64 - 128, 2**64 - 512
GROUP_WITH_IDS = 31
X86_REGISTERS = 0xFF0FFF

FORMAT = """name: knock
ID: 77
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;

\tfield:pid_t pid;\toffset:4;\tsize:4;\tsigned:1;
\tfield:char door[4];\toffset:8;\tsize:4;\tsigned:0;
\tfield:__data_loc char[] who;\toffset:12;\tsize:4;\tsigned:0;
\tfield:__rel_loc u16[] taps;\toffset:16;\tsize:4;\tsigned:0;
\tfield:u16 pair[2];\toffset:20;\tsize:4;\tsigned:0;

print fmt: "%d", REC->pid
"""
KNOCK = {"house_pid": -5, "door": "back", "who": "me", "_taps_length": 2, "taps": [3, 400], "pair": [1, 2]}


class Writer:
    """Event number N has the id N + 100."""

    def __init__(self, sample_type=USUAL, events=((1, 0),), order="<"):
        self.type, self.events, self.order = sample_type, events, order
        self.data = b""
        self.features = {3: self.text("there"), 6: self.text("x86_64")}

    def pack(self, form, *values):
        return struct.pack(self.order + form, *values)

    def text(self, text):
        return self.pack("I64s", 64, text.encode())

    def record(self, kind, body=b"", misc=2):
        body += bytes(-len(body) % 8)
        self.data += self.pack("IHH", kind, misc, 8 + len(body)) + body

    def _chosen(self, *pieces):
        """Join the pieces whose bits are in the sample type."""
        return b"".join(piece for bit, piece in pieces if self.type & bit)

    def side(self, kind, body, time, tid=7, cpu=0, misc=2):
        """Add a record that is not a sample. `kind` is its PERF_RECORD_* number."""
        word = lambda value: self.pack("Q", value)  # noqa: E731
        trailer = self._chosen(
            (TID, self.pack("II", tid, tid)),
            (TIME, word(time)),
            *((bit, word(100)) for bit in (ID, STREAM_ID)),
            (CPU, self.pack("II", cpu, 0)),
            (IDENTIFIER, word(100)),
        )
        self.record(kind, body + bytes(-len(body) % 8) + trailer, misc)

    def name(self, time, name, tid=7, is_exec=False):
        self.side(3, self.pack("II", tid, tid) + name.encode() + b"\0", time, tid, misc=is_exec << 13)

    def fork(self, time, child, parent):
        self.side(7, self.pack("IIIIQ", child, parent, child, parent, time), time, parent, misc=0)

    def map(self, time, path, start=0x1000, size=0x1000, pid=7, offset=0, inode=0):
        body = self.pack("iiQQQ8xQ8xII", pid, pid, start, size, offset, inode, 5, 2) + path.encode() + b"\0"
        self.side(10, body, time, pid % 2**32)

    def lost(self, time, count, cpu=0):
        self.side(2, self.pack("QQ", 100, count), time, cpu=cpu)

    def end_round(self):
        self.record(68)

    def sample(
        self, time, ip=0x1234, tid=7, cpu=0, period=10, event=0, counts=(), chain=(), stack=bytes(8), sp=0
    ):
        words = lambda *values: self.pack(f"{len(values)}Q", *values)  # noqa: E731
        readings = [word for n, count in enumerate(counts) for word in (count, 100 + n, 0)]
        raw = self.pack("HHi4sIIHHHH8s", 77, 0, -5, b"back", 3 << 16 | 28, 4 << 16 | 4, 1, 2, 3, 400, b"me")
        body = self._chosen(
            (IDENTIFIER, words(100 + event)),
            (IP, words(ip)),
            (TID, self.pack("II", tid, tid)),
            (TIME, words(time)),
            (ADDR, words(0xADD)),
            *((bit, words(100 + event)) for bit in (ID, STREAM_ID)),
            (CPU, self.pack("II", cpu, 0)),
            (PERIOD, words(period)),
            (READ, words(len(counts), 1, 1, *readings)),
            (CALLCHAIN, words(len(chain), *chain)),
            (RAW, self.pack("I", len(raw)) + raw),
            (BRANCH_STACK, words(2, 0xA, 0xB, 0, 0xC, 0xD, 0)),
            (REGS_USER, words(2, *[0] * 6, sp, sp, ip, *[0] * 11)),
            (STACK_USER, words(len(stack)) + stack + words(len(stack))),
            *((1 << bit, words(bit)) for bit in (14, 15, 17)),
            (1 << 18, words(2, 0, 0)),
            *((1 << bit, words(bit)) for bit in (19, 21, 22, 23)),
            (1 << 20, words(8, 0)),
        )
        self.record(9, body)

    def describe_tracepoint(self):
        sized = lambda text: self.pack("Q", len(text)) + text.encode()  # noqa: E731
        self.features[1] = (
            b"\x17\x08Dtracing0.6\0"
            + self.pack("BBI", self.order == ">", 8, 4096)
            + (b"header_page\0" + sized("") + b"header_event\0" + sized(""))
            + (self.pack("II", 0, 1) + b"house\0" + self.pack("I", 1) + sized(FORMAT))
            + bytes(16)
        )

    def compress(self, piece=1000):
        packed, self.data = zstandard.compress(self.data), b""
        for at in range(0, len(packed), piece):
            self.record(83, self.pack("Q", len(packed[at : at + piece])) + packed[at : at + piece])

    def _attrs(self):
        sample_id_all = bytes([0, 0, 0x20 if self.order == ">" else 0x04])
        for type_, config in self.events:
            head = self.pack("IIQQQQ8s", type_, 104, config, 10, self.type, GROUP_WITH_IDS, sample_id_all)
            yield head + self.pack("24xQQ8xQ", 8, X86_REGISTERS, 3)

    def as_file(self):
        count, features = len(self.events), dict(sorted(self.features.items()))
        ids = self.pack(f"{count}Q", *range(100, 100 + count))
        attrs = b"".join(attr + self.pack("QQ", 104 + 8 * n, 8) for n, attr in enumerate(self._attrs()))
        start = 104 + len(ids) + len(attrs)
        at, table = start + len(self.data) + 16 * len(features), b""
        for section in features.values():
            table += self.pack("QQ", at, len(section))
            at += len(section)
        places = (104, 120, 104 + len(ids), len(attrs), start, len(self.data))
        head = self._magic() + self.pack("6Q16xQ24x", *places, sum(1 << bit for bit in features))
        return head + ids + attrs + self.data + table + b"".join(features.values())

    def as_pipe(self):
        head = Writer(order=self.order)
        for n, attr in enumerate(self._attrs()):
            head.record(64, attr + self.pack("Q", 100 + n))
        for feature, section in self.features.items():
            head.record(
                *(
                    (66, self.pack("I", len(section)))
                    if feature == 1
                    else (80, self.pack("Q", feature) + section)
                )
            )
            head.data += section if feature == 1 else b""
        return self._magic() + self.pack("Q", 16) + head.data + self.data

    def _magic(self):
        return b"PERFILE2" if self.order == "<" else b"2ELIFREP"
