"""How the stand-in backend says "too large": a status, and an error object or a page."""

import base64
import struct

from rig import formats

OVERFLOW_MESSAGE = "Your input exceeds the context window of this model."
_PAGE = "<html><head><title>413 Request Entity Too Large</title></head><body>nginx</body></html>"


def invalid(message, **fields):
    return 400, {"type": "invalid_request_error", "message": message, **fields}


def of_tokens(style, api, tokens, output, window):
    if style == "llama.cpp":
        message = f"request ({tokens} tokens) exceeds the available context size ({window} tokens)"
        return invalid(message, code=400, type="exceed_context_size_error", n_ctx=window)
    if style == "401":
        message = f"k3-{window // 1000}k supports only {window // 1000}K context."
        return 401, {"type": "authentication_error", "message": message}
    if style == "429":
        message = "Extra usage is required for long context requests."
        return 429, {"type": "rate_limit_error", "message": message}
    if style == "502":
        return 502, {"type": "api_error", "message": f"Upstream error: {OVERFLOW_MESSAGE}"}
    if output and api == "messages":
        return invalid(
            f"input length and `max_tokens` exceed context limit: {tokens} + {output} > {window}"
        )
    if output:
        return invalid(
            f"This model's maximum context length is {window} tokens. However, you requested "
            f"{tokens + output} tokens ({tokens} in the messages, {output} in the completion)."
        )
    if api == "gemini":
        most = f"the maximum number of tokens allowed ({window})"
        message = f"The input token count ({tokens}) exceeds {most}."
        return 400, {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}
    if api == "messages":
        return invalid(f"prompt is too long: {tokens} tokens > {window} maximum")
    return invalid(OVERFLOW_MESSAGE, code="context_length_exceeded")


def of_bytes(api):
    error = {"type": "request_too_large", "message": "Request exceeds the maximum size"}
    return 413, error if api == "messages" else _PAGE


def of_images(count, most):
    return invalid(f"Too many images in request: {count}, maximum allowed: {most}.")


def of_other_limits(limits, call, size):
    """The refusal for the first of these limits that the call is over, in a provider's words."""
    images = [formats.data_of(image) for image in formats.images(call.items)] if limits else []
    files = [formats.data_of(file) for file in formats.files(call.items)] if limits else []
    sizes = {
        "image_bytes": lambda: max(map(len, images), default=0),
        "pixels": lambda: max(map(_longest_side, images), default=0),
        "pages": lambda: sum(base64.b64decode(file).count(b"/Type /Page ") for file in files),
        "string": lambda: max(map(len, _strings(call.items))),
        "items": lambda: len(call.items),
        "bytes": lambda: size,
        "per_minute": lambda: call.tokens,
        "tools": lambda: len(call.tools),
    }
    for name, most in limits.items():
        if (got := sizes[name]()) > most:
            status, error = invalid(_WORDINGS[name].format(most=most, got=got))
            return 429 if name == "per_minute" else status, error
    return None


_TOO_LONG = "too long. Expected {0} with maximum length {{most}}, but got {0} with length {{got}}."
_WORDINGS = {
    "image_bytes": "image exceeds 5 MB maximum: {got} bytes > {most} bytes",
    "pixels": "At least one of the image dimensions exceed max allowed size: {most} pixels",
    "pages": "A maximum of {most} PDF pages may be provided.",
    "string": "Invalid 'input[9].arguments': string " + _TOO_LONG.format("a string"),
    "items": "Invalid 'input': array " + _TOO_LONG.format("an array"),
    "bytes": "Exceeded limit on max bytes to request body : {most}",
    "per_minute": "Request too large on tokens per min (TPM): Limit {most}, Requested {got}.",
    "tools": "Invalid 'tools': array " + _TOO_LONG.format("an array"),
}


def _longest_side(png):
    return max(struct.unpack_from(">II", base64.b64decode(png[:32]), 16))


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)
