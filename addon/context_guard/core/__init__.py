"""The rules. Pure: no mitmproxy, no I/O, no clock, and no client's or API's name."""
