"""The registers and stack slots that have a fixed use in every generated program."""

from pmutrace.kernel.bpf.assembler import R6, R7, R8, R9

ARGUMENTS = R6  # what the kernel passed: a tracepoint's record, its arguments, or the registers at a probe
CURRENT = R7  # the running task
RECORD = R8  # the space reserved in the ring
CURSOR = R9  # RECORD plus the sizes of the variable-length fields that were written so far

# Offsets from the top of the stack. Each slot has 8 bytes unless its comment says otherwise.
SCRATCH = -16  # 16 bytes, for helpers to fill
SAVED = -48  # 32 bytes, where the code of one value keeps things across its helper calls
SLOT = -56  # points to this CPU's slot in the channel's state (see buffers.py)
RING = -64
CPU = -66  # 2 bytes
FAULTED = -68  # 2 bytes: whether a system call has a string that is not in memory
SEQUENCE = -72  # 4 bytes
TRIES = -80
SUBJECT = -88  # what the event is about: a task, or a system call's row in its table
MAX_COUNTERS = 16
COUNTERS = SUBJECT - 8 * MAX_COUNTERS
MAX_OPERANDS = 16
OPERANDS = COUNTERS - 8 * MAX_OPERANDS  # a filter's partial results
TEXT_SIZE = 136
TEXT = OPERANDS - TEXT_SIZE  # a piece of a string that a filter looks at
READY = TEXT - 24  # six 4-byte contexts, which are computed once for all the variants of a program
FETCHED = READY - 8  # a member of a task, on kernels where a helper has to read it
