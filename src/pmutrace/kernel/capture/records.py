"""The records that the capturing programs send. native/include/captures.h has them as C structures."""

import struct

# Every record begins with a ticket (4 bytes), a zero where an event has its size (2), and its type (2).
TICKET, ZERO, TYPE = 0, 4, 6
CAPTURE, DEFINITION, NO_ROOM = 1, 2, 3
HEAD_SIZE = 8
LARGEST = 65000  # A perf record has under 64 KiB.

# A capture continues with these fields. Python frames, kernel addresses and the stack copy follow them.
PID = 8  # 4 bytes, as the recorder numbers it
PYTHON_END, FLAGS = 12, 13  # 1 byte each
PYTHON_COUNT, KERNEL_COUNT = 14, 16  # 2 bytes each
COPY_SIZE = 20  # 4 bytes
IP, SP, FP, LR, COPY_ADDRESS = range(24, 64, 8)
CAPTURE_SIZE = 64
WHOLE, CUT, BROKEN = range(3)
UNSURE = 1  # The program could not tell whether the process runs Python.
NO_REGISTERS = 2
IS_LOADING = 4  # The program is still starting, so no Python code has run.

CODE, INSTRUCTION, ENTRY = 0, 8, 16
FRAME_SIZE = 24
MAX_FRAMES = 800
MAX_KERNEL_FRAMES = 127

# A definition describes a code object. Its name, its file and its line table follow these fields.
DEFINED = struct.Struct("<8xQiHHHBB4x")
ID, FIRST_LINE, NAME_SIZE, FILE_SIZE, LINES_SIZE, NAME_KIND, FILE_KIND = 8, 16, 20, 22, 24, 26, 27
MAX_TEXT, MAX_LINES = 4096, 56000
