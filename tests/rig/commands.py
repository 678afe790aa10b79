"""Pieces of command lines for `ctxguard run`."""

from rig.proxy import LOOPBACK_ONLY

RUN = "run", "--set", f"scripts={LOOPBACK_ONLY}"
POST = """
import sys, urllib.request
body = b'{"model": "gpt-5.5", "input": "hello"}'
reply = urllib.request.urlopen(sys.argv[1] + "/v1/responses", body)
print(reply.headers["x-ctxguard-level"])
"""
"""A script that calls a model, and prints None unless the guard metered that."""
