"""One thread's story, as plain data and as text: what fills it, and what the guard did."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypedDict, cast

from context_guard.clients.mcp import servers_of
from context_guard.core.items import KIND_LABELS, TokensByKind
from context_guard.core.model import Kind
from context_guard.core.thresholds import BUDGETED, MENDED, SHORTENED, Action
from context_guard.core.tools import TokensByTool
from context_guard.display import rescues
from context_guard.display.words import DEEDS, bar
from context_guard.store.ledger import Entry

MOST_TOOLS_SHOWN = 12
COLUMNS = "sent", "definitions", "arguments", "output"


class Share(TypedDict):
    name: str
    definitions: int
    arguments: int
    output: int
    sent: int
    """All its tokens in what the client sent. The other three are what the model got."""


class Event(TypedDict):
    at: float
    tokens: int
    what: str
    why: str
    limit: dict[str, Any] | None
    losses: list[str]


class Story(TypedDict):
    """The keys are among those of `ctxguard show --json`."""

    tools: list[Share]
    mcp_servers: list[Share]
    largest_outputs: list[dict[str, Any]]
    events: list[Event]


def story(contents: TokensByTool, events: Iterable[Event]) -> Story:
    names = {*contents.definitions, *contents.outputs, *contents.arguments, *contents.hidden}
    served = ((server, name) for name, server in servers_of(names).items())
    return {
        "tools": _shares(contents, zip(names, names, strict=True)),
        "mcp_servers": _shares(contents, served),
        "largest_outputs": [{"tool": o.tool, "tokens": o.tokens} for o in contents.largest],
        "events": list(events),
    }


def event(entry: Entry) -> Event | None:
    """None for a request that went through as it came."""
    what, why = DEEDS[entry.action].long, entry.reason
    excess, losses = entry.explained.excess, rescues.lines(entry)
    said = entry.explained.said
    answer = "passed that on" if entry.action == Action.FORWARD else what
    if entry.action in (SHORTENED, BUDGETED):
        what = rescues.deed(entry)
        why = rescues.over(excess) if excess else "it would not have fitted"
        why += f'; and the backend had said "{said}"' if said else ""
    elif entry.action == MENDED:
        why = f'the backend had said "{said}"'
    elif entry.outcome == "rejected":
        what = "the backend rejected it"
        why = f'it said "{said}", and the guard {answer}: {entry.reason}'
    elif entry.outcome == "overflow":
        cause = f"for its {excess.on}" if excess else "as too large"
        what = f"the backend refused it {cause}"
        lead = f"{rescues.over(excess)}{rescues.window_hint(entry)}. The" if excess else "the"
        why = f"{lead} guard {answer}: {entry.reason}"
    elif entry.action == Action.FORWARD and losses:
        what, why = "answered a recall", ""
    elif entry.action == Action.FORWARD and not entry.is_compaction:
        return None
    if entry.is_compaction:
        ended = "the client compacted"
        what, why = (f"{what}; {ended}", why) if entry.action != Action.FORWARD else (ended, "")
    limit = {"on": excess.on, "limit": excess.limit, "size": excess.size} if excess else None
    told = Event(at=entry.at, tokens=entry.tokens, what=what, why=why, limit=limit, losses=losses)
    return None if entry.kind == Kind.SIDE else told


def figures(share: Share) -> list[int]:
    """Flows that an earlier release saved have only two of them."""
    return [cast(int, share.get(key, 0)) for key in COLUMNS]


def abridged(shares: Sequence[Share]) -> list[Share]:
    """The largest, and the rest as one."""
    rest = shares[MOST_TOOLS_SHOWN:]
    sums = map(sum, zip(*map(figures, rest), strict=True))
    others = cast(Share, {"name": f"{len(rest)} more", **dict(zip(COLUMNS, sums, strict=False))})
    return [*shares[:MOST_TOOLS_SHOWN], others] if len(rest) > 1 else list(shares)


def as_text(makeup: TokensByKind, told: Story) -> Iterator[str]:
    yield "Made of (estimated tokens)"
    for label, tokens in zip(KIND_LABELS, makeup, strict=True):
        yield f"  {label:24}{bar(tokens / (makeup.total or 1), 20)} {tokens:>9,}"
    for title, shares in (("Tools", told["tools"]), ("MCP servers", told["mcp_servers"])):
        if shares:
            yield f"\n{title:34}" + "".join(f"{key.title():>12}" for key in COLUMNS)
            for share in abridged(shares):
                yield f"  {share['name']:32}" + "".join(f"{n:>12,}" for n in figures(share))
    if told["largest_outputs"]:
        yield "\nLargest outputs so far"
        yield from (f"  {o['tool']:44}{o['tokens']:>10,}" for o in told["largest_outputs"])
    yield "\nWhat the guard did"
    for happened in told["events"]:
        yield f"  {clock(happened['at'])}  at {happened['tokens']:,} tokens, {sentence(happened)}"
        yield from (f"      {loss}" for loss in happened.get("losses", ()))  # Old flows have none.
    if not told["events"]:
        yield "  It has not stepped in."


def sentence(happened: Event) -> str:
    return ": ".join(filter(None, (happened["what"], happened["why"])))


def clock(at: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(at))


def _shares(contents: TokensByTool, tools_by_owner: Iterable[tuple[str, str]]) -> list[Share]:
    shares: dict[str, Share] = {}
    for owner, tool in tools_by_owner:
        share = shares.setdefault(
            owner, Share(name=owner, definitions=0, arguments=0, output=0, sent=0)
        )
        share["definitions"] += contents.definitions.get(tool, 0)
        share["arguments"] += contents.arguments.get(tool, 0)
        share["output"] += contents.outputs.get(tool, 0)
        share["sent"] += contents.hidden.get(tool, 0)
    for share in shares.values():
        share["sent"] += share["definitions"] + share["arguments"] + share["output"]
    return sorted(shares.values(), key=lambda share: (-share["sent"], share["name"]))
