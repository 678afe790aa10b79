"""A scripted conversation through the real proxy to a stand-in backend."""

from pathlib import Path
from tempfile import TemporaryDirectory

from context_guard.display.words import bar
from rig import samples
from rig.backend import Backend
from rig.caller import Caller, Heard, tool_step
from rig.models import talker
from rig.proxy import Proxy

WINDOW = 272_000


def show(what: str, heard: Heard) -> None:
    share = heard.tokens / int(heard.headers["x-ctxguard-window"])
    level, action = heard.headers["x-ctxguard-level"], heard.action or "forwarded"
    print(f"{what:26} {bar(share, 20)} {share:4.0%} {heard.tokens:>8,}  {level:5} {action}")


def main() -> None:
    print(f"A real mitmdump with the guard, before a stand-in model with a {WINDOW:,} window.")
    with (
        TemporaryDirectory() as folder,
        Backend(talker, window=WINDOW) as backend,
        Proxy(Path(folder), backend.url) as proxy,
    ):
        agent = Caller(proxy.url)
        print("\nThe conversation grows. At 65% the guard advises, and at 69% it pauses.")
        for tokens in (60_000, 60_000, 59_000, 11_000):
            show("you send a message", agent.say(f"say {tokens}"))
        paused = agent.say("And now?")
        show("you send a message", paused)
        print(f"\n{paused.text}\n")
        show("you run /compact", agent.compact())
        show("you send a message", agent.say("And now?"))

        print("\nIn the middle of a task, one tool result jumps past the whole window.")
        show("a tool returns a huge log", agent.send(tool_step(samples.logs(30_000) * 10)))
        show("the agent compacts", agent.compact())
        print(f"{'':26} (cut to {backend.calls[-1].tokens:,} tokens on the way, so that it fits)")
        show("the agent carries on", agent.send())

        print("\nA gateway allows two images. It refuses the next step, which brings five.")
        backend.most_images = 2
        screenshots = [{"type": "input_image", "image_url": f"{n}.png"} for n in range(5)]
        rescued = agent.send(tool_step(screenshots, "call_2"))
        show("a 307 has it sent again", rescued)
        print(f"{'':26} (rescued: {int(rescued.headers['x-ctxguard-shortened']):,} tokens removed)")
        print(f"\nThe backend saw {len(backend.calls)} requests and rejected {backend.rejections}.")


if __name__ == "__main__":
    main()
