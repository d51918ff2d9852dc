"""Count any performance counter, or get its value on every trace event.

PYTEST_DONT_REWRITE: pytest would warn when a recording has imported this package before it.
"""

__version__ = "0.2.0"
__all__ = [
    "Error",
    "count",
    "metric",
    "open_trace",
    "provide_context",
    "recording",
    "report",
    "resolve",
    "span",
    "tracepoint",
]

# Importing typing would cost every traced program milliseconds.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace._native import isolation as _isolation_native  # noqa: F401  (for tools that freeze programs)
    from pmutrace._native.tracer import span, tracepoint
    from pmutrace.agent.providers import provide_context
    from pmutrace.analysis.opening import open_trace
    from pmutrace.counting.block import count
    from pmutrace.errors import Error
    from pmutrace.events.resolver import resolve
    from pmutrace.metrics.resolver import metric
    from pmutrace.reporting.notebook import report
    from pmutrace.session.block import recording
else:
    _HOMES = {
        "Error": "errors",
        "count": "counting.block",
        "metric": "metrics.resolver",
        "open_trace": "analysis.opening",
        "recording": "session.block",
        "report": "reporting.notebook",
        "resolve": "events.resolver",
    }
    _PRIVATE = ("Error", "count", "recording")

    import _imp
    import builtins as _builtins
    import sys as _sys

    # Imported now, since the program may later mock the import system, or lose the right to read our files.
    from pmutrace._native import tracer as _tracer
    from pmutrace._native.tracer import span, tracepoint
    from pmutrace.agent import decorators as _decorators
    from pmutrace.agent import logs as _logs
    from pmutrace.agent.providers import provide_context

    class _IsolationSpec:
        name = "pmutrace._native.isolation"
        origin = f"{__path__[0]}/_native/isolation{_imp.extension_suffixes()[0]}"

    def _isolation(create=_imp.create_dynamic, fill=_imp.exec_dynamic):
        """Import pmutrace.isolation without importlib, which needs many frames and can call mocks."""
        modules, name = _sys.modules, "pmutrace.isolation"
        if name not in modules:
            native = create(_IsolationSpec)
            fill(native)
            modules.setdefault(_IsolationSpec.name, native)
            path = f"{__path__[0]}/isolation.py"
            if native.original_names(modules["posix"])["access"](path, 0):
                modules.setdefault(name, native.run_file(name, path, _builtins))
            else:  # A frozen program has no source files.
                __import__(name)
        return modules[name]

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'pmutrace' has no attribute {name!r}")
        if name in _PRIVATE:
            found = _isolation().load(f"pmutrace.{_HOMES[name]}").__dict__[name]
            return _sys.modules[__name__].__dict__.setdefault(name, found)
        found = getattr(__import__(f"pmutrace.{_HOMES[name]}", fromlist=[name]), name)
        return globals().setdefault(name, found)

    def __dir__():
        return sorted({*globals(), *__all__})

    # As with LTTng's agent, the import alone lets a session record the program's log. pytest imports the
    # package for its plugin, which is not the program's doing.
    if "_pytest.config" not in _sys.modules:
        _logs.watch()
    # A session of all calls would mostly hold those of the commands that stop and show it.
    _program = " ".join(_sys.orig_argv[1:3] if _sys.orig_argv[1:2] == ["-m"] else _sys.orig_argv[1:2])
    _is_command = _program.endswith("/pmutrace") or _program == "-m pmutrace"
    if _is_command and b"PMUTRACE_BOARDS" not in _sys.modules["posix"].environ:
        _tracer.mute_calls(True)
    _tracer.start(_decorators.decorate)


del TYPE_CHECKING
