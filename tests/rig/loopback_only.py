"""A mitmproxy script that keeps a proxy under test from connecting to anything but loopback."""


def server_connect(data):
    if data.server.address[0] not in ("127.0.0.1", "localhost", "::1"):
        data.server.error = "tests connect to loopback only"
