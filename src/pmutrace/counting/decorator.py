"""Count each call of a function. A generator or coroutine is charged only while it runs."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Generator
from typing import Any, ParamSpec, TypeVar, cast

from pmutrace._native.counters import Block
from pmutrace.errors import Error

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def decorate(counts: Block, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    if not callable(function):
        raise Error(f"count decorates a function, and not {function!r}")
    if inspect.isasyncgenfunction(function):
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
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    functools.update_wrapper(wrapper, function)
    wrapper.counts = counts
    return cast("Callable[Arguments, Result]", wrapper)


@types.coroutine
def _steps(counts: Any, body: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Run `body` with a block around each resumption, and leave their sum as the last block's gain."""
    total: list[int] = []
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
        try:
            resume, argument = body.send, (yield yielded)
        except GeneratorExit:
            body.close()
            raise
        except BaseException as error:
            resume, argument = body.throw, error
