"""Safe access to the files that a traced process has written, which may belong to another user.

Nothing here follows a symbolic link, blocks on a pipe, or uses a file that could be a hard link to someone
else's file.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import struct
from collections.abc import Iterator

from pmutrace._native.tracer import STATE_VERSION
from pmutrace.agent import files
from pmutrace.trace import model
from pmutrace.tuples import NamedTuple

MAX_METADATA = 64 << 20

_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
_PACKET = struct.Struct("<II6Q")
HEADER_SIZE = _PACKET.size


class State(NamedTuple):
    """The `struct stream_state` of native/core/stream.h."""

    version: int
    orders: int
    progress: int
    pending: int
    lost: int
    removed_files: int
    slot_size: int
    slot_count: int
    claimed: int
    begun: int
    first_file: int | None = None  # Older releases do not write this, and their streams cannot be cut.

    @property
    def is_appending(self) -> bool:
        """Whether the writer is in the middle of an event."""
        return self.progress % 2 == 1

    @property
    def is_ring(self) -> bool:
        return self.slot_size != 0

    @property
    def is_cut(self) -> bool:
        """Whether the recorder has ordered a cut that the writer has not carried out yet."""
        return bool(self.orders >> 8 & 1)


class Packet(NamedTuple):
    """The header of a CTF packet. Its sizes are in bits."""

    magic: int
    stream_id: int
    stream_instance_id: int
    begin: int
    end: int
    content_size: int
    packet_size: int
    discarded: int

    def pack(self) -> bytes:
        return _PACKET.pack(*self)


class File:
    """An open stream file or state file."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __enter__(self) -> File:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.fd)

    def size(self) -> int:
        return os.fstat(self.fd).st_size

    def read(self, size: int, offset: int = 0) -> bytes:
        return os.pread(self.fd, max(0, min(size, self.size() - offset)), offset)

    def write(self, data: bytes, offset: int = 0) -> None:
        while data:
            written = os.pwrite(self.fd, data, offset)
            data, offset = data[written:], offset + written

    def state(self) -> State:
        data = os.pread(self.fd, 8 * len(State._fields), 0)
        words = struct.unpack_from(f"<{len(data) // 8}Q", data)
        if len(words) < len(State._fields) - 1 or words[0] != STATE_VERSION:
            raise OSError(errno.EINVAL, "its state is damaged, or from another version of pmutrace")
        return State(*words)

    def seal(self) -> None:
        self.write(b"\1", State._fields.index("orders") * 8)

    def cut(self) -> None:
        self.write(b"\1", State._fields.index("orders") * 8 + 1)

    def has_writer(self) -> bool:
        """A writer holds a shared lock on its state file for as long as it has the file mapped."""
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self.fd, fcntl.LOCK_UN)
        return False

    def packets(self, offset: int = 0, end: int | None = None) -> Iterator[tuple[int, Packet]]:
        """Each packet's offset and header, up to the first that is not valid."""
        end = self.size() if end is None else end
        while len(data := os.pread(self.fd, HEADER_SIZE, offset)) == HEADER_SIZE:
            packet = Packet(*_PACKET.unpack(data))
            fits = 8 * HEADER_SIZE <= packet.content_size <= packet.packet_size <= 8 * (end - offset)
            if packet.magic != model.MAGIC or not fits:
                return
            yield offset, packet
            offset += packet.packet_size // 8

    def latest_end(self, offset: int, packet: Packet) -> int:
        """Return an end time that covers all events of `packet`, which is at `offset`.

        Its header may have been read while the writer was adding an event, so it is read again.
        """
        _, again = next(self.packets(offset), (offset, packet))
        return max(packet.end, again.end)


