"""A mitmproxy script that makes the guard forget every agent that it knows."""

from context_guard import clients


def running():
    clients.CLIENTS = clients.CLIENTS[-1:]
