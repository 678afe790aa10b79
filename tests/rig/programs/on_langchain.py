"""Variants: plain and summarising. With a fallback, it uses ModelFallbackMiddleware."""

from common import FALLBACK, LARGER, MODEL, PROMPTS, URL, VARIANT, bash
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, SummarizationMiddleware
from langchain_openai import ChatOpenAI


def model_at(url, name):
    return ChatOpenAI(model=name, base_url=f"{url}/v1", api_key="dummy")


model, middleware = model_at(URL, MODEL), []
if FALLBACK:
    middleware.append(ModelFallbackMiddleware(model_at(FALLBACK, LARGER)))
if VARIANT == "summarising":
    limits = {"trigger": ("messages", 10), "keep": ("messages", 2)}
    middleware.append(SummarizationMiddleware(model, trim_tokens_to_summarize=None, **limits))
agent = create_agent(model, [bash], middleware=middleware)
state = agent.invoke({"messages": [("user", PROMPTS[0])]}, {"recursion_limit": 1000})
print(state["messages"][-1].content)
