"""The mitmproxy side: hooks, options, the two transports, and what mitmweb shows."""
