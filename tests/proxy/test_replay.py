import re
import subprocess

import pytest
from mitmproxy import io

from rig.caller import Caller
from rig.proxy import ADDON, BIN, bare_environment


def states(path):
    with path.open("rb") as file:
        return [flow.get_state() for flow in io.FlowReader(file).stream()]


@pytest.mark.parametrize("websocket", [False, True])
def test_saved_flows_are_judged_anew_and_nothing_changes(guard, tmp_path, websocket):
    saved, copy = tmp_path / "saved.flows", tmp_path / "copy.flows"
    proxy = guard("-w", saved, windows="*=100k")
    caller = Caller(proxy.url, websocket=websocket)
    for message in ("say 66000", "say 4000", "paused live", "say 7000", "next"):
        caller.say(message)
    if websocket:
        caller.socket.close()
    live = [entry.tokens for entry in proxy.ledger()]
    store = (proxy.confdir / "ctxguard.db").read_bytes()

    settings = f"confdir={proxy.confdir}", "ctxguard_windows=*=100k", "ctxguard_hard_percent=75"
    command = [BIN / "mitmdump", "-nr", saved, "-w", copy, "-s", ADDON]
    command += [f"--set={setting}" for setting in settings]
    output = subprocess.check_output(command, text=True, env=bare_environment(tmp_path), timeout=60)
    decisions = re.findall(r"full \(([\d,]+) of .*?\); (\w+)", output)
    assert [deed for _, deed in decisions] == ["forwarded"] * 4 + ["paused"]
    assert [int(tokens.replace(",", "")) for tokens, _ in decisions] == live
    assert states(copy) == states(saved)
    assert (proxy.confdir / "ctxguard.db").read_bytes() == store
