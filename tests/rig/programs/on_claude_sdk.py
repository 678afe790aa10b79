"""The variant is the path of the Claude Code to start. Its auto-compact is off."""

import asyncio

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query
from common import PROMPTS, VARIANT


async def main():
    settings = '{"autoCompactEnabled": false}'
    options = ClaudeAgentOptions(cli_path=VARIANT, allowed_tools=["Bash"], settings=settings)
    async for message in query(prompt=PROMPTS[0], options=options):
        if isinstance(message, ResultMessage):
            print(message.result)


asyncio.run(main())
