"""OpenCode, which speaks all three APIs."""

from collections.abc import Iterator
from typing import ClassVar

from msgspec.structs import replace

from context_guard.apis import wire
from context_guard.apis.base import Head, Say
from context_guard.apis.body import Body
from context_guard.clients import base
from context_guard.clients.base import Client, Occasion, Words
from context_guard.clients.program import Launch, Program
from context_guard.core.items import Part
from context_guard.core.model import Habits, Kind, Origin, Request
from context_guard.core.thresholds import Action

_HABITS = Habits(recovers_alone=True, summarises_unseen=True)
_FLATTENED = "Here is the conversation so far:"
_OWN_TEXTS = (
    "<system-reminder>",
    "Continue if you have next steps",
    "The previous request exceeded the provider's size limit",
    "The following tool was executed by the user",
    "Called the Read tool with",
    "Attached media from tool result",
    "<path>",
    _FLATTENED,
)
_OVER_EVERY_LIMIT = 1_100_000


def _cue(_: Occasion) -> Say:
    """Usage over its limit. As cached tokens, that adds the least to the cost that it displays."""
    return Say(input_tokens=0, cached_tokens=_OVER_EVERY_LIMIT, ends_turn=False)


class _Program(Program):
    def configuration(self, launch: Launch) -> Iterator[str]:
        yield from super().configuration(launch)
        yield launch.environ.get("OPENCODE_CONFIG_CONTENT", "")


class OpenCode(Client):
    name = "opencode"
    program = _Program(
        "opencode",
        "1.19.5",
        ("opencode.ai",),
        (
            "$OPENCODE_CONFIG",
            "$OPENCODE_CONFIG_DIR/*.json*",
            "$XDG_CONFIG_HOME/opencode/*.json*",
            "$HOME/.config/opencode/*.json*",
            "$HOME/.opencode/opencode.json*",
            "opencode.json*",
            ".opencode/opencode.json*",
        ),
        errands="-v, agent list, attach, auth, completion, db, debug, export, import, mcp, models, "
        "plug, plugin, providers, session, stats, uninstall, upgrade",
    )
    answers: ClassVar = {
        Action.PAUSE: base.say_notice,
        Action.COMPACT: _cue,
        Action.RETRY: base.overloaded,
        # It compacts at this too, but loses the turn's steps, and `opencode run` exits 1.
        Action.REWORD: base.too_long,
        Action.OVERFLOW: base.stop_with_notice,
    }
    words = Words(clear="/new", own_limit="the model's `limit` in opencode.json")
    own_texts = _OWN_TEXTS
    summary_openings = ("What did we do so far?",)
    flattens = True
    summary_system = r"You are a context summarization agent\."

    def claim(self, head: Head, body: Body, request: Request) -> Request | None:
        session = head.headers.get("x-opencode-session-id")
        if not session:
            return None
        # Nothing tells `opencode run` from the TUI.
        origin = Origin(self.name, wire.identifier(session), _HABITS, attended=False)
        if parent := head.headers.get("x-parent-session-id"):
            origin = replace(origin, started_by=wire.identifier(parent))
        kind = Kind.TURN if request.has_tools else Kind.SIDE
        return replace(request, origin=origin, kind=kind)

    def compacts_at(self, window: int) -> float:
        return window - 32_000

    def opens_with_summary(self, body: Body) -> bool:
        """It presents the summary as the model's answer to a question of its own."""
        return super().earlier_summary(body) is not None

    def earlier_summary(self, body: Body) -> str | None:
        if not self.opens_with_summary(body):
            return None
        first, texts = next(body.holding(Part.ASSISTANT), len(body.elements)), []
        # On Responses, the record is a second message after the summary.
        for at in range(first, len(body.elements)):
            texts += body.texts(at) if Part.ASSISTANT in body.parts(at) else []
            if body.parts(at) - {Part.ASSISTANT, Part.REASONING}:
                break
        return "".join(texts)

    def history_in(self, text: str) -> str:
        return text.rpartition("</conversation>")[0]
