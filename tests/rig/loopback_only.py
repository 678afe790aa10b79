"""A mitmproxy script that keeps a proxy under test from connecting to anything but loopback."""

ALIAS = "model.localhost"
"""A name for loopback that no client takes for it."""


def server_connect(data):
    host, port = data.server.address
    if host == ALIAS:
        data.server.address = "127.0.0.1", port
    elif host not in ("127.0.0.1", "localhost", "::1"):
        data.server.error = "tests connect to loopback only"
