"""A flow's address and headers."""

from collections.abc import Mapping

from mitmproxy import http

from context_guard.apis.base import Head


def path_of(request: http.Request) -> str:
    return request.path.partition("?")[0].rstrip("/")


def host_of(request: http.Request) -> str:
    """With its port, which is all that tells two local servers apart."""
    return request.host if request.port == 443 else f"{request.host}:{request.port}"


def head_of(request: http.Request) -> Head:
    query = request.path.partition("?")[2]
    return Head(host_of(request), path_of(request), headers_of(request), query)


def headers_of(message: http.Message) -> dict[str, str]:
    """Read in one pass, since mitmproxy's own mapping makes a slow one for each name."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in message.headers.fields:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def set_headers(message: http.Message, headers: Mapping[str, str]) -> None:
    """Also in one pass. The names are in lower case."""
    own = {name.encode(): value.encode() for name, value in headers.items()}
    others = [field for field in message.headers.fields if field[0].lower() not in own]
    message.headers.fields = (*others, *own.items())
