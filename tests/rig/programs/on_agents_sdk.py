"""Variants: plain, streamed, session and chain. With a fallback, it catches the overflow."""

import asyncio

import openai
from common import FALLBACK, LARGER, MODEL, PROMPTS, URL, VARIANT, bash

import agents


def client(url):
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="dummy")


class FallingBack(agents.OpenAIResponsesModel):
    async def get_response(self, *arguments, **options):
        try:
            return await super().get_response(*arguments, **options)
        except openai.BadRequestError:
            larger = agents.OpenAIResponsesModel(LARGER, client(FALLBACK))
            return await larger.get_response(*arguments, **options)


async def main():
    agents.set_tracing_disabled(True)
    model = (FallingBack if FALLBACK else agents.OpenAIResponsesModel)(MODEL, client(URL))
    # On OpenAI's own host the SDK adds such a key by itself.
    settings = agents.ModelSettings(extra_args={"prompt_cache_key": "agents-sdk:session:1"})
    tools = [agents.function_tool(bash)]
    agent = agents.Agent("reader", model=model, model_settings=settings, tools=tools)
    options = {"session": agents.SQLiteSession("s")} if VARIANT == "session" else {}
    for prompt in PROMPTS:
        if VARIANT == "streamed":
            result = agents.Runner.run_streamed(agent, prompt, max_turns=200)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, prompt, max_turns=200, **options)
        if VARIANT == "chain":
            options = {"previous_response_id": result.last_response_id}
    print(result.final_output)


asyncio.run(main())
