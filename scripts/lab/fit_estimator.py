"""Fits the text estimator to o200k_base, then prints its error on sources it has not seen."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path

import bpe_openai
import numpy as np

from context_guard.estimate import text, text_weights
from lab import corpus

CACHE = Path(__file__).parents[2] / ".cache" / "corpus"
PIECE = 1000
RIDGE = 1.0
TYPICAL_TOKENS_PER_BYTE = 0.3
TOLERANCE = dict.fromkeys(["code", "prose", "JSON", "logs", "CSV", "base64"], 0.10)
LANGUAGE_TOLERANCE = 0.15

count = bpe_openai.get_encoding("o200k_base").encode_ordinary


def row(piece: str) -> np.ndarray:
    """How often each byte and each pair occurs, per token, and last the share that runs explain."""
    *streams, in_runs = text.features(piece.encode())
    counts = [np.bincount(np.frombuffer(stream, np.uint8), minlength=256) for stream in streams]
    return np.concatenate([*counts, [in_runs]]) / len(count(piece))


def fit(texts: Iterable[str]) -> np.ndarray:
    """Ridge regression on the relative error, so that dense text does not outweigh the rest."""
    pieces = [t[at : at + PIECE] for t in texts for at in range(0, len(t) - PIECE, PIECE)]
    table = np.array([row(piece) for piece in pieces])
    rows, wanted = table[:, :-1], 1 - table[:, -1]
    prior = np.concatenate([np.full(256, TYPICAL_TOKENS_PER_BYTE), np.zeros(256)])
    change = np.linalg.solve(rows.T @ rows + RIDGE * np.eye(512), rows.T @ (wanted - rows @ prior))
    return np.clip(np.round((prior + change) * 100), -128, 127).astype(int)


def module_text(weights: np.ndarray) -> str:
    def table(name: str, values: np.ndarray) -> str:
        rows = ("   " + "".join(f"{v:4}," for v in row) for row in values.reshape(16, 16))
        return "\n".join([f"{name} = (", *rows, ")"])

    return (
        '"""Hundredths of a token. Written by `scripts/fit-estimator`; do not edit."""\n\n'
        f"# fmt: off\n{table('BYTE_WEIGHTS', weights[:256])}\n\n"
        f"{table('PAIR_WEIGHTS', weights[256:])}\n"
    )


def error_on(sample: str) -> float:
    """The error over a conversation that holds `sample` as messages of 10,000 characters."""
    messages = [sample[at : at + 10_000] for at in range(0, len(sample), 10_000)]
    return sum(map(text.text_tokens, messages)) / sum(len(count(m)) for m in messages) - 1


def main() -> int:
    texts = [s.text(CACHE, 400_000 if s.kind in TOLERANCE else 120_000) for s in corpus.FITTING]
    Path(text_weights.__file__).write_text(module_text(fit([*texts, *corpus.generated_logs()])))
    importlib.reload(text_weights)
    importlib.reload(text)

    misses = 0
    for source in corpus.HELD_OUT:
        error = error_on(source.text(CACHE, 150_000))
        missed = abs(error) > TOLERANCE.get(source.kind, LANGUAGE_TOLERANCE)
        misses += missed
        print(f"{source.kind:7} {source.package:24} {error:+6.1%} {'MISS' * missed}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
