"""System calls that Python's os module lacks."""

SYS_bpf: int
SYS_fsconfig: int
SYS_fsmount: int
SYS_fsopen: int
SYS_ioctl: int
SYS_memfd_create: int
SYS_perf_event_open: int

def call(number: int, /, *arguments: int | bytes | bytearray) -> int:
    """Make a system call without the GIL, passing buffers by address. A failure raises OSError."""

def address_of(buffer: bytes | bytearray, /) -> int:
    """The address of a buffer's bytes. It is valid until the buffer is freed or resized."""
