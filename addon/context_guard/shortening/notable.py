"""The lines of an output that a reader would not want to miss.

Those are the ones that speak of an error, and in repetitive output any line of a rare shape. The
second rule needs no vocabulary, so it holds in every language and log format.
"""

import re
from collections import Counter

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
_WARNED, _ODD, _FAILED = 1, 2, 3
_FEWEST_LINES = 12
_RARE = 0.03
_REPETITIVE = 0.85


class Notable:
    def __init__(self, text: str) -> None:
        lines = [*_LINE.finditer(text)]
        words = [_words(line[1]) for line in lines]
        self._found = [
            (line, own, gravity)
            for line, own, odd in zip(lines, words, _odd_ones(words), strict=True)
            if (gravity := _gravity(line[1]) + (_ODD if odd else 0))
        ]

    def lines(self, within: range, characters: int) -> list[str]:
        """As many as fit, in their own order. The gravest are chosen first."""
        ranked, repeats = [], Counter[frozenset[str]]()
        for line, words, gravity in self._found:
            if within.start < line.end() and line.start(1) < within.stop:
                # Each kind of line gets a place before any gets a second.
                ranked.append((repeats[words], -gravity, line.start(), line[1]))
                repeats[words] += 1
        chosen = []
        for *_, start, text in sorted(ranked):
            if len(text) < characters:
                chosen.append((start, text))
                characters -= len(text) + 1
        return [text for _, text in sorted(chosen)]


def _gravity(line: str) -> int:
    return _FAILED if _FAILURE.search(line) else _WARNED if _WARNING.search(line) else 0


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
