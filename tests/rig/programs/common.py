"""What each of these programs is told: URL, fallback URL or "", variant, and then its prompts."""

import subprocess
import sys

URL, FALLBACK, VARIANT, *PROMPTS = sys.argv[1:]
MODEL, LARGER = "gpt-4o", "gpt-4.1"


def bash(command: str, description: str = "") -> str:
    """Runs a shell command."""
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout
