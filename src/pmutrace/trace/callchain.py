"""The values in a `callchain` that are not addresses. No processor has memory in this range."""

_FIRST = 1 << 63

# These values mark where frames are missing. native/unwind/lookup.h has the same ones.
NATIVE_CUT, NATIVE_BROKEN, PYTHON_CUT, PYTHON_BROKEN = (_FIRST | number for number in (1, 2, 3, 4))
CUT_NAME, BROKEN_NAME = "[cut]", "[broken]"

# Each value stands for one line of one Python function, and means the same in all processes.
PYTHON_FRAMES = range(_FIRST | 16, _FIRST | 1 << 32)
