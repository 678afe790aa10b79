"""A flow's address and headers."""

from mitmproxy import connection, ctx, http

from context_guard.apis.base import Head


def path_of(request: http.Request) -> str:
    return request.path.partition("?")[0].rstrip("/")


def host_of(request: http.Request) -> str:
    """With its port, which is all that tells two local servers apart."""
    return request.host if request.port == 443 else f"{request.host}:{request.port}"


def head_of(request: http.Request) -> Head:
    query = request.path.partition("?")[2]
    headers = {name.lower(): value for name, value in request.headers.items()}
    return Head(host_of(request), path_of(request), headers, query)


def close(flow: http.HTTPFlow, side: connection.Connection) -> None:
    """mitmproxy has no command for this."""
    handler = ctx.master.addons.get("proxyserver").connections.get(flow.client_conn.id)
    if handler and side.connected:
        handler.close_connection(side)
