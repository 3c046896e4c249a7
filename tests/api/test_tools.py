"""The model tools."""

import json

import pytest

from peerbus import Allow
from tests.support import drain, with_settings

PARAMETERS = {
    "bus_roster": "after?",
    "bus_send": "target text? texts? mode? supersede? key?",
    "bus_ask": "target text timeoutMs?",
    "bus_reply": "text askId?",
    "bus_status": "messageId",
    "bus_wait": "from? askId? timeoutMs?",
}
FIELDS = {
    "bus_roster": "sessions more",
    "bus_send": "target messageId targetState pendingFromYou replaced note",
    "bus_ask": "status askId messageId from text turn reason note",
    "bus_reply": "askId to",
    "bus_status": "messageId status to turn outcome sentAt settledAt latencyMs reason text",
    "bus_wait": "received from kind text askId messageId status reason",
}


async def call(session, name, **arguments):
    """A call that must succeed, and give the tool's fields as JSON."""
    result = await session.call_tool(name, arguments)
    assert not result.is_error, result.text
    assert result.text
    assert json.loads(json.dumps(result.data)).keys() == set(FIELDS[name].split())
    return result


async def test_each_tool_has_a_description_and_a_schema_of_exactly_its_parameters(ann):
    tools = {tool["name"]: tool for tool in json.loads(json.dumps(await ann.tools()))}
    for name, expected in PARAMETERS.items():
        schema = tools[name]["parameters"]
        assert {key + "?" * (key not in schema["required"]) for key in schema["properties"]} == set(expected.split())
        assert (schema["type"], schema["additionalProperties"]) == ("object", False)
        assert tools[name]["description"]


async def test_changing_the_schemas_does_not_change_the_tools(ann):
    (await ann.tools())[0]["parameters"]["properties"].clear()
    assert (await ann.tools())[0]["parameters"]["properties"]


async def test_the_roster_comes_in_pages_of_a_hundred(host, ann):
    for number in range(199):
        await host.session(f"s{number:03}")
    first = await call(ann, "bus_roster")
    rows = first.data["sessions"]
    assert (len(rows), first.data["more"], rows[0]["self"]) == (100, True, True)
    assert rows[0].keys() == {"id", "live", "status", "title", "cwd", "subagent", "self", "allowed", "remote"}
    assert f"after={rows[-1]['id']}" in first.text
    second = (await call(ann, "bus_roster", after=rows[-1]["id"])).data
    assert (second["sessions"][0]["id"], len(second["sessions"]), second["more"]) == ("s099", 100, False)


async def test_a_message_can_be_sent_replaced_taken_and_followed(ann, bob, clock):
    first = (await call(ann, "bus_send", target="bob", text="old", key="k")).data
    assert (await call(ann, "bus_send", target="bob", text="old", key="k")).data == first
    sent = (await call(ann, "bus_send", target="bo", texts=["a", "b"], mode="note", supersede=True)).data
    assert (sent["target"], sent["targetState"], sent["replaced"]) == ("bob", "live", first["messageId"])
    clock.jump(1.5)
    taken = (await call(bob, "bus_wait", **{"from": "ann"})).data
    assert (taken["received"], taken["text"], taken["messageId"]) == (True, "a\n\nb", sent["messageId"])
    receipt = (await call(ann, "bus_status", messageId=sent["messageId"])).data
    assert (receipt["status"], receipt["to"], receipt["latencyMs"]) == ("received", "bob", 1500)
    assert (await call(ann, "bus_status", messageId="nonsense")).data["status"] == "unknown"


async def test_a_question_goes_pending_is_answered_and_is_picked_up_by_its_id(ann, bob, clock):
    pending = await call(ann, "bus_ask", target="bob", text="well?", timeoutMs=2500)
    ask_id = pending.data["askId"]
    assert (pending.data["status"], clock.current_time()) == ("pending", pytest.approx(2.5))
    assert ask_id in pending.text
    assert not (await call(ann, "bus_wait", askId=ask_id, timeoutMs=0)).data["received"]
    assert f"bus_reply and askId {ask_id}" in (await call(bob, "bus_wait")).text
    assert (await call(bob, "bus_reply", text="yes")).data == {"askId": ask_id, "to": "ann"}
    answer = (await call(ann, "bus_wait", askId=ask_id)).data
    assert (answer["kind"], answer["status"], answer["text"]) == ("answer", "answered", "yes")


