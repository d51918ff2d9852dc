"""Build the tracer's core as a static library, and an extension module from each other folder of native/."""

import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("native")
CORE = NATIVE / "core"
NAMES = {"python": "tracer"}  # Other extensions are named as their folders are.
FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden", "-D_GNU_SOURCE="]
# The library that native programs preload. Its thread-local variables and its calls must never need the
# loader, which allocates and takes locks.
COMPILE = {"preload": ["-ftls-model=initial-exec", "-D_GNU_SOURCE="]}
LINK = {"preload": ["-Wl,-z,now", "-Wl,-z,nodelete", "-pthread", "-ldl"]}


def files(folder: Path, pattern: str) -> list[str]:
    return sorted(map(str, folder.rglob(pattern)))


class BuildWithCore(build_ext):
    def run(self) -> None:
        self.run_command("build_clib")
        super().run()


core = {
    "sources": files(CORE, "*.c"),
    "obj_deps": {"": files(CORE, "*.h")},
    "include_dirs": [str(CORE)],
    "cflags": FLAGS,
}
extensions = [
    Extension(
        f"pmutrace._native.{NAMES.get(folder.name, folder.name)}",
        sources=files(folder, "*.c"),
        depends=[*files(folder, "*.h"), *files(NATIVE / "include", "*.h"), *files(CORE, "*.[ch]")],
        include_dirs=[str(NATIVE / "include"), str(CORE), str(NATIVE / "python")],
        define_macros=[("PY_SSIZE_T_CLEAN", None)],
        extra_compile_args=[flag for flag in FLAGS if not flag.startswith("-D")]
        + COMPILE.get(folder.name, []),
        extra_link_args=LINK.get(folder.name, []),
    )
    for folder in sorted({source.parent for source in NATIVE.glob("*/*.c")} - {CORE})
]
setup(
    options={"build_ext": {"parallel": os.cpu_count()}},
    cmdclass={"build_ext": BuildWithCore},
    libraries=[("pmutrace", core)],
    ext_modules=extensions,
)
