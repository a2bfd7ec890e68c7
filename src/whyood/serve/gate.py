"""What every request passes through: who may ask, the headers of each answer, and its count."""

import hmac
import ipaddress
import re
import time
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from whyood.errors import UsageError
from whyood.serve.metrics import Metrics

# These say nothing about the monitor, and the page must load before it can ask for the token.
_OPEN = ("/", "/page.js", "/health", "/openapi.json")
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}


def check_token(token: str | None) -> None:
    """Refuse a token that is short, or that a header can't carry."""
    if token is not None and not re.fullmatch(r"[!-~]{16,}", token):
        raise UsageError("the token must have at least 16 characters, of ASCII and without spaces")


def is_loopback(host: str) -> bool:
    """Tell whether a host's name or address is this machine's own."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@dataclass
class Gate:
    """ASGI middleware that checks access, adds the headers of each answer, and counts it."""

    app: ASGIApp
    token: str | None
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            await (self._check_access(scope) or self.app)(scope, receive, answer)
        finally:  # by route, since a client could make up any number of paths
            self.metrics.count_request(
                getattr(scope.get("route"), "path", "other"), status, time.perf_counter() - started
            )

    def _check_access(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self.token is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            known = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), self.token.encode())
            if known or scope["path"].removeprefix(scope.get("root_path", "")) in _OPEN:
                return None
            detail = "send the token, as in Authorization: Bearer TOKEN"
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # Any web page that the user has open can send requests to loopback, or point its own name there.
        host, origin, client = headers.get("host", ""), headers.get("origin"), scope.get("client")
        local = is_loopback(re.sub(r":\d+$", "", host)) and (not client or is_loopback(client[0]))
        if local and origin in (None, f"http://{host}", f"https://{host}"):
            return None
        return JSONResponse({"detail": "without a token, only this machine and the service's own page may ask"}, 403)
