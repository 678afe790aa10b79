"""`ctxguard install`: agents guarded under their own names.

A wrapper for each agent goes in a folder of its own, and that folder goes first on PATH.
"""
