# Input limits, used when no override, learned window or catalog says better.
# An entry is a window, or [window, the most the model takes for those who opt in].
# Dated, effort-suffixed and vendor-prefixed names resolve to their family here.
as_of: 2026-12-25

# The APIs' figures, as listed by OpenCode 1.19.5 and Claude Code 2.1.358.
models:
  gpt-4o: 128000
  gpt-4o-mini: 128000
  gpt-4.1: 1047576
  gpt-4.1-mini: 1047576
  o3: 200000
  o3-pro: 200000
  gpt-5: 272000
  gpt-5-mini: 272000
  gpt-5-nano: 272000
  gpt-5-pro: 272000
  gpt-5.1: 272000
  gpt-5.2: 272000
  gpt-5.2-pro: 272000
  gpt-5.3-codex: 272000
  gpt-5.3-codex-spark: 100000
  gpt-5.4: 922000
  gpt-5.4-mini: 272000
  gpt-5.4-nano: 272000
  gpt-5.4-pro: 922000
  gpt-5.5: 922000
  gpt-5.5-pro: 922000
  gpt-5.6: 922000
  gpt-5.6-pro: 922000
  gpt-5.6-luna: 922000
  gpt-5.6-luna-pro: 922000
  gpt-5.6-sol: 922000
  gpt-5.6-sol-pro: 922000
  gpt-5.6-terra: 922000
  gpt-5.6-terra-pro: 922000
  gpt-6-astra: 922000
  gpt-6-astra-pro: 922000
  gpt-6-luna: 922000
  gpt-6-luna-pro: 922000
  gpt-6-sol: 922000
  gpt-6-sol-pro: 922000
  gpt-6.1-sol: 922000
  gpt-6.1-sol-pro: 922000
  gpt-6.1-terra: 922000
  gpt-6.1-terra-pro: 922000
  gpt-daybreak-blue-latest: 922000
  gpt-daybreak-red-latest: 272000
  claude-haiku-4-5: 200000
  claude-sonnet-4-5: 200000
  claude-opus-4-5: 200000
  claude-sonnet-4-6: 1000000
  claude-opus-4-6: 1000000
  claude-opus-4-7: 1000000
  claude-opus-4-8: 1000000
  claude-haiku-5-5: 1000000
  claude-sonnet-5: 1000000
  claude-sonnet-5-5: 1000000
  claude-opus-5: 1000000
  claude-opus-5-5: 1000000
  claude-opus-5-6: 1000000
  claude-fable-5: 1000000
  claude-fable-5-1: 1000000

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
