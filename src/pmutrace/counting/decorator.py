"""Count each call of a function. A generator or coroutine is counted only while it runs."""

from __future__ import annotations

import functools
import types

from pmutrace import isolation
from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any, ParamSpec, TypeVar

    from pmutrace._native.counters import Block

    Arguments = ParamSpec("Arguments")
    Result = TypeVar("Result")

_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200  # Flags of a code object.


def decorate(counts: Block, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    if not callable(function):
        raise Error(f"count decorates a function, and not {function!r}")
    flags = _code_flags(function)
    if flags & _ASYNC_GENERATOR:
        raise Error("count cannot decorate an async generator; decorate the coroutine that iterates over it")
    call: Callable[..., Any] = function

    def plain(*args: Any, **keywords: Any) -> Any:
        with counts:
            return call(*args, **keywords)

    def generator(*args: Any, **keywords: Any) -> Any:
        return (yield from _steps(counts, call(*args, **keywords)))

    async def coroutine(*args: Any, **keywords: Any) -> Any:
        return await _steps(counts, call(*args, **keywords))

    wrapper: Any = plain
    if flags & _COROUTINE:
        wrapper = coroutine
    elif flags & _GENERATOR:
        wrapper = generator
    functools.update_wrapper(wrapper, function)
    wrapper.counts = counts
    return wrapper  # type: ignore[no-any-return]


def _code_flags(function: Any) -> int:
    """The function's code flags, as `inspect` would find them.

    Our private copy of `inspect` would not recognize the program's `functools.partial`.
    """
    inspect = isolation.program_modules.get("inspect")
    marks = [getattr(inspect, name, None) for name in ("_is_coroutine_mark", "_is_coroutine_marker")]
    while True:
        found = getattr(function, "_is_coroutine_marker", None)
        if found is not None and any(found is each for each in marks):
            return _COROUTINE
        if isinstance(function, types.MethodType):
            function = function.__func__
        elif any(
            (kind.__module__, kind.__name__) == ("functools", "partial") for kind in type(function).__mro__
        ):
            function = function.func
        else:
            flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
            return flags if isinstance(flags, int) else 0


@types.coroutine
def _steps(counts: Any, body: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Run each step of `body` in its own block, and leave the sum of the steps as the last reading."""
    total: list[int] = []
    gauged: dict[str, Any] = {}
    resume: Callable[[Any], Any] = body.send
    argument = None
    while True:
        try:
            with counts:
                yielded = resume(argument)
        except StopIteration as stop:
            return stop.value
        finally:
            total = counts._add_to_last(total)
            if counts._gauges:
                gauged = counts._gauges.add_to_last(gauged)
        try:
            resume, argument = body.send, (yield yielded)
        except GeneratorExit:
            body.close()
            raise
        except BaseException as error:
            resume, argument = body.throw, error
