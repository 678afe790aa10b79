"""What the model reads where something was removed."""

from context_guard.apis.handles import Handle, how_to_read

_NO_HANDLE = Handle(0, None, 0, 0)


def without_middle(text: str, keep: int, handle: Handle = _NO_HANDLE) -> str:
    if keep >= len(text):
        return text
    start, end = keep // 2, len(text) - keep // 2
    first, last = (text.count("\n", 0, at) + 1 for at in (start, end - 1))
    lines = f"line {first:,}" if first == last else f"lines {first:,} to {last:,}"
    # A page begins a little early, so that the word which the cut split comes back whole.
    early = max(text.rfind(space, max(0, start - 100), start) for space in " \n") + 1
    how = how_to_read(handle._replace(offset=early or start), "them")
    search = ". Words after it search them" * bool(how)
    cut = f"[ctxguard cut {end - start:,} characters here, {lines}, to fit a limit{how}{search}]"
    return f"{text[:start]}\n{cut}\n{text[end:]}"


def removed(what: str, handle: Handle) -> str:
    return f"[ctxguard removed {what} here{how_to_read(handle, 'it')}]"
