"""Ask a web framework which route's template a request matched."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any

SPAN_NAME = "request"
# The route of a request that matched none. Using its path would give a row to each path that a scanner tries.
UNMATCHED = "(unmatched)"
DJANGO_REQUEST = "pmutrace.django_request"

_INNER_APPS = ("application", "app")
_MAX_WRAPPERS = 16


def watch_django(app: Any) -> bool:
    """Make Django's handler append each request object to the list under the key DJANGO_REQUEST.

    Django stores the route only in that object, and not in the scope or the environ. Returns whether `app` is
    Django's handler, or wraps it.
    """
    handlers = sys.modules.get("django.core.handlers.base")
    for _ in range(_MAX_WRAPPERS if handlers else 0):
        own = getattr(app, "__dict__", {})
        if isinstance(app, handlers.BaseHandler) and hasattr(app, "request_class"):  # type: ignore[union-attr]
            app.request_class = _remembering_requests(app.request_class)
            return True
        app = next((own[name] for name in _INNER_APPS if name in own), None)
    return False


def _remembering_requests(request_class: Any) -> Any:
    def make(scope_or_environ: MutableMapping[str, Any], *rest: object) -> object:
        request = request_class(scope_or_environ, *rest)
        if DJANGO_REQUEST in scope_or_environ:
            scope_or_environ[DJANGO_REQUEST].append(request)
        return request

    return make


def of_django(requests: list[Any]) -> str | None:
    match = getattr(requests[-1], "resolver_match", None) if requests else None
    return None if match is None else f"/{match.route.removeprefix('^')}"


def of_flask(environ: MutableMapping[str, Any]) -> str | None:
    rule: str | None = getattr(getattr(environ.get("werkzeug.request"), "url_rule", None), "rule", None)
    return rule


def of_starlette(scope: MutableMapping[str, Any], root: str) -> str | None:
    """`root` is the `root_path` that the request came with. Each mount has since added its own path to it."""
    route = scope.get("route")
    # FastAPI keeps the prefix of an included router beside the route.
    included = (scope.get("fastapi") or {}).get("effective_route_context")
    if getattr(included, "original_route", None) is route:
        route = included
    if not isinstance(path := getattr(route, "path", None), str):
        return None
    if type(route).__name__ == "Mount":
        return f"{path}/{{path}}"
    mounts: str = scope.get("root_path", root)
    if mounts == root:
        return path
    # A mount's path can have parameters too. Put their names back in place of their values.
    names = {str(value): f"{{{name}}}" for name, value in scope.get("path_params", {}).items()}
    names = {value: name for value, name in names.items() if name[:-1] not in path}
    return "/".join(names.get(part, part) for part in mounts.removeprefix(root).split("/")) + path
