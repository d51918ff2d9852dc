"""Let a program supply the values of ``$app`` contexts."""

from pmutrace._native import tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextvars import ContextVar
    from typing import Any

_PREFIX = "$app."
_MAX_LENGTH = 1024


def provide_context(name: str, provider: "ContextVar[Any] | Callable[[], object]") -> None:
    """Give the context ``$app.PROVIDER:NAME`` its value on each event, from a ContextVar or a callable."""
    if not isinstance(name, str):
        raise _error(f"a context's name is text of the form PROVIDER:NAME, not {name!r:.80}")
    key = name.strip().removeprefix(_PREFIX)
    owner, _, own_name = key.partition(":")
    is_valid = key.isascii() and owner.replace(".", "_").isidentifier() and own_name.isidentifier()
    if not is_valid or len(_PREFIX + key) > _MAX_LENGTH:
        raise _error(
            f"bad application context {name!r:.80}: the expected form is PROVIDER:NAME, "
            f"in up to {_MAX_LENGTH} ASCII letters, digits and underscores"
        )
    if not (type(provider).__name__ == "ContextVar" or callable(provider)):
        raise _error(f"the provider of {name!r} must be a ContextVar or a callable, not {provider!r:.80}")
    tracer.providers[key] = provider


def _error(text: str) -> Exception:
    from pmutrace.errors import Error

    return Error(text)
