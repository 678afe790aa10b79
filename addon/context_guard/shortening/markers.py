"""What the model reads where an item was cut or dropped."""

from context_guard.apis import wire
from context_guard.shortening.handles import Handle, how_to_read
from context_guard.shortening.notable import Notable

MARKER_TOKENS = 70

_NEAR = 100
_NEWLINE = "\n"
_NO_HANDLE = Handle(0, 0, 0)


def without_middle(text: str, keep: int, handle: Handle = _NO_HANDLE, *, file: bool = False) -> str:
    """Keeps about that many characters: the start, the end, and the lines that stand out."""
    if keep >= len(text):
        return text
    notable = Notable(text)
    spent = sum(map(len, notable.lines(range(keep // 2, len(text) - keep // 2), 2 * keep // 3)))
    ends = (keep - spent) // 2
    # Whole lines read best, so each end gives up what little it has of a broken one.
    start = text.rfind("\n", max(ends // 2, ends - _NEAR), ends) + 1 or ends
    end = len(text) - ends
    end = text.find("\n", end, end + min(ends // 2, _NEAR)) + 1 or end
    lines = notable.lines(range(start, end), keep - start - (len(text) - end) + keep // 8)
    first, last = (text.count("\n", 0, at) + 1 for at in (start, end - 1))
    where = f"line {first:,}" if first == last else f"lines {first:,} to {last:,}"
    # A page begins a little early, so that the word which the cut split comes back whole.
    early = max(text.rfind(space, max(0, start - _NEAR), start) for space in " \n") + 1
    how = how_to_read(handle._replace(offset=early or start), "them")
    again = ". Or read the file again" if file and how else ""
    cut = f"[ctxguard cut {end - start:,} characters here, {where}{how}{again}"
    if lines:
        kept = "".join(f"{line}\n" for line in lines)
        cut += f". These stand out among them:]\n{kept}[end of the cut"
    return f"{text[:start].removesuffix(_NEWLINE)}\n{cut}]\n{text[end:]}"


def removed(what: str, handle: Handle) -> str:
    return f"[ctxguard removed {what} here{how_to_read(handle, 'it', searchable=False)}]"


def unchanged(text: str, handle: Handle) -> str:
    """For a client's answer that a file is the same as when the model last read it."""
    return f"{text}\n[ctxguard has cut that earlier output{how_to_read(handle, 'its lines')}]"


def in_tags(name: str, text: str) -> str:
    """Nothing in the text can close its tag."""
    tag = f"{name}-{wire.digest(text.encode(errors='replace'))[:6]}"
    return f"<{tag}>\n{text}\n</{tag}>"
