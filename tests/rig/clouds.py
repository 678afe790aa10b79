"""The real clients, set up for a cloud's own endpoint."""

import json

from rig import bedrock
from rig.agents import ClaudeCode, OpenCode


class ClaudeCodeOn(ClaudeCode):
    def connect(self, url, *, cloud="BEDROCK", bearer=False):
        model = bedrock.MODEL if cloud == "BEDROCK" else "claude-sonnet-4-6"
        super().connect(url, model=model)
        del self.environment["ANTHROPIC_BASE_URL"], self.environment["ANTHROPIC_API_KEY"]
        self.environment |= {f"CLAUDE_CODE_USE_{cloud}": "1", f"ANTHROPIC_{cloud}_BASE_URL": url}
        self.environment |= {
            "BEDROCK": bedrock.variables(url, bearer=bearer),
            "FOUNDRY": {"ANTHROPIC_FOUNDRY_API_KEY": "dummy"},
            "VERTEX": {
                "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
                "ANTHROPIC_VERTEX_PROJECT_ID": "dummy",
                "CLOUD_ML_REGION": "us-east5",
                "METADATA_SERVER_DETECTION": "none",
            },
        }[cloud]
        return self


class OpenCodeOnBedrock(OpenCode):
    def connect(self, url, *, bearer=False):
        super().connect(url, api="messages")
        provider = {"amazon-bedrock": {"options": {"region": "us-east-1", "endpoint": url}}}
        config = {
            "provider": provider,
            "model": f"amazon-bedrock/{bedrock.MODEL}",
            "share": "disabled",
        }
        self.environment |= bedrock.variables(url, bearer=bearer)
        self.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
        return self
