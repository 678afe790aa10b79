"""The lines of an output that a reader would not want to miss.

Those are the ones that speak of an error, and in repetitive output any line of a rare shape. The
second rule needs no vocabulary, so it holds in every language and log format.
"""

import re
from collections import Counter
from typing import NamedTuple

# JSON that a tool prints has its line breaks as escapes, and may be one very long line.
_LINE = re.compile(r"(?:\\n)?((?:[^\n\\]|\\(?!n)){1,240})")
_TOKEN = re.compile(r"\w+|[^\w\s]")
_DIGIT = re.compile(r"\d")
_FAILURE = re.compile(
    r"\b(?:ERR(?:OR)?|FAIL\w*|FATAL|PANIC|CRITICAL|Traceback|not ok)\b|\w(?:Error|Exception):"
    r"|(?i:(?<!\b0 )\b(?:failed|denied|refused|timed out|not found|segmentation fault)\b(?![=:] ?0)"
    r"|\b(?:error|fatal|panic|exception|fehler|erreur|errore|erro)(?: \w*\d)? ?[:\[](?! ?0)"
    r"|fehlgeschlagen|échec|échoué|falló|falhou|ошибк)|[✗✖✘❌]|错误|錯誤|失败|失敗|エラー|오류|실패"
)
_WARNING = re.compile(r"\bWARN(?:ING)?\b|(?i:\b(?:warning|warnung|deprecated)\b[:\[ ])|警告")
_FEWEST_LINES = 12
_RARE = 0.03
_REPETITIVE = 0.85


class Line(NamedTuple):
    start: int
    text: str


def notable_lines(text: str, within: range, characters: int) -> list[Line]:
    """As many as fit in that many characters, the gravest first, and then in their own order."""
    lines = [Line(match.start(1), match[1]) for match in _LINE.finditer(text)]
    words = [_words(line.text) for line in lines]
    ranked, repeats = [], Counter[frozenset[str]]()
    for line, own, odd in zip(lines, words, _odd_ones(words), strict=True):
        gravity = 3 if _FAILURE.search(line.text) else 1 if _WARNING.search(line.text) else 0
        cut = within.start < line.start + len(line.text) and line.start < within.stop
        if cut and (gravity or odd):
            # Each kind of line gets a place before any gets a second.
            ranked.append((repeats[own], -gravity - 2 if odd else -gravity, line))
            repeats[own] += 1
    chosen = []
    for *_, line in sorted(ranked):
        if len(line.text) < characters:
            chosen.append(line)
            characters -= len(line.text) + 1
    return sorted(chosen)


def _words(line: str) -> frozenset[str]:
    """Figures, times and ids differ from line to line, and say nothing of its shape."""
    return frozenset(token for token in _TOKEN.findall(line) if not _DIGIT.search(token))


def _odd_ones(lines: list[frozenset[str]]) -> list[bool]:
    """A line's shape is the words that it shares with most others, and how many it has alone."""
    counts, rare = Counter(word for line in lines for word in line), max(2, _RARE * len(lines))
    common = {word for word, count in counts.items() if 2 * count > len(lines)}
    unusual = {word for word, count in counts.items() if count <= rare}
    shapes = [(line & common, min(len(line & unusual), 3)) for line in lines]
    seen = Counter(shapes)
    odd = [bool(line) and seen[shape] <= rare for line, shape in zip(lines, shapes, strict=True)]
    repetitive = len(lines) >= _FEWEST_LINES and odd.count(False) >= _REPETITIVE * len(lines)
    return odd if repetitive and common else [False] * len(lines)
