"""Let a program supply the values of ``$app`` contexts."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from pmutrace._native import writer
from pmutrace.control import contexts
from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def provide_context(name: str, provider: ContextVar[Any] | Callable[[], object]) -> None:
    """Give the context ``$app.PROVIDER:NAME`` its value on each event, from a ContextVar or a callable."""
    if not isinstance(name, str):
        raise Error(f"a context's name is text of the form PROVIDER:NAME, not {name!r:.80}")
    context, _ = contexts.read("$app." + name.strip().removeprefix("$app."))
    if not (isinstance(provider, ContextVar) or callable(provider)):
        raise Error(f"the provider of {name!r} must be a ContextVar or a callable, not {provider!r:.80}")
    writer.providers[context.source] = provider
