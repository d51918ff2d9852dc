"""Count any performance counter, or get its value on every trace event.

PYTEST_DONT_REWRITE: pytest would warn when a recording has imported this package before it.
"""

__version__ = "0.1.0"
__all__ = ["Error", "count", "open_trace", "provide_context", "recording", "resolve", "span", "tracepoint"]

# Importing typing would cost every traced program milliseconds.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.agent.providers import provide_context
    from pmutrace.agent.spans import span
    from pmutrace.agent.tracepoints import tracepoint
    from pmutrace.counting.block import count
    from pmutrace.errors import Error
    from pmutrace.events.resolver import resolve
    from pmutrace.session.block import recording
    from pmutrace.trace.trace import open_trace
else:
    _HOMES = {
        "Error": "errors",
        "count": "counting.block",
        "open_trace": "trace.trace",
        "provide_context": "agent.providers",
        "recording": "session.block",
        "resolve": "events.resolver",
        "span": "agent.spans",
        "tracepoint": "agent.tracepoints",
    }
    _TRACING = ("span", "tracepoint")

    _PRIVATE = ("Error", "count")

    import _imp
    import builtins as _builtins
    import sys as _sys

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
            modules.setdefault(name, native.run_file(name, f"{__path__[0]}/isolation.py", _builtins))
        return modules[name]

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'pmutrace' has no attribute {name!r}")
        if name in _PRIVATE:
            found = _isolation().load(f"pmutrace.{_HOMES[name]}").__dict__[name]
            return _sys.modules[__name__].__dict__.setdefault(name, found)
        import _signal

        # A signal handler that traces must not find these modules half imported. Nor can a finalizer import
        # at shutdown, so a program that has one way to trace gets the other with it.
        blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        try:
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals() if name in _TRACING else ())
            for each in _TRACING if name in _TRACING else [name]:
                globals()[each] = getattr(__import__(f"pmutrace.{_HOMES[each]}", fromlist=[each]), each)
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})

    # As with LTTng's agent, the import alone lets a session record the program's log. pytest imports the
    # package for its plugin, which is not the program's doing.
    if "_pytest.config" not in __import__("sys").modules:
        __import__("pmutrace.agent.logs", fromlist=["watch"]).watch()


del TYPE_CHECKING
