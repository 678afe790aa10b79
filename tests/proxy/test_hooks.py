"""The addon inside mitmproxy's test harness: options, marks, and what it leaves alone."""

import asyncio
import json
from weakref import ref

import pytest
from mitmproxy import exceptions
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.test import taddons, tflow, tutils

from context_guard.exchange.exchange import Exchange
from context_guard.proxy.addon import ContextGuard
from rig import samples
from rig.canned import completed


@pytest.fixture
def addon():
    return ContextGuard()


@pytest.fixture
def options(addon, tmp_path):
    with taddons.context(Proxyserver(), addon) as context:
        context.options.update(confdir=str(tmp_path), ctxguard_windows=["m=10000"])
        yield context.options


@pytest.fixture
def send(addon, options):
    def send(tokens, path="/v1/responses", **attributes):
        body = {
            "model": "m",
            "stream": True,
            "input": samples.prose(tokens * 11 // 10).replace("ummar", "econd"),
        }
        request = tutils.treq(method=b"POST", path=path.encode(), content=json.dumps(body).encode())
        request.headers["thread-id"] = "t"
        flow = tflow.tflow(req=request)
        vars(flow).update(attributes)
        asyncio.run(addon.request(flow))
        flow.response = flow.response or tutils.tresp()
        addon.responseheaders(flow)
        if callable(flow.response.stream):
            flow.response.stream(completed(tokens))
        asyncio.run(addon.response(flow))
        return flow

    return send


def test_each_flow_gets_a_mark_and_a_comment(send):
    ok, soft, paused = send(6000), send(6700), send(7500)
    assert [f.marked for f in (ok, soft, paused)] == [
        ":green_circle:",
        ":yellow_circle:",
        ":stop_sign:",
    ]
    assert paused.comment.startswith("74% ctxguard: paused: 74.9%")
    assert json.loads(json.dumps(paused.metadata["ctxguard"]))["action"] == "pause"


def test_a_finished_flow_lets_go_of_its_parsed_request(send, monkeypatch):
    exchanges, begin = [], Exchange.__init__
    monkeypatch.setattr(
        Exchange, "__init__", lambda e, *a: exchanges.append(ref(e)) or begin(e, *a)
    )
    flow = send(100)
    assert flow.metadata["ctxguard"]["outcome"] == "ok"
    assert [exchange() for exchange in exchanges] == [None]


def test_the_users_own_mark_and_comment_stay(send):
    flow = send(100, comment="mine", marked=":star:")
    assert (flow.comment, flow.marked) == ("mine", ":star:")


def test_other_traffic_is_streamed_and_otherwise_left_alone(send):
    flow = send(100, "/channels/1/messages")
    assert flow.response.stream is True
    assert "accept-encoding" not in flow.request.headers
    assert flow.response.headers == tutils.tresp().headers
    assert not (flow.comment or flow.marked or flow.metadata)


def test_a_flow_resent_by_hand_is_not_metered(send):
    assert not send(100, is_replay="request").metadata


def test_a_threshold_applies_to_the_next_request(send, options):
    send(5000)
    options.update(ctxguard_hard_percent=40)
    assert send(5000).response.headers["x-ctxguard-action"] == "pause"


def test_a_bad_edit_is_rolled_back(send, options):
    with pytest.raises(exceptions.OptionsError, match="ctxguard_windows"):
        options.update(ctxguard_windows=["m=plenty"])
    assert send(100).response.headers["x-ctxguard-window"] == "10000"


def test_disabling_reads_nothing_and_forgets_all_threads(send, options):
    send(6000)
    options.update(ctxguard_enabled=False)
    flow = send(7500)
    assert flow.response.stream is True and not flow.metadata
    options.update(ctxguard_enabled=True)
    assert "x-ctxguard-action" not in send(7500).response.headers


def test_the_file_is_reloaded_and_the_last_good_settings_stay(send, options, tmp_path, caplog):
    file = tmp_path / "ctxguard.yaml"
    file.write_text("soft_percent: 10")
    assert send(2000).response.headers["x-ctxguard-level"] == "soft"
    assert options.ctxguard_soft_percent == 10, "mitmweb shows the value in force"
    file.write_text("soft_percent: [")
    assert [send(2000).response.headers["x-ctxguard-level"] for _ in range(2)] == ["soft"] * 2
    assert caplog.text.count("The last good settings stay") == 1


def test_an_option_set_to_its_default_still_beats_the_file(send, options, tmp_path):
    options.update(ctxguard_soft_percent=65)
    (tmp_path / "ctxguard.yaml").write_text("soft_percent: 10")
    assert send(2000).response.headers["x-ctxguard-level"] == "ok"