class Folder:
    """An open folder. All names are looked up relative to its descriptor."""

    def __init__(self, path: str, parent: Folder | None = None) -> None:
        self.name = os.path.basename(path)
        self.fd: int = os.open(
            path, os.O_RDONLY | os.O_DIRECTORY | _FLAGS, dir_fd=parent.fd if parent else None
        )
        self._status = os.fstat(self.fd)
        # Root's programs write in such a folder, so that they can continue after they have given up root.
        self.is_open_to_all = bool(self._status.st_mode & stat.S_IWOTH)

    def __enter__(self) -> Folder:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.fd)

    def names(self) -> list[str]:
        return sorted(os.listdir(self.fd))

    def folders(self) -> Iterator[Folder]:
        for name in self.names():
            try:
                folder = Folder(name, self)
            except OSError:
                continue
            with folder:
                yield folder

    def stream_names(self) -> list[str]:
        """The files of a stream, oldest first."""
        names = [name for name in self.names() if name[0] != "." and name != files.METADATA]
        return sorted(names, key=lambda name: (len(name), name))

    def open(self, name: str, flags: int = os.O_RDONLY) -> File:
        fd = os.open(name, flags | _FLAGS, dir_fd=self.fd)
        status = os.fstat(fd)
        is_theirs = status.st_nlink == 1 if self.is_open_to_all else status.st_uid == self._status.st_uid
        if not (stat.S_ISREG(status.st_mode) and is_theirs):
            os.close(fd)
            raise OSError(errno.EPERM, f"{name} is not a plain file of the folder's owner")
        return File(fd)

    def read(self, name: str, limit: int) -> bytes:
        with self.open(name) as file:
            return file.read(limit)

    def create(self, name: str) -> File:
        return File(os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL | _FLAGS, 0o600, dir_fd=self.fd))

    def make_folder(self, name: str) -> Folder:
        os.mkdir(name, 0o700, dir_fd=self.fd)
        return Folder(name, self)

    def make_like(self, model: Folder) -> Folder:
        """Create or open a folder in this one, with the same name, owner and mode as `model`."""
        if not os.access(model.name, os.F_OK, dir_fd=self.fd, follow_symlinks=False):
            os.mkdir(model.name, 0o700, dir_fd=self.fd)
        folder = Folder(model.name, self)
        if folder._status.st_uid != model._status.st_uid:
            os.fchown(folder.fd, model._status.st_uid, -1)
        os.fchmod(folder.fd, stat.S_IMODE(model._status.st_mode))
        return folder

    def replace(self, name: str, content: bytes) -> None:
        """Write a file atomically, and give it to the folder's owner."""
        with self.create(draft := f".new-{os.urandom(4).hex()}") as file:
            file.write(content)
            if (owner := os.fstat(self.fd).st_uid) != os.geteuid():
                os.fchown(file.fd, owner, -1)
        self.rename(draft, name)

    def move(self, name: str, target: Folder) -> None:
        os.rename(name, name, src_dir_fd=self.fd, dst_dir_fd=target.fd)

    def make_private(self) -> None:
        """Make the folder and its regular files private to this user, and remove anything else in it."""
        os.fchown(self.fd, os.geteuid(), os.getegid())
        os.fchmod(self.fd, 0o700)
        for name in self.names():
            try:
                with self.open(name) as file:
                    os.fchown(file.fd, os.geteuid(), os.getegid())
                    os.fchmod(file.fd, 0o600)
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ELOOP):
                    raise
                self.unlink(name)

    def rename(self, name: str, new_name: str) -> None:
        os.rename(name, new_name, src_dir_fd=self.fd, dst_dir_fd=self.fd)

    def unlink(self, name: str) -> None:
        os.unlink(name, dir_fd=self.fd)

    def remove(self, folder: Folder) -> None:
        """Remove a folder of files. The metadata goes first, so that the rest is not taken for a trace."""
        for name in sorted(folder.names(), key=lambda name: name != files.METADATA):
            folder.unlink(name)
        os.rmdir(folder.name, dir_fd=self.fd)


def users_in(output: str) -> Iterator[Folder]:
    """The folder of each user under ``output/ust``."""
    try:
        domain = Folder(f"{output}/ust")
    except OSError:
        return
    with domain:
        yield from domain.folders()


def states_in(folder: Folder, token: str, flags: int) -> Iterator[tuple[str, File]]:
    """The suffix and the state of each stream that a process has made for a run."""
    prefix = files.state_prefix(token)
    for name in folder.names():
        if not name.startswith(prefix):
            continue
        try:
            state = folder.open(name, flags)
        except OSError:
            continue
        with state:
            if state.size() > 8:
                yield name.removeprefix(prefix), state
