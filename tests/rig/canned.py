"""Backend handlers that send exact bytes."""

import asyncio

from aiohttp import web

from rig.formats import sse


def completed(input_tokens, output=(), **fields):
    usage = {"input_tokens": input_tokens, "output_tokens": 1}
    response = {"id": "resp_1", "status": "completed", "output": [*output], "usage": usage}
    return sse({"type": "response.completed", "response": response | fields})


class Canned:
    """Answers each request with the next reply given to `then`, and keeps what it was sent."""

    def __init__(self):
        self.received = []
        self._replies = []

    def then(self, *chunks, status=200, content_type="text/event-stream", **headers):
        """A chunk is bytes, a threading.Event to wait for, or None to reset the connection."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self._replies.append((chunks, status, headers | {"content-type": content_type}))
        return self

    async def __call__(self, request):
        self.received.append((request.headers, await request.read()))
        chunks, status, headers = self._replies.pop(0)
        response = web.StreamResponse(
            status=status, headers={k: v for k, v in headers.items() if v}
        )
        response.untyped = not headers["content-type"]
        await response.prepare(request)
        for chunk in chunks:
            if chunk is None:
                request.transport.abort()
            elif isinstance(chunk, bytes):
                await response.write(chunk)
                await asyncio.sleep(0.01)  # So that each chunk leaves in a packet of its own.
            else:
                await asyncio.to_thread(chunk.wait, 60)
        return response
