"""A mitmproxy script that streams replies and does nothing else."""


def responseheaders(flow):
    flow.response.stream = True
