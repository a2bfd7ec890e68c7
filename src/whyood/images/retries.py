"""Repeating an HTTP request that a busy server has turned away."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import ClientRequest, ClientResponse

MOST_TRIES = 5
MOST_SECONDS = 60
FIRST_WAIT = 0.25
_BUSY = (429, 502, 503, 504)


class ServerBusyError(Exception):
    """A server kept turning a request away. It is none of aiohttp's errors, which fsspec takes for a missing file."""


async def retry_request(
    request: ClientRequest, send: Callable[[ClientRequest], Awaitable[ClientResponse]]
) -> ClientResponse:
    """Send a request, and again after the wait that a busy server asks for. This is an aiohttp middleware."""
    tries, waited = 0, 0.0
    while (response := await send(request)).status in _BUSY:
        response.release()
        wait = max(FIRST_WAIT * 2**tries, _parse_retry_after(response.headers.get("Retry-After", "")))
        tries, waited = tries + 1, waited + wait
        if waited > MOST_SECONDS:
            raise ServerBusyError(f"the server answered {response.status} and asks for a wait of {wait:,.0f} seconds")
        if tries == MOST_TRIES:
            raise ServerBusyError(f"the server answered {response.status} to {tries} tries")
        await asyncio.sleep(wait)
    return response


def _parse_retry_after(header: str) -> float:
    """Return the seconds to wait. The header holds that number or a date; anything else asks for none."""
    if header.isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return mktime_tz(date) - time.time() if date else 0
