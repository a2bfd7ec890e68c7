"""Listening on a port."""

import socket

import uvicorn
from fastapi import FastAPI

from whyood.errors import UsageError, WhyoodError
from whyood.serve.gate import check_token, is_loopback


def bind_port(host: str, port: int, token: str | None) -> socket.socket:
    """Claim a port, or with 0 any free one. Connections wait until `run_server` is called."""
    check_token(token)
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        if token is None and not is_loopback(str(address[0])):
            raise UsageError(f"other machines can reach {host}, so it needs a token: set WHYOOD_TOKEN or --token-file")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise WhyoodError(f"can't listen on {host}:{port}: {getattr(error, 'strerror', None) or error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which its connections inherit
    return listener


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM, and then answer the requests that were taken on."""
    config = uvicorn.Config(app, log_level="warning", ws="none", server_header=False, timeout_graceful_shutdown=30)
    uvicorn.Server(config).run([listener])
