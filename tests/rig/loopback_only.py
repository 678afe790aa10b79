"""A mitmproxy script that keeps a proxy under test from connecting to anything but loopback."""

import socket

ALIAS = "model.test"
"""A name for loopback that no client takes for it."""


def load(loader):
    resolve = socket.getaddrinfo
    socket.getaddrinfo = lambda host, *rest, **options: resolve(
        "127.0.0.1" if host == ALIAS else host, *rest, **options
    )


def server_connect(data):
    if data.server.address[0] not in ("127.0.0.1", "localhost", "::1", ALIAS):
        data.server.error = "tests connect to loopback only"
