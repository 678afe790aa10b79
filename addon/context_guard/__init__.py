"""Keeps coding agents from dying at the edge of their context window."""

__version__ = "0.1.0"