@pytest.mark.parametrize(
    ("ending", "status", "shown"), [("yes", "answered", "yes"), (OSError("no"), "failed", "failed")]
)
async def test_an_asks_text_tells_an_answer_from_a_failure(ann, worker, puppet, begin, ending, status, shown):
    asking = await begin(call(ann, "bus_ask", target="worker", text="well?"))
    await puppet.play(ending)
    result = await asking.result()
    assert (result.data["status"], result.data["from"], result.data["turn"]) == (status, "worker", 1)
    assert shown in result.text
    assert ("answered" in result.text) == (status == "answered")


@pytest.mark.parametrize(
    "arguments",
    [
        '{"target": "bob", "text": "hello"}',
        {"target": "bob", "text": "hello", "texts": None, "mode": None, "key": "", "supersede": None},
        {"target": "bob", "text": "", "texts": ["hello"]},
        {"target": "bob", "text": "hello", "texts": []},
    ],
)
async def test_arguments_may_be_json_and_have_blanks_for_what_is_left_out(ann, bob, arguments):
    assert not (await ann.call_tool("bus_send", arguments)).is_error
    assert await drain(bob) == ["hello"]


@with_settings(allow=[Allow("ann", "bob")])
@pytest.mark.parametrize(
    ("name", "arguments", "code", "cause"),
    [
        ("bus_send", {"target": "worker", "text": "hi"}, "denied", "peerbus allow ann worker"),
        ("bus_send", {"target": "bob", "text": "hi", "from": "worker"}, "invalid-argument", "from"),
        ("bus_send", {"target": "bob", "text": "hi", "sender": "worker"}, "invalid-argument", "sender"),
        ("bus_send", {"target": "bob", "text": "hi", "texts": ["hi"]}, "invalid-argument", "one of"),
        ("bus_send", {"target": "bob"}, "invalid-argument", "one of"),
        ("bus_send", {"text": "hi"}, "invalid-argument", "target"),
        ("bus_send", {"target": "bob", "text": ""}, "invalid-text", "blank"),
        ("bus_send", {"target": "bob", "text": {"a": 1}}, "invalid-text", "dict"),
        ("bus_send", {"target": "bob", "text": "hi", "supersede": "false"}, "invalid-argument", "supersede"),
        ("bus_send", '{"target": "bob", "text": "\\ud800"}', "invalid-text", "Unicode"),
        ("bus_send", '{"target": "bob"', "invalid-argument", "JSON"),
        ("bus_send", "[]", "invalid-argument", "object"),
        ("bus_ask", {"target": "bob", "text": "hi", "timeoutMs": "5"}, "invalid-argument", "timeout"),
        ("bus_ask", {"target": "bob", "text": "hi", "timeout": 5}, "invalid-argument", "timeoutMs"),
        ("bus_wait", '{"timeoutMs": NaN}', "invalid-argument", "timeout"),
        ("bus_wait", {"askId": "nonsense"}, "no-pending-ask", "ask id"),
        ("bus_reply", {"text": "hi"}, "no-pending-ask", "question"),
        ("bus_status", {"messageId": 7}, "invalid-argument", "string"),
        ("bus_roster", {"after": "not an id"}, "invalid-argument", "id"),
    ],
)
async def test_a_refusal_is_returned_in_one_form_and_sends_nothing(ann, bob, worker, name, arguments, code, cause):
    result = await ann.call_tool(name, arguments)
    start, _, detail = result.text.partition(": ")
    assert (result.error, start) == (code, f"{name} rejected ({code})")
    assert cause in detail
    assert await drain(bob) == []


@pytest.mark.parametrize("name", ["bus_allow", "", None, ["bus_send"]])
async def test_an_unknown_tool_is_refused(ann, name):
    assert (await ann.call_tool(name, {})).error == "invalid-argument"


@with_settings(max_sends_per_window=1)
async def test_a_rate_refusal_says_when_to_retry(ann, bob, clock):
    await ann.send("bob", "hello")
    assert (await ann.call_tool("bus_send", {"target": "bob", "text": "again"})).data["retryAfterMs"] == 60_000
