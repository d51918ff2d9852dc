"""What every generated program keeps in its lasting registers and on its stack."""

from pmutrace.kernel.bpf.assembler import R6, R7, R8, R9

ARGUMENTS = R6  # what the kernel passed: a tracepoint's record, its arguments, or the registers at a probe
CURRENT = R7  # the running task
RECORD = R8  # the space reserved in the ring
CURSOR = R9  # RECORD, plus the bytes so far whose number is known only at run time

# Offsets from the stack's top, 8 bytes each unless marked.
SCRATCH = -16  # 16 bytes, for helpers to fill
SAVED = -48  # 32 bytes, for a value to keep across its own helper calls
SLOT = -56  # this CPU's state in the channel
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
READY = TEXT - 24  # six 4-byte contexts, worked out once for all the variants of a program
FETCHED = READY - 8  # a member of a task, where a helper has to read it
