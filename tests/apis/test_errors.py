import json
import re

import pytest

from context_guard.apis.catalog import read_catalog
from context_guard.apis.errors import read_error, read_status
from context_guard.core.mends import Defect
from context_guard.core.model import Failure, Refusal, Unit
from context_guard.core.window_table import Figures, WindowTable


@pytest.mark.parametrize(
    ("error", "limit"),
    [
        ({"code": "context_length_exceeded"}, None),
        ({"code": "model_max_prompt_tokens_exceeded"}, None),
        ({"type": "exceed_context_size_error", "n_ctx": 4096}, 4096),
        ("prompt is too long: 70001 tokens > 70000 maximum", 70_000),
        ("The maximum context length is 32,768 tokens.", 32_768),
        ("maximum context length is 0 tokens", None),
        ("The maximum prompt length is 9000.", 9000),
        ("request (9001 tokens) exceeds the available context size (9000 tokens)", 9000),
        ("The input token count (9001) exceeds the maximum number of tokens allowed (9000).", 9000),
        ("Your request exceeded model token limit: 9000", 9000),
        ("Input tokens exceed the configured limit of 9000 tokens.", 9000),
        ("Your input exceeds the context window of this model.", None),
        ("Input is too long for requested model.", None),
        ("gateway.ContextWindowExceededError: no deployment is large enough", None),
        ("prompt too long; exceeded max context length by 300 tokens", None),
        ("Range of input length should be [1, 9000]", 9000),
        # No provider's wording, so far.
        ("The conversation does not fit in the model's context window of 9,000 tokens", 9000),
        ("Context window overflow: 9500 tokens given, limit is 9000", 9000),
        ({"message": "Upstream failed", "metadata": {"raw": '{"msg": "Prompt too large"}'}}, None),
    ],
)
def test_too_many_tokens(error, limit):
    size = re.search(r"(?:: |\()(\d+001)", str(error))
    refusal = Refusal(limit=limit, configured="n_ctx" in error, tokens=size and int(size[1]))
    read = read_error({"error": error})
    assert read == read_error([{"error": error}]) == refusal._replace(certain=read.certain)


@pytest.mark.parametrize(
    ("status", "message", "certain"),
    [
        (400, "prompt is too long: 9001 tokens > 9000 maximum", True),
        (502, "Upstream error: Your input exceeds the context window of this model.", True),
        (400, "BedrockException - Input is too long for requested model.", True),
        (413, "The conversation is too big", True),
        (400, "The conversation is too big", False),
        (
            400,
            "Memory limit exceeded (usage 22.3 GB). Reduce context size or lower the tier.",
            False,
        ),
        (400, "Unexpected text after the call, at 'so the input is too long'", False),
        (400, "Too many messages", False),
    ],
)
def test_what_is_certain_by_its_words_alone(status, message, certain):
    assert read_status(status, json.dumps({"error": message}).encode()).certain == certain


@pytest.mark.parametrize(
    ("status", "body", "refusal"),
    [
        (413, "<html>nginx</html>", (Unit.BYTES, None, 0)),
        (413, "", (Unit.BYTES, None, 0)),
        (400, "Request payload size exceeds the limit: 2097152 bytes.", (Unit.BYTES, 2_097_152, 0)),
        (413, "Prompt is too long", (Unit.TOKENS, None, 0)),
        (502, "Upstream: the input exceeds the context window", (Unit.TOKENS, None, 0)),
        (400, "At most 4 image(s) may be provided in one request.", (Unit.IMAGES, 4, 0)),
        (400, "Exceeded maximum number of images (50) allowed", (Unit.IMAGES, 50, 0)),
        (400, "Too many images in request: 31, maximum allowed: 30.", (Unit.IMAGES, 30, 0)),
        (400, "Too much media: 0 document pages + 101 images > 100", (Unit.IMAGES, 100, 0)),
        (
            400,
            "input length and `max_tokens` exceed context limit: 7000 + 3000 > 9000",
            (Unit.TOKENS, 9000, 3000),
        ),
        (
            400,
            "maximum context length is 9000 (7000 in the messages, 3000 in the completion)",
            (Unit.TOKENS, 9000, 3000),
        ),
        (
            400,
            "context length is 8192 at most: 20 + 9000 > 8192 exceeds the context limit",
            (Unit.OUTPUT, 8192, 9000),
        ),
        (
            400,
            "image exceeds 5 MB maximum: 6000000 bytes > 5242880 bytes",
            (Unit.IMAGE_BYTES, 5_242_880, 0),
        ),
        (400, "Image is too large. The limit is 20 MB.", (Unit.IMAGE_BYTES, None, 0)),
        (400, "The image's dimensions exceed the maximum of 4096 px", (Unit.IMAGE_PIXELS, 4096, 0)),
        (
            400,
            "image dimensions exceed max size for many-image requests: 2000 pixels",
            (Unit.IMAGES, 20, 0),
        ),
        (400, "The document has too many pages (limit: 1000).", (Unit.PAGES, 1000, 0)),
        (400, "Too many messages: at most 500 are allowed.", (Unit.ELEMENTS, 500, 0)),
        (
            400,
            "messages.3.content: String should have at most 90000 characters",
            (Unit.STRING, 90_000, 0),
        ),
        (400, "At most 512 function declarations can be specified.", (Unit.TOOLS, 512, 0)),
        (
            400,
            "Request body is larger than the maximum of 4194304 bytes",
            (Unit.BYTES, 4_194_304, 0),
        ),
        (
            413,
            "Too large on tokens per minute (TPM): Limit 6000, Requested 9,100",
            (Unit.RATE, 6000, 0),
        ),
        (400, "The block is bound to a different conversation.", (Unit.STALE_REASONING, None, 0)),
    ],
)
def test_each_kind_as_text_and_as_json(status, body, refusal):
    for sent in (body, json.dumps({"error": {"message": body}})):
        read = read_status(status, sent.encode())
        assert (read[:3], read.original) == (refusal, (status, sent.encode()))


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Too many tokens per minute.", "code": "rate_limit_exceeded"}},
        {"message": "On tokens per min (TPM): Limit 10000, Used 8554, Requested 3082."},
        {"message": "Invalid 'input[9].id': string too long. Expected maximum length 64."},
        {"message": "Invalid 'input[2].content': array too long. Expected maximum length 0."},
        {"message": "Invalid 'tools[0].description': string too long. Maximum length 1024."},
        {"message": "tools.3.name: String should have at most 64 characters"},
        {"message": "The image data you provided does not represent a valid image."},
        {"message": "max_tokens: 9000 > 8000, the maximum allowed number of output tokens"},
        {"message": "Context size has been exceeded."},
        {"message": "context deadline exceeded"},
        {"message": "Output token limit exceeded."},
        {"message": "Response payload too large"},
        {"message": "Too many messages in the queue"},
        {"message": "Failed to parse tool call: input too long"},
        {"message": "Prompt is too long for the safety check", "code": "content_filter"},
        {"message": "Invalid 'input[2].arguments': string too long."},
        {"message": "prompt is too long: 9001 tokens > 9000 maximum (ctxguard)"},
        {"detail": [{"msg": "Field required", "input": "Why is my prompt too long?"}]},
        {"error": {"code": ["context_length_exceeded"], "message": 5}},
        {"error": [1]},
        [],
        None,
    ],
)
def test_look_alikes(body):
    assert isinstance(read_error(body), Failure)


