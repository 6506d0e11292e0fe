"""Which requests are answered. Whoever gets past this acts as the user who started the page.

The token is in every address, and never in a cookie: a browser sends a cookie to every port of
its host, and on a login node other users can listen on those.
"""

from collections.abc import Collection
from hmac import compare_digest
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str, host_names: Collection[str]) -> None:
        self._app = app
        self._token = token.encode()
        self._host_names = sorted({name.lower() for name in host_names})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._refusal(HTTPConnection(scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        folder = request.scope["path"].removeprefix("/").partition("/")[0]
        token = folder or request.query_params.get("token", "")
        if not compare_digest(token.encode(errors="replace"), self._token):
            reason = "Open the link that `gridmill web` printed when it last started."
            return PlainTextResponse(reason, HTTPStatus.UNAUTHORIZED)
        host = request.headers.get("host", "")
        if not self._is_own(host):
            reason = f"Open this page by an IP address, or as {' or '.join(self._host_names)}."
            return PlainTextResponse(reason, HTTPStatus.FORBIDDEN)
        origin = request.headers.get("origin")
        if origin not in (None, f"http://{host}", f"https://{host}"):
            return PlainTextResponse("No other site's page may use this.", HTTPStatus.FORBIDDEN)
        return None

    def _is_own(self, host: str) -> bool:
        """Another site can point a name of its own at this address, and so share its origin."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._host_names or bool(ip_address(name))
        except ValueError:
            return False
