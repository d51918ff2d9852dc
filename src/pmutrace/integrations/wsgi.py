"""A span around each request of a WSGI application, until the last of its response is sent."""

from __future__ import annotations

from pmutrace._native.tracer import span
from pmutrace.integrations import _routes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

__all__ = ["Middleware"]


class Middleware:
    """Give each request the span `request`, with the fields `method`, `route` and `status`.

    `route` is for frameworks other than Flask and Django. It gets the request's environ when the application
    starts its response, and returns the route's template or None.
    """

    def __init__(self, app: Any, *, route: Callable[[dict[str, Any]], str | None] | None = None) -> None:
        self.app, self._route = app, route
        self._is_django = _routes.watch_django(app)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = _Request(environ, start_response, self._route or _routes.of_flask)
        if self._is_django:
            environ[_routes.DJANGO_REQUEST] = request.django_requests
        try:
            request.body = body = self.app(environ, request.start_response)
        except BaseException as error:
            request.fail(error)
            request.end()
            raise
        # These bodies must reach the server as they are. It computes Content-Length from a list, and sends
        # its own file wrapper with sendfile.
        wrapper = environ.get("wsgi.file_wrapper")
        if type(body) in (list, tuple) or (isinstance(wrapper, type) and isinstance(body, wrapper)):
            request.end()
            return body  # type: ignore[no-any-return]
        return request


class _Request:
    """One request's open span. The server gets this object as the response's body."""

    body: Any

    def __init__(
        self, environ: dict[str, Any], start_response: Any, find_route: Callable[[dict[str, Any]], str | None]
    ) -> None:
        self._environ, self._start_response, self._find_route = environ, start_response, find_route
        self.django_requests: list[Any] = []
        self._fields: dict[str, object] = {}
        self._route: str | None = None
        self._has_sent = False
        method = environ.get("REQUEST_METHOD", "")
        self._span: span | None = span(_routes.SPAN_NAME, method=method).__enter__()

    def start_response(self, status: str, *rest: object, **keywords: object) -> Any:
        write = self._start_response(status, *rest, **keywords)
        # Flask takes its request out of the environ before it returns.
        self._route = self._route or self._find_route(self._environ)
        if status[:3].isdecimal():
            self._fields["status"] = int(status[:3])
        return write

    def fail(self, error: BaseException) -> None:
        self._fields["error"] = type(error).__name__
        if isinstance(error, Exception) and not self._has_sent:
            self._fields["status"] = 500

    def end(self) -> None:
        request, self._span = self._span, None
        if request:
            route = self._route or _routes.of_django(self.django_requests) or _routes.UNMATCHED
            self.django_requests.clear()
            request.set(route=route, **self._fields)
            request.__exit__(None, None, None)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self.body:
                self._has_sent = True
                yield chunk
        except Exception as error:
            self.fail(error)
            raise

    def close(self) -> None:
        try:
            if hasattr(self.body, "close"):
                self.body.close()
        finally:
            self.end()