@pytest.mark.parametrize(
    ("message", "defect"),
    [
        ("Provided image is not valid.", Defect.NEW_IMAGE),
        ("Image dimensions are too small.", Defect.NEW_IMAGE),
        ("Unterminated string starting at: line 1 column 10 (char 9)", Defect.ARGUMENTS),
        ("The history has an orphaned tool message", Defect.PAIRING),
        ("No tool invocation was found for this result", Defect.PAIRING),
    ],
)
def test_the_defect_that_an_error_speaks_of(message, defect):
    assert defect in read_error({"message": message}, 400).defects


def test_a_rate_limit_is_no_refusal_and_its_status_leaves_any_in_doubt():
    assert isinstance(read_status(413, b"Limit 6000 tokens per minute"), Failure)
    assert not read_status(429, b"prompt too long").certain


@pytest.mark.parametrize(
    ("body", "figures"),
    [
        (
            {"models": [{"slug": "m", "context_window": 1500, "max_context_window": 2000}]},
            (1500, 2000),
        ),
        ({"data": [{"id": "m", "max_model_len": 900}]}, (900, 900)),
        ({"data": [{"id": "m", "context_length": 1500}]}, (1000, 1500)),
        ({"models": [{"name": "m"}], "data": [{"id": "m", "meta": {"n_ctx": 900}}]}, (900, 900)),
        ({"data": [{"id": "m", "meta": {"n_ctx_train": 900}}]}, None),
        ({"data": [{"id": "m", "context_length": "900"}, 5, {"id": 5}]}, None),
        ({"data": [{"id": "m", "max_input_tokens": 1500}]}, (1500, 1500)),
        ({"models": [{"name": "models/m", "inputTokenLimit": 900}]}, (900, 900)),
        (
            {"data": [{"id": "m", "context_length": 950, "top_provider": {"context_length": 900}}]},
            (900, 900),
        ),
        (
            {"data": [{"id": "m", "capabilities": {"limits": {"max_prompt_tokens": 900}}}]},
            (900, 900),
        ),
        ({"models": [{"key": "m", "max_context_length": 900, "loaded_instances": []}]}, None),
        ("a page", None),
    ],
)
def test_catalogs_beside_a_table_whose_input_limit_is_1000(body, figures):
    assert (
        read_catalog(body, WindowTable({"m": Figures(1000, 1000)}, input_limits={"m"})).get("m")
        == figures
    )


KINDS = {
    "one image's bytes": Unit.IMAGE_BYTES,
    "one image's pixels": Unit.IMAGE_PIXELS,
    "pixels, when there are over 20 images": Unit.IMAGES,
    "count of images and documents": Unit.FILES,
    "files' bytes": Unit.FILES,
    "PDF pages": Unit.PAGES,
    "count of items": Unit.ELEMENTS,
    "count of messages": Unit.ELEMENTS,
    "one string": Unit.STRING,
    "count of tools": Unit.TOOLS,
    "bytes": Unit.BYTES,
    "tokens": Unit.TOKENS,
    "tokens per minute, below this one request": Unit.RATE,
    "input plus output": Unit.OUTPUT,
    None: None,
}


def test_reported_limits_and_their_look_alikes(shared):
    for case in json.loads((shared / "limit-errors.json").read_bytes())["cases"]:
        read = read_status(case["status"], json.dumps(case["body"]).encode())
        assert getattr(read, "unit", None) == KINDS[case["limit_on"]], case["source"]
