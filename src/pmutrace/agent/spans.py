"""What the writer's span type leaves to Python."""

from __future__ import annotations

import sys

from pmutrace._native import writer
from pmutrace._native.writer import span as span
from pmutrace.agent.tracepoints import check_fields
from pmutrace.errors import Error
from pmutrace.trace import vocabulary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from typing import Any, NoReturn

_FIELDS, _CODES = ("span_name", "span_id", "tid"), "sQi"


def declare(name: object, fields: tuple[str, ...], codes: str) -> tuple[writer.Source, writer.Source]:
    if callable(name):
        raise Error("a span needs a name: write @pmutrace.span('name'), not @pmutrace.span")
    if not isinstance(name, str) or not name:
        raise Error(f"a span's name is text, such as 'parse', not {name!r:.80}")
    check_fields(name, fields, codes, _FIELDS)
    name = str.__str__(name)
    return (
        writer.Source("span", name, vocabulary.SPAN_BEGIN, _FIELDS + fields, _CODES + codes),
        writer.Source("span", name, vocabulary.SPAN_END, _FIELDS, _CODES),
    )


def refuse_arguments() -> NoReturn:
    raise Error("a span takes its name, then fields by keyword: span('parse', size=512)")


def decorate(function: Any, name: str, fields: dict[str, object]) -> object:
    """Wrap a function in one of its own kind, so that the span covers its body and not just its call."""
    import functools
    import inspect

    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, name, fields))  # type: ignore[arg-type]
    if isinstance(function, type) or not callable(function):
        raise Error(f"the span {name!r} can decorate a function, but not {function!r:.80}")
    wrap = _wrap_function
    for is_of_kind, wrap_kind in (
        (inspect.iscoroutinefunction, _wrap_coroutine),
        (inspect.isgeneratorfunction, _wrap_generator),
        (inspect.isasyncgenfunction, _wrap_async_generator),
    ):
        if is_of_kind(function):
            wrap = wrap_kind
    return functools.wraps(function)(wrap(function, name, fields))


def _wrap_function(function: Any, name: str, fields: dict[str, object]) -> Callable[..., Any]:
    def in_span(*args: object, **keywords: object) -> object:
        with span(name, **fields) if fields else span(name):
            return function(*args, **keywords)

    return in_span


def _wrap_coroutine(function: Any, name: str, fields: dict[str, object]) -> Callable[..., Any]:
    async def in_span(*args: object, **keywords: object) -> object:
        with span(name, **fields) if fields else span(name):
            return await function(*args, **keywords)

    return in_span


def _wrap_generator(function: Any, name: str, fields: dict[str, object]) -> Callable[..., Any]:
    def in_span(*args: object, **keywords: object) -> Generator[object, object, object]:
        with span(name, **fields):
            return (yield from function(*args, **keywords))

    return in_span


def _wrap_async_generator(function: Any, name: str, fields: dict[str, object]) -> Callable[..., Any]:
    async def in_span(*args: object, **keywords: object) -> AsyncGenerator[object, object]:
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


writer.attach_spans(sys.modules[__name__])
