# Input limits that models-dev.json lacks or has wrong, and the clients' own figures.
# An entry is a window, or [window, the most the model takes for those who opt in].
# Dated, effort-suffixed and vendor-prefixed names resolve to their family here.
as_of: 2026-12-26

models:
  # As OpenCode 1.19.5 and Claude Code 2.1.358 list them.
  gpt-5.6-pro: 922000
  gpt-6-astra-pro: 922000
  gpt-6-luna-pro: 922000
  gpt-6-sol-pro: 922000
  gpt-6.1-sol-pro: 922000
  gpt-6.1-terra-pro: 922000
  claude-opus-5-6: 1000000
  # As LiteLLM 1.114.2 lists them.
  gpt-6.2-astra: 922000
  gpt-6.2-sol: 922000
  claude-fable-5-2: 1000000
  claude-mythos-5-2: 1000000
  # Assumed from the rest of the family.
  gpt-5-codex: 272000
  gpt-5.1-codex: 272000
  gpt-6.3-astra: 922000
  claude-mythos-5-1: 1000000
  claude-sonnet-5-6: 1000000

# Names that a client or an SDK offers, and that have no window on purpose.
unlisted:
  Not for coding agents: ["*audio*", "*search*", "computer-use*", "*-chat-latest"]
  Retired by the maker: ["gpt-3.5-*", "gpt-4-*", "o1-*", "codex-mini-latest"]
  No published figure: ["*-cyber", "*-healthcare", "*-law", "*-rosalind*", "gpt-5.1-mini"]

profiles:
  # `codex debug models --bundled`, 0.177.3. Also applies to anyone on the ChatGPT backend.
  codex:
    cap: 272000
    # Catalog models left without a window on purpose. A test fails on any in neither list.
    unestimated: []
    models:
      codex-auto-review: [272000, 872000]
      gpt-5.5: 272000
      gpt-5.6-luna: [272000, 872000]
      gpt-5.6-sol: [272000, 872000]
      gpt-5.6-terra: [272000, 872000]
      gpt-6-astra: [272000, 872000]
      gpt-6-luna: [272000, 872000]
      gpt-6-sol: [272000, 872000]
      gpt-6.1-sol: [500000, 872000]
      gpt-6.1-terra: [500000, 872000]
      gpt-6.2-astra: [272000, 872000]
      gpt-6.2-sol: [500000, 872000]
      gpt-6.3-astra: [272000, 872000]
      gpt-daybreak-blue-latest: [272000, 872000]
      gpt-daybreak-red-latest: 372000

  # The larger figure applies with `context-1m` in the anthropic-beta header.
  claude-code:
    models:
      claude-sonnet-4-6: [200000, 1000000]
      claude-opus-4-6: [200000, 1000000]
