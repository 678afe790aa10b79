import pytest

from context_guard.apis.base import Failure
from context_guard.apis.catalog import read_catalog
from context_guard.apis.errors import read_error
from context_guard.core.model import Overflow


@pytest.mark.parametrize(
    ("error", "limit"),
    [
        ({"code": "context_length_exceeded"}, None),
        ({"type": "exceed_context_size_error", "n_ctx": 4096}, 4096),
        ({"message": "prompt is too long: 70001 tokens > 70000 maximum"}, 70_000),
        ({"message": "The maximum context length is 32,768 tokens."}, 32_768),
        ({"message": "maximum context length is 0 tokens"}, None),
        ("The maximum prompt length is 9000.", 9000),
    ],
)
def test_overflow(error, limit):
    assert read_error({"error": error}) == read_error([{"error": error}]) == Overflow(limit)


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Too many tokens per minute.", "code": "rate_limit_exceeded"}},
        {"message": "maximum context length is 8192 (20 in the messages, 9000 in the completion)"},
        {"error": {"code": ["context_length_exceeded"], "message": 5}},
        {"error": [1]},
        [],
        None,
    ],
)
def test_not_overflow(body):
    assert read_error(body) == Failure()


@pytest.mark.parametrize(
    ("body", "figures"),
    [
        (
            {"models": [{"slug": "m", "context_window": 900, "max_context_window": 2000}]},
            (900, 2000),
        ),
        ({"data": [{"id": "m", "max_model_len": 900}]}, (900, 900)),
        ({"data": [{"id": "m", "context_length": 900}]}, (900, 900)),
        ({"models": [{"name": "m"}], "data": [{"id": "m", "meta": {"n_ctx": 900}}]}, (900, 900)),
        ({"data": [{"id": "m", "meta": {"n_ctx_train": 900}}]}, None),
        ({"data": [{"id": "m", "context_length": "900"}, 5, {"id": 5}]}, None),
        ("a page", None),
    ],
)
def test_catalogs(body, figures):
    assert read_catalog(body).get("m") == figures
