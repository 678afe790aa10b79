"""How the stand-in backend says "too large": a status, and an error object or a page."""

OVERFLOW_MESSAGE = "Your input exceeds the context window of this model."
_PAGE = "<html><head><title>413 Request Entity Too Large</title></head><body>nginx</body></html>"


def invalid(message, **fields):
    return 400, {"type": "invalid_request_error", "message": message, **fields}


def of_tokens(style, api, tokens, output, window):
    if style == "llama.cpp":
        message = f"request ({tokens} tokens) exceeds the available context size ({window} tokens)"
        return invalid(message, code=400, type="exceed_context_size_error", n_ctx=window)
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
