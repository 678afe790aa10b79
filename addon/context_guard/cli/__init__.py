"""The `ctxguard` command."""
