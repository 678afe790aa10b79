"""Cases in which stepping in could do harm, through a real mitmdump."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from rig import refusals, samples
from rig.caller import Caller, get, user
from rig.canned import completed
from rig.histories import History
from rig.proxy import free_port, wait_for

pytestmark = pytest.mark.quick
LOG = samples.logs(9000)
NOT_FOUND = {"error_code": "thread_not_found"}
NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_buffer_size 1m;
  client_body_temp_path {folder}; proxy_temp_path {folder};
  fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{ listen 127.0.0.1:{port}; location /openai/ {{ proxy_pass {guard}/; }} }}
}}
"""


def oversized(url, first="Do the task.", api="chat", client="other"):
    caller, history = Caller(url, client, api), History(api, first)
    for _ in range(4):
        history.step([LOG])
    caller.history = history.elements
    return caller, history


def resend(caller, **headers):
    return caller.post(caller.body(), **headers)


@pytest.mark.parametrize("named", [True, False])
def test_one_keys_refusal_cuts_nothing_of_anothers(guard, backend, named):
    backend.window = 30_000
    caller, _ = oversized(guard(action="rescue").url)
    caller.headers = caller.headers if named else {}
    assert "x-ctxguard-shortened" in resend(caller, authorization="Bearer a").headers
    backend.window = 10**6
    other = resend(caller, authorization="Bearer b")
    assert backend.calls[-1].items == caller.history and other.headers["x-ctxguard-level"] == "ok"
    assert "x-ctxguard-shortened" in resend(caller, authorization="Bearer a").headers


def test_a_named_thread_keeps_its_meter_when_its_account_rotates(guard, canned):
    canned.then(completed(5000)).then(completed(1))
    caller = Caller(guard().url)
    resend(caller, **{"chatgpt-account-id": "a"})
    assert resend(caller, **{"chatgpt-account-id": "b"}).tokens == 5001


def test_a_program_that_fell_back_goes_on_getting_its_refusals(guard, backend):
    backend.window = 30_000
    caller, history = oversized(guard().url)
    for _ in range(3):
        assert resend(caller).status == 400
        history.step(["What the larger model asked for."])
    assert [resend(caller).status for _ in range(2)] == [400, 400]
    assert backend.calls[-1].items == caller.history


@pytest.mark.parametrize("same", [False, True])
def test_twelve_oversized_requests_at_once_on_one_thread_are_all_rescued(guard, backend, same):
    backend.window, url = 30_000, guard(action="rescue").url
    callers = [oversized(url, f"Task {0 if same else n}.")[0] for n in range(12)]
    with ThreadPoolExecutor(12) as pool:
        heard = [*pool.map(lambda caller: resend(caller, **{"thread-id": "t"}), callers)]
    assert [one.status for one in heard] == [200] * 12


@pytest.mark.parametrize(("window", "statuses"), [(30_000, [307, 200]), (100, [307] * 3 + [400])])
def test_small_requests_in_between_neither_undo_a_rescue_nor_prolong_it(
    guard, backend, window, statuses
):
    backend.window = window
    caller, _ = oversized(guard(action="rescue").url)
    caller.follows = False
    for status in statuses:
        assert resend(caller).status == status
        assert caller.post(caller.body(messages=[user("hi")], tools=[])).status == 200


def test_the_307_works_behind_a_proxy_that_takes_a_prefix_off(need, guard, backend, tmp_path):
    backend.window, port = 30_000, free_port()
    settings = NGINX.format(folder=tmp_path, port=port, guard=guard(action="rescue").url)
    (tmp_path / "nginx.conf").write_text(settings)

    def listens():
        with suppress(httpx.TransportError):
            return get(f"http://127.0.0.1:{port}/")

    with subprocess.Popen([need("nginx"), "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx:
        try:
            wait_for(listens)
            assert resend(oversized(f"http://127.0.0.1:{port}/openai")[0]).status == 200
        finally:
            nginx.terminate()


def test_a_reworded_error_keeps_the_providers_figures(guard, canned):
    error = refusals.of_tokens("llama.cpp", "messages", 246_320, 0, 200_000)[1]
    canned.then(json.dumps({"error": error}).encode(), status=400, content_type="application/json")
    caller = Caller(guard().url, "claude", "messages", model="claude-opus-5-5")
    assert b"246320 tokens > 200000 maximum" in caller.say(samples.prose(240_000)).raw


@pytest.mark.parametrize("restarted", [False, True])
def test_if_the_backend_rejects_an_edit_the_client_gets_the_refusal(guard, backend, restarted):
    backend.window, proxy = 30_000, guard(action="rescue")
    caller, _ = oversized(proxy.url)
    if restarted:
        assert resend(caller).status == 200
        proxy.stop()
        caller.url = caller.url.replace(proxy.url, guard(action="rescue").url)
    backend.rejects = "[ctxguard"
    heard = resend(caller)
    assert (heard.status, json.loads(heard.raw)["error"]) == (400, backend.calls[0].error)
    backend.window = 10**6
    caller.history[0] = user("Another task.")
    assert resend(caller).status == 200


def test_a_reference_to_a_notice_never_reaches_the_provider(guard, backend):
    caller = Caller(guard(windows="*=10k").url, "other")
    assert [caller.say(text).action for text in ("say 7500", "next")] == [None, "pause"]
    caller.history[-1] = {"type": "item_reference", "id": caller.history[-1]["id"]}
    assert caller.say("again").text == "Carrying on."
    assert "ctxguard" not in json.dumps(backend.calls[-1].items)


def test_a_message_thread_is_metered_whole_and_resent_to_be_shortened(guard, backend):
    backend.window, create = 30_000, {"type": "create"}
    caller = Caller(guard(action="rescue").url, "other", "messages")
    history = History("messages").step([LOG] * 3)
    first = caller.post(caller.body(messages=history.elements, system=LOG[:2000], thread=create))
    chain = {"type": "continue", "previous_message_id": first.events[0]["message"]["id"]}

    def go_on(text):
        return caller.post(caller.body(messages=[user(text)], tools=[], thread=chain))

    assert go_on("More.").tokens == pytest.approx(backend.calls[-1].tokens, rel=0.01)
    lost = go_on(LOG)
    assert (lost.status, json.loads(lost.raw)["error"]["details"]) == (404, NOT_FOUND)
    resent = caller.post(caller.body(messages=history.answer().typed(LOG).elements, thread=create))
    assert resent.status == 200 and backend.rejections == 1 and backend.calls[-1].text.endswith(LOG)
