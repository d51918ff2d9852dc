"""Make an unmodified program join its recording, then step aside for the user's own sitecustomize.

`record` puts this folder on PYTHONPATH, where any version of Python may find it.
"""

import os
import sys


def _explain(error):  # type: (BaseException) -> None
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
            _explain(error)


_start()
