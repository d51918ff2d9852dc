"""A span around each HTTP request of an ASGI application."""

from __future__ import annotations

from pmutrace._native.tracer import span
from pmutrace.integrations import _routes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping
    from typing import Any

__all__ = ["Middleware"]


class Middleware:
    """Give each request the span `request`, with the fields `method`, `route` and `status`.

    `route` is for frameworks other than FastAPI, Starlette and Django. It gets the request's scope when the
    application is done, and returns the route's template or None.
    """

    def __init__(
        self, app: Any, *, route: Callable[[MutableMapping[str, Any]], str | None] | None = None
    ) -> None:
        self.app, self._route = app, route
        self._is_django = _routes.watch_django(app)

    async def __call__(self, scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)  # type: ignore[no-any-return]
        status, root = 0, scope.get("root_path", "")
        requests: list[Any] = []
        if self._is_django:
            scope[_routes.DJANGO_REQUEST] = requests

        async def send_and_note_status(message: MutableMapping[str, Any]) -> None:
            nonlocal status
            if not status and message["type"] == "http.response.start":
                status = message["status"]
            await send(message)

        with span(_routes.SPAN_NAME, method=scope["method"]) as request:
            try:
                await self.app(scope, receive, send_and_note_status)
            except BaseException as error:
                request.set(error=type(error).__name__)
                # The server answers for an application that fails. A cancelled request gets no answer.
                if not status and isinstance(error, Exception):
                    status = 500
                raise
            finally:
                if self._route:
                    route = self._route(scope)
                else:
                    route = _routes.of_django(requests) if requests else _routes.of_starlette(scope, root)
                requests.clear()
                if status:
                    request.set(route=route or _routes.UNMATCHED, status=status)
                else:
                    request.set(route=route or _routes.UNMATCHED)
