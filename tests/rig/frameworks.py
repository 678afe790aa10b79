"""The programs in `programs/`, started as the real clients are."""

from pathlib import Path

from rig import ROOT, bedrock
from rig.agents import Agent, ClaudeCode

PYTHON = ROOT / ".cache" / "frameworks" / "bin" / "python"


class Program(Agent):
    script = ""

    def connect(self, url, *, fallback="", variant="plain"):
        self.executable, self._arguments = str(PYTHON), (url, fallback, variant)
        self.environment |= {"DO_NOT_TRACK": "1", "LANGSMITH_TRACING": "false"}
        return self

    def ask(self, *prompts, **options):
        script = Path(__file__).with_name("programs") / self.script
        return self.run(str(script), *self._arguments, *prompts, **options)


class AgentsSdk(Program):
    name, script = "openai-agents", "on_agents_sdk.py"


class PydanticAi(Program):
    name, script = "pydantic-ai", "on_pydantic_ai.py"


class LangChain(Program):
    name, script = "langchain", "on_langchain.py"


class ClaudeSdk(Program):
    name, script = "claude-agent-sdk", "on_claude_sdk.py"

    def connect(self, url):
        claude = ClaudeCode(self.home.parent).connect(url)
        self.environment |= claude.environment
        return super().connect(url, variant=claude.executable)


class Boto3(Program):
    name, script = "boto3", "on_boto3.py"
    tls_variable = "AWS_CA_BUNDLE"

    def connect(self, url, *, bearer=False, variant="converse"):
        self.environment |= bedrock.variables(url, bearer=bearer)
        return super().connect(url, variant=variant)


NAMES = {program.name for program in Program.__subclasses__()}
