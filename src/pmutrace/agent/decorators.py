"""Wrap a function in a span.

This does not import `inspect` or `functools`, because the program may have its own modules with those names.
"""

from pmutrace._native.tracer import span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from typing import Any

_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200  # The flags of code objects.
_MAX_WRAPPERS = 32
_COPIED = ("__module__", "__name__", "__qualname__", "__doc__", "__type_params__")
_STATES = ("cr_running", "cr_suspended", "gi_running", "gi_suspended", "ag_running", "ag_suspended")
_CONTINUED = {"span_continues": True}  # as in trace/vocabulary.py


async def _coroutine() -> None: ...


async def _async_generator() -> "AsyncGenerator[None]":
    yield


def _coroutine_type() -> "type[Any]":
    (sample := _coroutine()).close()
    return type(sample)


_CoroutineType, _AsyncGeneratorType = _coroutine_type(), type(_async_generator())
_GeneratorType = type(each for each in "")


def decorate(function: "Any", name: str, fields: "dict[str, object]") -> object:
    """The wrapper is the same kind of function, so that a span covers the whole of a coroutine's body."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, name, fields))  # type: ignore[arg-type]
    if isinstance(function, type) or not callable(function):
        from pmutrace.errors import Error

        raise Error(f"the span {name!r} can decorate a function, but not {function!r:.80}")
    wrapper: Any = _WRAPPERS[_kind(function)](function, name, fields)
    # Where annotations are evaluated lazily, asking for them could raise NameError.
    for attribute in (*_COPIED, "__annotate__" if hasattr(wrapper, "__annotate__") else "__annotations__"):
        if hasattr(function, attribute):
            setattr(wrapper, attribute, getattr(function, attribute))
    wrapper.__dict__.update(getattr(function, "__dict__", {}), __wrapped__=function)
    return wrapper


def _kind(function: "Any") -> int:
    """Return _GENERATOR, _COROUTINE or _ASYNC_GENERATOR, or 0 for any other callable."""
    for _ in range(_MAX_WRAPPERS):
        # inspect.markcoroutinefunction sets one of these attributes, depending on the version of Python.
        if {"_is_coroutine_marker", "_is_coroutine_mark"} & getattr(function, "__dict__", {}).keys():
            return _COROUTINE
        if any(
            kind.__module__ == "functools" and kind.__name__ == "partial" for kind in type(function).__mro__
        ):
            function = function.func
        elif not hasattr(function, "__code__") and type(type(function).__call__) is type(_kind):
            function = type(function).__call__
        else:
            break
    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    return flags & (_GENERATOR | _COROUTINE | _ASYNC_GENERATOR) if isinstance(flags, int) else 0


def _wrap_function(function: "Any", name: str, fields: "dict[str, object]") -> "Callable[..., Any]":
    """If the function returns a coroutine or a generator that has not started, that gets a second span."""
    lazy = {_CoroutineType: _COROUTINE} | _wrapped_generator_types(function)

    def in_span(*args: object, **keywords: object) -> object:
        with span(name, **fields) if fields else span(name) as first:
            result = function(*args, **keywords)
            if type(type(result)) is not type or type(result) not in lazy or _has_started(result):
                return result
            first.set(**_CONTINUED)
        rest = _WRAPPERS[lazy[type(result)]](_Unstarted(result), name, fields)()
        rest.__name__, rest.__qualname__ = result.__name__, result.__qualname__
        return rest

    return in_span


def _wrapped_generator_types(function: "Any") -> "dict[type, int]":
    """If `function` wraps a generator function, return the type of its generators, with their kind.

    A generator from any other function is not wrapped, because other code may hold a reference to it.
    """
    for _ in range(_MAX_WRAPPERS):
        if not callable(function := getattr(function, "__dict__", {}).get("__wrapped__")):
            break
        if (kind := _kind(function)) in (_GENERATOR, _ASYNC_GENERATOR):
            return {_GeneratorType if kind == _GENERATOR else _AsyncGeneratorType: kind}
    return {}


def _has_started(body: "Any") -> bool:
    return any(getattr(body, state, False) for state in _STATES)


class _Unstarted:
    """Holds a coroutine or a generator until its wrapper starts.

    If the wrapper never starts, Python warns that it was never awaited. The inner coroutine is then closed,
    so that there is no second warning.
    """

    def __init__(self, body: "Any") -> None:
        self._body = body

    def __call__(self) -> "Any":
        body, self._body = self._body, None
        return body

    def __del__(self) -> None:
        if isinstance(self._body, _CoroutineType):
            self._body.close()


def _wrap_coroutine(function: "Any", name: str, fields: "dict[str, object]") -> "Callable[..., Any]":
    async def in_span(*args: object, **keywords: object) -> object:
        with span(name, **fields) if fields else span(name):
            return await function(*args, **keywords)

    return in_span


def _wrap_generator(function: "Any", name: str, fields: "dict[str, object]") -> "Callable[..., Any]":
    def in_span(*args: object, **keywords: object) -> "Generator[object, object, object]":
        with span(name, **fields):
            return (yield from function(*args, **keywords))

    return in_span


def _wrap_async_generator(function: "Any", name: str, fields: "dict[str, object]") -> "Callable[..., Any]":
    async def in_span(*args: object, **keywords: object) -> "AsyncGenerator[object, object]":
        with span(name, **fields):
            generator = function(*args, **keywords)
            step = generator.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield item))
                except GeneratorExit:
                    await generator.aclose()
                    raise
                except BaseException as error:
                    step = generator.athrow(error)

    return in_span


_WRAPPERS = {
    0: _wrap_function,
    _COROUTINE: _wrap_coroutine,
    _GENERATOR: _wrap_generator,
    _ASYNC_GENERATOR: _wrap_async_generator,
}
