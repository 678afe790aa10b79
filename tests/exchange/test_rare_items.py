"""Items that refer to one another, carry state, or count for nothing."""

import json

import pytest

from context_guard.core.items import Part
from context_guard.core.limits import Limit
from context_guard.core.model import Unit
from context_guard.exchange.exchange import Redirect, Replaceable
from rig import checks, formats, refusals, samples
from rig.bedrock import MODEL, as_converse
from rig.caller import user
from rig.histories import History
from rig.offline import Offline, read, shortened
from rig.rescue import CUT, FOLD, HANDLE, Rescue

THOUGHT = {"type": "reasoning", "id": "rs_own", "encrypted_content": formats.seal(tokens=300)}
BY_THE_PROGRAM = {"call_id": "c", "caller": {"type": "program", "caller_id": "p"}}
GROUPS = {
    "approval": [
        THOUGHT,
        {"type": "mcp_approval_request", "id": "ask", "name": "refund", "arguments": "{}"},
        {"type": "mcp_approval_response", "approval_request_id": "ask", "approve": True},
        {"type": "mcp_call", "id": "made", "approval_request_id": "ask", "output": "Refunded."},
    ],
    "program": [
        THOUGHT,
        {"type": "program", "id": "program", "call_id": "p", "code": "await tools.read()"},
        {"type": "function_call", "name": "read", "arguments": "{}", **BY_THE_PROGRAM},
        {"type": "function_call_output", "output": "Read.", **BY_THE_PROGRAM},
        {"type": "program_output", "id": "result", "call_id": "p", "result": "Done."},
    ],
}


@pytest.mark.parametrize("group", GROUPS)
def test_items_that_refer_to_one_another_all_go_or_all_stay(group):
    left = set()
    for before in range(25):
        thread = Rescue("responses", window=6000)
        thread.small_steps(before).history.elements += GROUPS[group]
        thread.history.answer().typed("Next.")
        sent = thread.small_steps(25 - before).sent().items
        left.add(sum(element in sent for element in GROUPS[group]))
    assert left == {0, len(GROUPS[group])}


def test_a_call_that_is_still_open_keeps_its_step():
    thread = Rescue("messages", window=4000)
    elements = thread.small_steps(3).history.elements
    elements[2]["content"][0]["status"] = "running"
    elements[5]["content"].insert(0, {"type": "server_tool_use", "id": "srv", "name": "code"})
    sent = thread.small_steps(40).sent().items
    assert [elements[at] in sent for at in (1, 3, 5)] == [True, False, True]


def test_system_messages_are_not_merged_and_only_their_state_outlives_the_fold():
    thread = Rescue("messages", window=4000)
    state = [
        {"role": "system", "content": "Never push.", "output_config": {"effort": "low"}},
        {"role": "system", "content": [{"type": "tool_addition", "tool": {"name": "deploy"}}]},
        {"role": "system", "content": [], "output_config": {"effort": "max"}},
    ]
    for n in range(40):
        once = {
            "role": "system",
            "content": f"Be {'very ' * n}brief.",
            "clear_at": "next_user_message",
        }
        thread.small_steps(1).history.elements += [*state[n : n + 1], once]
    call = thread.sent()
    assert [message for message in call.items if message in state] == state
    assert FOLD in call.text and "Be brief." not in call.text


def test_results_that_the_server_has_cleared_do_not_shield_the_newest():
    def counts_the_last_three(call):
        tokens = formats.read(call.items[-6:])[1]
        return tokens > 10_000 and refusals.of_tokens("status", "messages", tokens, 0, 10_000)

    thread = Rescue("messages", fails=counts_the_last_three)
    thread.fields["context_management"] = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    for n in range(20):
        thread.history.step([samples.logs(1500, n)])
    thread.sent()
    thread.history.step([samples.logs(12_000)])
    assert CUT in formats.read(thread.sent().items[-1])[0]


def test_the_results_of_a_programs_calls_count_for_nothing():
    history = History("messages").step([samples.logs(900)]).step([samples.logs(900)])
    history.elements[1]["content"][0]["caller"] = {"type": "code_execution", "tool_id": "srv"}
    items = read("messages", {"messages": history.elements})[1].items
    assert [item.tokens > 0 for item in items if item.part is Part.OUTPUT] == [False, True]


