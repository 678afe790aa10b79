"""With a fallback, it uses a FallbackModel."""

from common import FALLBACK, LARGER, MODEL, PROMPTS, URL, bash
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def model_at(url, name):
    return OpenAIChatModel(name, provider=OpenAIProvider(base_url=f"{url}/v1", api_key="dummy"))


model = model_at(URL, MODEL)
agent = Agent(FallbackModel(model, model_at(FALLBACK, LARGER)) if FALLBACK else model, tools=[bash])
print(agent.run_sync(PROMPTS[0], usage_limits=UsageLimits(request_limit=200)).output)
