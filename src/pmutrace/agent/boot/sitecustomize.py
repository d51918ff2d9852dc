"""Make an unmodified program join its recording, after running the user's own sitecustomize.

`record` puts this folder on PYTHONPATH. Any version of Python may find it there, so the syntax is old.
"""

import os
import sys


def _leave_note(error):  # type: (BaseException) -> None
    """Leave a note for the summary, as the tracer would if it could be imported."""
    text = (
        "%s cannot import pmutrace (%s), so nothing of it was recorded; install pmutrace for that interpreter"
    )
    folder, prefix = os.path.split(os.environ.get("PMUTRACE_NOTES", ""))
    if not folder:
        return
    folder = os.path.join(folder, "ust", str(os.geteuid()))
    try:
        if not os.path.isdir(folder):
            os.makedirs(folder)
        with open(os.path.join(folder, prefix + sys.executable.replace("/", "_")[-200:]), "w") as file:
            file.write(text % (sys.executable, error))
    except Exception:
        pass


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        try:
            __import__("pmutrace")
        except Exception as error:
            _leave_note(error)


_start()
