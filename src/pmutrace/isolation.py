"""A private import system, for our code that runs inside someone else's program.

`load` gives a copy of a module that the program cannot see or change. Whatever that module imports is such a
copy too, and comes from this package or from the interpreter's own library, never from `sys.path`. So the
program's mocks do not reach our code, and its own `struct.py` is neither used nor replaced. Modules need no
special style for this. A test that replaces one of our functions must do so in the copy that `load` gives.
In a frozen program, `load` gives the program's own modules.

This file may import only the modules that every interpreter has loaded when it starts.
"""

import _imp
import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NATIVE = "pmutrace._native."
# `pmutrace.__getattr__` puts it in place, so that importlib does not run under the program's mocks.
_native = sys.modules.get(_NATIVE + "isolation") or __import__(_NATIVE + "isolation", fromlist=["*"])

_Module = sys.__class__
_IMMUTABLE_TYPE = 1 << 8
_SUFFIX = _native.original_names(_imp)["extension_suffixes"]()[0]
_OUR_FOLDER = sys.modules["pmutrace"].__path__[0].rpartition("/")[0]
_LIBRARY = sys._stdlib_dir or ""  # type: ignore[attr-defined]
_EXTENSIONS = f"{sys.base_exec_prefix}/{sys.platlibdir}/{_LIBRARY.rpartition('/')[2]}/lib-dynload"
# _json looks for its exception in the program's `json`. The library works without it.
_REFUSED = ("_json",)
# A frozen program keeps its modules in an archive, which only its own import system can read.
_HAS_FILES = all(
    _native.original_names(sys.modules["posix"])["access"](path, 0)
    for path in (f"{_OUR_FOLDER}/pmutrace/isolation.py", f"{_LIBRARY}/os.py")
)

program_modules = sys.modules
_modules: "dict[str, Any]" = {}
_unfinished: "set[str]" = {*()}
_locks: "dict[int, Any]" = {}  # By process: a fork may copy a lock that another thread holds.


def _original_types(module_name: str, names: "dict[str, Any]") -> "dict[str, Any]":
    """The C types among a module's names, such as `range`, even if the program has replaced them."""
    kinds: list[type] = ().__class__.__mro__[-1].__subclasses__()
    return {
        kind.__name__: kind
        for kind in kinds
        if kind.__flags__ & _IMMUTABLE_TYPE and kind.__name__ in names and kind.__module__ == module_name
    }


_BUILTINS: "dict[str, Any]" = _native.original_names(builtins)
_BUILTINS |= _original_types("builtins", _BUILTINS)
# The functions below use these builtins, which the program cannot replace.
__builtins__ = _BUILTINS  # type: ignore[assignment]


class _MatchesNothing(Exception):
    pass


class _Builtins({}.__class__):  # type: ignore[misc]
    """The builtins of private modules, which keep `except OSError` from hiding the program's exceptions.

    A signal handler of the program can raise any exception at any point in our code. Python looks up the
    class in an `except` clause only after the exception is raised. This dictionary has no exception classes,
    so that look-up calls `__missing__`. If the program's code raised the exception, `__missing__` returns a
    class that does not match it.
    """

    __missing__ = _native.exception_finder(_BUILTINS, _MatchesNothing)


@_native.with_spare_frames  # type: ignore[untyped-decorator]
def load(name: str) -> "Any":
    """The private copy of a module of pmutrace or of the standard library."""
    if not _HAS_FILES:
        return __import__(name, fromlist=["__name__"])
    process = _modules["posix"].getpid()
    with _locks.get(process) or _first_lock(process):
        if name not in _modules:
            parent, _, child = name.rpartition(".")
            package = load(parent) if parent else None
            if name not in _modules:
                _create(name)
            if package:
                setattr(package, child, _modules[name])
        return _modules[name]


def share(modules: "dict[str, dict[str, Any]]") -> None:
    """Let private code use these modules of the program, each given as a copy of its names."""
    for name in modules.keys() - _modules.keys():
        _modules[name] = _module_of(name, modules[name])


def program_import(name: str) -> "Any":
    """The program's own copy of a module, for private code that must act on the program's state."""
    return program_modules.get(name) or __import__(name)


def new(module: str, name: str) -> object:
    """An empty object of a private class. pickle can find this function by name, but not the class."""
    return object.__new__(getattr(load(module), name))


def _first_lock(process: int) -> "Any":
    lock = _modules["_thread"].RLock()
    with lock:
        if _locks.setdefault(process, lock) is lock:
            # The thread that was loading these in the parent process does not exist here.
            while _unfinished:
                _modules.pop(_unfinished.pop(), None)
    return _locks[process]


def _import(name: str, scope: "Any" = None, _: object = None, fromlist: "Any" = (), level: int = 0) -> "Any":
    if level:
        name = f"{scope['__package__'].rsplit('.', level - 1)[0]}.{name}".rstrip(".")
    module = load(name)
    if not fromlist:
        return load(name.partition(".")[0])
    for child in fromlist:
        if child != "*" and child not in vars(module) and "__path__" in vars(module):
            setattr(module, child, load(f"{name}.{child}"))
    return module


