"""The model tools with data, delays, several targets, and a turn that runs again."""

import json
import re

import pytest

import peerbus
from peerbus.adapter import data_for_model
from tests.support import lenient

HEADING = "[peerbus: its data, as JSON]"


async def texts(session):
    found = []
    while message := await session.wait(timeout=0):
        found.append(message.text)
    return found


@pytest.mark.parametrize("options", [{}, {"key": "k"}])
async def test_each_target_has_its_own_result_and_rate_limit(home, options):
    async with peerbus.open_host(home, **lenient(max_sends_per_window=1)) as host:
        ann, bob, cat = [await host.session(name) for name in ("ann", "bob", "cat")]
        await ann.send("cat", "first")
        result = await ann.call_tool("bus_send", {"targets": ["bob", "cat", "nobody", "bob"], "text": "hi", **options})
        assert [each.get("code") for each in result.data["results"]] == [None, "rate-limited", "unknown-target"]
        assert [line.split()[1] for line in result.text.splitlines()] == ["Stored", "Not", "Not"]
        assert (result.is_error, await texts(bob), await texts(cat)) == (False, ["hi"], ["first"])


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"targets": ["nobody", "no-one"]}, "unknown-target"),
        ({"targets": ["bob"], "target": "cat"}, "invalid-argument"),
        ({"targets": ["bob"] * 51}, "invalid-argument"),
        ({"targets": []}, "invalid-argument"),
        ({}, "invalid-argument"),
        ({"target": "bob", "delayMs": -1}, "invalid-argument"),
    ],
)
async def test_a_send_that_reaches_nobody_is_a_refusal(ann, bob, arguments, code):
    assert (await ann.call_tool("bus_send", {"text": "hi", **arguments})).error == code
    assert await texts(bob) == []


async def test_a_delayed_message_is_scheduled_and_may_be_a_reminder(ann):
    late = await ann.call_tool("bus_send", {"target": "ann", "text": "late", "delayMs": 3_600_000})
    assert "(scheduled)" in late.text
    assert (await ann.call_tool("bus_status", {"messageId": late.data["messageId"]})).text == "scheduled at ann."
    await ann.call_tool("bus_send", {"target": "ann", "text": "soon", "delayMs": "20"})
    assert (await ann.wait()).text == "soon"


async def test_data_alone_is_shown_as_quoted_json(ann, bob):
    sent = await bob.send("ann", data={"n": 1})
    for name, arguments in [("bus_wait", {}), ("bus_status", {"messageId": sent.message_id})]:
        result = await ann.call_tool(name, arguments)
        assert result.text.endswith(f'not the user]\n{HEADING}\n> {{"n": 1}}')
        assert result.data["data"] == {"n": 1} and "data" not in data_for_model(result)


async def test_a_long_answer_is_read_page_by_page_through_its_text_and_data(home):
    text, data = "t" * 30_000, ["d" * 30_000]

    async def answer(turn):
        await turn.reply(text, data=data)

    async with peerbus.open_host(home, agents={"a": answer}, **lenient()) as host:
        await host.session("bot", agent="a")
        ann = await host.session("ann")
        pages = [(await ann.call_tool("bus_ask", {"target": "bot", "text": "?"})).text]
        while more := re.search(r"messageId (\S+) and offset (\d+)", pages[-1]):
            pages.append((await ann.call_tool("bus_status", {"messageId": more[1], "offset": more[2]})).text)
    assert "".join(re.findall(r"^> (.*)", "\n".join(pages), re.MULTILINE)) == text + json.dumps(data)
    assert [HEADING in page for page in pages] == [False, True, True] and max(map(len, pages)) <= 24_000


async def test_a_turn_that_runs_again_repeats_no_send_or_ask(home):
    asked, results = [], []

    async def model(turn):
        for name, arguments in [
            ("bus_send", {"target": "ann"}),
            ("bus_send", {"targets": ["ann"]}),
            ("bus_ask", {"target": "oracle"}),
        ]:
            results.append((await turn.session.call_tool(name, {"text": "hi", **arguments})).text)
        if turn.attempt == 1:
            raise peerbus.Retry(after=0)
        return turn.prompt

    async def oracle(turn):
        asked.append(turn.text)
        return "yes"

    async with peerbus.open_host(home, agents={"model": model, "oracle": oracle}, **lenient()) as host:
        await host.session("bot", agent="model")
        await host.session("oracle", agent="oracle")
        ann = await host.session("ann")
        assert "failed or was cut off before, and this is attempt 2" in (await host.ask("bot", "go")).text
        assert (await texts(ann), asked, results[3:]) == (["hi", "hi"], ["hi"], results[:3])