def test_what_precedes_the_servers_own_summary_counts_for_nothing():
    history = History("responses").step([samples.logs(9000)]).elements
    history += [{"type": "compaction", "encrypted_content": formats.seal(tokens=50)}, user("Go.")]
    body = {"model": "m", "input": history, "context_management": [{"type": "compaction"}]}
    assert Offline().ask("responses", body).entry.tokens < 500


def test_under_a_limit_on_bytes_what_precedes_that_summary_goes_first():
    thread = Rescue("messages", most_bytes=30_000)
    elements = thread.small_steps(60).history.step([samples.logs(3000)]).step(["a"]).elements
    elements[-4]["content"].insert(0, {"type": "compaction", "content": "A summary."})
    assert thread.sent().items == elements[-4:]


def test_a_shell_calls_output_is_cut_and_can_be_recalled():
    def step(command, stdout):
        call = {"type": "shell_call", "call_id": command[:4], "action": {"commands": [command]}}
        run = {"stdout": stdout, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
        return [call, {"type": "shell_call_output", "call_id": command[:4], "output": [run]}]

    thread, log = Rescue("responses", limits={"bytes": 12_000}), samples.logs(9000)
    thread.history.elements += step("cat log", log)
    _, call, output = thread.sent().items
    (run,) = output["output"]
    assert call == thread.history.elements[1] and CUT in run["stdout"] and run["outcome"]
    thread.history.elements += step(f"echo {HANDLE.search(run['stdout'])[0]}", "A handle.")
    assert "ctxguard quotes" in thread.sent().items[-1]["output"][0]["stdout"]


class TestConverse:
    def sent(self, messages, limit, model=MODEL):
        body, request = read(f"/model/{model}/converse", {"messages": messages})
        return json.loads(shortened(body, request, limit))["messages"]

    def test_old_reasoning_is_really_removed_where_some_has_to_stay(self):
        history = History("messages").step(["a"]).answer().typed("Next.")
        messages = [*map(as_converse, history.elements)]
        thought = {"reasoningContent": {"reasoningText": {"text": samples.prose(3000)}}}
        messages[1]["content"].insert(0, thought)
        sent = self.sent(messages, Limit(Unit.TOKENS, 2000), "moonshot.kimi-k2-thinking")
        assert len(json.dumps(sent)) < 1000 and "reasoningContent" in sent[1]["content"][0]

    def test_guarded_text_is_a_message_and_stays_guarded_when_it_is_cut(self):
        def guarded(text):
            return user([{"guardContent": {"text": {"text": text}}}])

        messages = [*map(as_converse, History("messages").answer().typed("").elements)]
        messages[0], messages[2] = guarded(samples.prose(9000)), guarded(samples.prose(900))
        first, _, last = self.sent(messages, Limit(Unit.TOKENS, 3000))
        assert CUT in first["content"][0]["guardContent"]["text"]["text"] and last == messages[2]

    def test_a_citation_becomes_plain_text_once_its_document_has_gone(self):
        document = {"document": {"format": "pdf", "name": "a", "source": {"bytes": "JVBE" * 9000}}}
        cited = {"citationsContent": {"content": [{"text": "It says X."}], "citations": [{}]}}
        messages = [user([{"text": "Read."}, document]), {"role": "assistant", "content": [cited]}]
        sent = self.sent([*messages, user([{"text": "More."}])], Limit(Unit.BYTES, 9000))
        assert sent[1]["content"] == [{"text": "It says X."}]


def test_each_reported_request_is_shortened_and_stays_valid(shared):
    cases = [json.loads(path.read_bytes()) for path in sorted((shared / "edit-cases").iterdir())]
    unfit = []
    for case in (case for case in cases if "request" in case):
        guard, (status, message) = Offline(action="rescue"), case["first_reply"].values()
        error = json.dumps({"error": {"message": message}}).encode()
        answer = guard.ask(case["path"], case["request"]).on_body(status, error, Replaceable.STATUS)
        if not isinstance(answer, Redirect):
            unfit.append(case["right"])
            continue
        sent = json.loads(guard.ask(case["path"], case["request"]).shortened_body)
        assert len(json.dumps(sent)) < 0.8 * len(json.dumps(case["request"])), case["right"]
        if (api := case["path"].rpartition("/")[2]) != "converse":
            history = sent.get("input") or sent["messages"]
            assert checks.complaint(api, history, sent, {}) is None, case["right"]
    assert [right[:18] for right in unfit] == ["A server_tool_use "], "nothing in it may go"
