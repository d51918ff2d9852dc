"""The words of a `callchain` that are no addresses. They lie where no processor has memory."""

_FIRST = 1 << 63

# A mark stands where frames are missing. native/unwind/lookup.h has the same words.
NATIVE_CUT, NATIVE_BROKEN, PYTHON_CUT, PYTHON_BROKEN = (_FIRST | number for number in (1, 2, 3, 4))
CUT_NAME, BROKEN_NAME = "[cut]", "[broken]"

# One for each line of each function, in all processes.
PYTHON_FRAMES = range(_FIRST | 16, _FIRST | 1 << 32)
