"""Read a file that is not trusted, without blocking and without using much memory."""

import errno
import os
import stat


def read(path: str, limit: int) -> bytes:
    """Raises OSError on failure, and also if it is not a regular file or is larger than `limit` bytes."""
    with open(
        path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
    ) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "it is not a plain file", path)
        if status.st_size > limit:
            raise OSError(errno.EFBIG, f"it is larger than the limit of {limit >> 20} MiB", path)
        return file.read(status.st_size)