def _module_of(name: str, names: "dict[str, Any]") -> "Any":
    module = _Module(name)
    # pyfakefs knows the modules to replace by their names.
    module.__dict__.update(names, __name__=f"private {name}")
    return module


class _Spec:
    """What `_imp` needs to know to make a C module."""

    def __init__(self, name: str, origin: str = "") -> None:
        self.name, self.origin = name, origin


def _create(name: str) -> None:
    path = f"{_OUR_FOLDER if name.startswith('pmutrace.') else _LIBRARY}/{name.replace('.', '/')}"
    if name in _REFUSED:
        raise ModuleNotFoundError(f"pmutrace does not use {name!r}", name=name)
    if _imp.is_builtin(name):
        _modules[name] = _built_in(name)
    elif _imp.is_frozen(name):
        _run(name, _imp.get_frozen_object(name), f"{path}.py")
    elif name.startswith(_NATIVE):
        # There is one copy of each, since they keep state for the whole process.
        module = program_modules.get(name) or _extension(name, path + _SUFFIX)
        _modules[name] = program_modules.setdefault(name, module)
    elif source := _first_file(f"{path}/__init__.py", f"{path}.py"):
        _run(
            name, _modules["_frozen_importlib_external"].SourceFileLoader(name, source).get_code(name), source
        )
    elif library := _first_file(f"{_EXTENSIONS}/{name}{_SUFFIX}"):
        _modules[name] = _extension(name, library)
    else:
        raise ModuleNotFoundError(f"no module {name!r} in {_LIBRARY}", name=name)


def _first_file(*paths: str) -> str:
    for path in paths:
        if _modules["posix"].access(path, 0, effective_ids=True):
            return path
    return ""


def _built_in(name: str) -> "Any":
    names = _native.original_names(program_modules.get(name))
    if names is None:
        module = _modules["_imp"].create_builtin(_Spec(name))
        _modules["_imp"].exec_builtin(module)
        names = vars(module)
    return _module_of(name, names)


def _extension(name: str, path: str) -> "Any":
    module = _imp.create_dynamic(_Spec(name, path))  # type: ignore[arg-type]
    _imp.exec_dynamic(module)
    return module


def _run(name: str, code: "Any", path: str) -> None:
    module = _Module(name)
    names = module.__dict__
    names.update(__builtins__=_PRIVATE_BUILTINS, __file__=path, __package__=name.rpartition(".")[0])
    if path.endswith("/__init__.py"):
        names.update(__package__=name, __path__=[path.rpartition("/")[0]])
    try:
        _unfinished.add(name)
        _modules[name] = module
        exec(code, names)
    except BaseException:
        _modules.pop(name, None)
        raise
    finally:
        _unfinished.discard(name)


def _start() -> None:
    for name in ("_imp", "_io", "_thread", "posix", "sys"):
        _modules[name] = _built_in(name)
    globals()["_imp"] = _modules["_imp"]
    _BUILTINS["open"] = _modules["_io"].open
    vars(_modules["_thread"]).update(_original_types("_thread", vars(_modules["_thread"])))
    # The original `open_code` looks `open` up in the program's module, where it may be mocked.
    _modules["_io"].open_code = lambda path: open(path, "rb")  # noqa: SIM115
    _modules["sys"].modules = _modules
    _modules["builtins"] = _module_of("builtins", _BUILTINS)
    version = program_modules["pmutrace"].__version__
    package = {"__path__": [f"{_OUR_FOLDER}/pmutrace"], "__version__": version}
    _modules["pmutrace"] = _module_of("pmutrace", package)
    _modules["pmutrace.isolation"] = _module_of("pmutrace.isolation", globals())
    for name, value in _BUILTINS.items():
        is_error = isinstance(value, type) and issubclass(value, Exception) and value is not StopIteration
        if not is_error:
            _PRIVATE_BUILTINS[name] = value
    _PRIVATE_BUILTINS["__import__"] = _import
    # We use this module's loader to read and write the .pyc files.
    load("_frozen_importlib_external")._bootstrap = _module_of("importlib", _IMPORTLIB_CALLS)
    # The program catches these classes, so they must be the same on both sides.
    errors = load("pmutrace.errors")
    public = program_modules.setdefault("pmutrace.errors", errors)
    vars(program_modules["pmutrace"]).setdefault("errors", public)
    vars(errors).update({name: value for name, value in vars(public).items() if isinstance(value, type)})


_IMPORTLIB_CALLS = {
    "_verbose_message": lambda *args, **keywords: None,
    "_call_with_frames_removed": lambda function, *args, **keywords: function(*args, **keywords),
}
_PRIVATE_BUILTINS = _Builtins()
if _HAS_FILES:
    _start()
