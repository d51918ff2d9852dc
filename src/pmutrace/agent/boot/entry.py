"""Make a running program join a recording, without any change that the program could see.

session/entering.py appends a call of `enter` to this text. The program's main thread then runs it between
two of its own instructions, so nothing may be printed or raised here.
"""

import sys
import time


def _import(package):  # type: (str) -> None
    """Import the program's own pmutrace. If it has none, use the recorder's, if that fits this Python."""
    try:
        __import__("pmutrace._native.tracer")
    except ImportError:
        machinery = sys.modules["_frozen_importlib_external"]
        suffix = machinery.EXTENSION_SUFFIXES[0]
        posix, extension = sys.modules["posix"], f"{package}/_native/tracer{suffix}"
        if "pmutrace" in sys.modules or not posix.access(extension, posix.R_OK):
            raise
        spec = machinery.spec_from_file_location("pmutrace", f"{package}/__init__.py")
        sys.modules["pmutrace"] = module = sys.modules["_frozen_importlib"].module_from_spec(spec)
        spec.loader.exec_module(module)


def _join(package, board):  # type: (str, bytes) -> None
    modules, finders, places = set(sys.modules), list(sys.meta_path), set(sys.path_importer_cache)
    try:
        _import(package)
        sys.modules["pmutrace._native.tracer"].refresh(board)
    finally:
        for name in set(sys.modules) - modules:
            if name.partition(".")[0] in ("pmutrace", "gc"):
                del sys.modules[name]
        for place in set(sys.path_importer_cache) - places:
            del sys.path_importer_cache[place]
        for finder in [each for each in sys.meta_path if each not in finders]:
            if type(finder).__module__.startswith("pmutrace."):
                sys.meta_path.remove(finder)


def enter(package, board, reply, deadline):  # type: (str, bytes, str, float) -> list[int]
    """Join, and write the outcome to `reply`. Returns the signals that were caught here, to be sent again."""
    posix = sys.modules["posix"]
    try:
        if time.clock_gettime(time.CLOCK_MONOTONIC) > deadline:
            return []
        # The recorder removes the file when it stops waiting.
        descriptor = posix.open(reply, posix.O_WRONLY | posix.O_CLOEXEC)
        try:
            try:
                _join(package, board)
                answer = "joined"
            except Exception as error:
                answer = f"{sys.executable} cannot import pmutrace ({error})"
            posix.write(descriptor, answer.encode(errors="replace") + b"\0")
        finally:
            posix.close(descriptor)
    except KeyboardInterrupt:
        return [2]  # SIGINT
    except Exception:
        pass
    return []
