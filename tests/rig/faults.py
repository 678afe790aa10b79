"""A mitmproxy script that breaks one function of the guard, from its nth call on."""

import itertools
import pkgutil

from mitmproxy import ctx


def load(loader):
    loader.add_option("fault", str, "", "module:attribute")
    loader.add_option("fault_after", int, 0, "Calls that still work.")


def running():
    owner, _, name = ctx.options.fault.rpartition(".")
    target = pkgutil.resolve_name(f"context_guard.{owner}")
    works, calls = getattr(target, name), itertools.count()

    def broken(*args, **kwargs):
        if next(calls) >= ctx.options.fault_after:
            raise RuntimeError(f"an injected fault, quoting the traffic: {args!r}")
        return works(*args, **kwargs)

    setattr(target, name, broken)
    print("fault armed")
