"""Hand the logging module to the tracer as soon as the program has imported it."""

import sys

from pmutrace._native import tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_machinery = sys.modules["_frozen_importlib_external"]


def watch() -> None:
    if "logging" in sys.modules:
        tracer.watch_logging(sys.modules["logging"])
    else:
        sys.meta_path.insert(0, _LoggingFinder())


class _LoggingFinder:
    """An import hook that leaves the import of `logging` as it is, and tells the tracer when it is done."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: object = None
    ) -> "ModuleSpec | None":
        if name != "logging":
            return None
        spec: ModuleSpec | None = _machinery.PathFinder.find_spec(name, path)
        if spec is None or spec.loader.__class__ is not _machinery.SourceFileLoader:
            return None
        loader = spec.loader
        assert loader

        def exec_module(module: "ModuleType") -> None:
            del loader.__dict__["exec_module"]
            loader.exec_module(module)
            tracer.watch_logging(module)

        loader.__dict__["exec_module"] = exec_module
        return spec
