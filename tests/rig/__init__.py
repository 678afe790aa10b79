"""The test rig: a stand-in model backend, a real mitmdump, and the real clients."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
