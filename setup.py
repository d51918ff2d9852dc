"""Build one extension module from each folder of C files under ``_native``."""

import os
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("native")

setup(
    options={"build_ext": {"parallel": os.cpu_count()}},
    ext_modules=[
        Extension(
            f"pmutrace._native.{folder.name}",
            sources=sorted(map(str, folder.glob("*.c"))),
            depends=sorted(map(str, [*folder.glob("*.h"), *NATIVE.glob("include/*.h")])),
            include_dirs=[str(NATIVE / "include")],
            define_macros=[("PY_SSIZE_T_CLEAN", None)],
            extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden"],
        )
        for folder in sorted({source.parent for source in NATIVE.glob("*/*.c")})
    ],
)
