"""A pydantic-ai agent's retries, resumption, progress and data, under a policy and in a pool."""

import asyncio

import pydantic
import pytest
from pydantic_ai import Agent, BinaryContent, ModelRetry, RunContext, ToolReturn
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

import peerbus
from peerbus.agents.pydantic_ai import bus_agent
from tests.api.agents.test_pydantic_ai import Script, hosting, on_asyncio, quiet  # noqa: F401
from tests.support import lenient


def refusal(status=429, after="0"):
    async def refuse():
        raise ModelHTTPError(status, "scripted", headers={"Retry-After": after})

    return refuse


async def progress(session, message_id):
    return [event.text async for event in session.watch(message_id) if event.kind == "progress"]


@pytest.mark.parametrize("wrap", [lambda model: model, FallbackModel], ids=["alone", "fallback"])
@pytest.mark.parametrize(("status", "ending"), [(429, "answered"), (503, "answered"), (401, "failed")])
@on_asyncio
async def test_only_a_passing_fault_of_the_provider_is_retried(home, status, ending, wrap):
    async with hosting(home, Agent(wrap(Script(refusal(status)).model))) as (_, ann):
        assert (await ann.ask("bot", "go")).status == ending


@on_asyncio
async def test_the_retry_waits_as_long_as_the_provider_says(home):
    errors, inner = [], bus_agent(Agent(Script(refusal(after="120")).model))

    async def outer(turn):
        try:
            await inner(turn)
        except peerbus.Retry as error:
            errors.append(error)

    async with peerbus.open_host(home, agents={"a": outer}) as host:
        await host.session("bot", agent="a")
        await host.ask("bot", "go")
    assert errors[0].after == 120


@on_asyncio
async def test_a_retry_repeats_no_finished_request_or_tool_call(home):
    calls, image = [], BinaryContent(b"\xff\x00", media_type="image/png")
    send = ("bus_send", {"target": "ann", "text": "fyi"})
    script = Script(("charge", {}), ("picky", {}), ("bus_send", {}), send, refusal(), send, "done")
    agent = Agent(script.model)

    @agent.tool
    async def charge(ctx: RunContext):
        calls.append("charge")
        ctx.deps.save({"charged": True})
        return ToolReturn({"paid": 5}, content=["the receipt", image])

    @agent.tool_plain
    async def picky():
        calls.append("picky")
        raise ModelRetry("not like that")

    turns = []
    async with hosting(home, agent, per_turn=lambda turn: turns.append(turn) or {"deps": turn}) as (_, ann):
        assert (await ann.ask("bot", "go")).text == "done"
        assert [(await ann.wait(timeout=0)).text for _ in range(2)] == ["fyi", "fyi"]
        assert await ann.wait(timeout=0) is None
    assert (calls, turns[1].state["charged"]) == (["charge", "picky"], True)
    assert script.seen("tool-return")[0] == {"paid": 5}
    assert script.seen("user-prompt")[-1][-1].data == image.data
    assert "not like that" in str([part.content for part in script.parts if hasattr(part, "content")])


@on_asyncio
async def test_a_steer_that_the_failed_request_held_is_still_read(home):
    async def be_steered():
        await ann.send("bot", "use metres", mode="steer")
        return "in feet"

    script = Script(be_steered, refusal(), "in metres")
    async with hosting(home, Agent(script.model)) as (_, ann):
        assert (await ann.ask("bot", "how far?")).text == "in metres"
    assert ["use metres" in prompt for prompt in script.seen("user-prompt")] == [False, True]


@on_asyncio
async def test_mail_taken_before_a_retry_is_read_once(home):
    async def be_written_to():
        await ann.send("bot", "the code is 7")
        return ("bus_wait", {})

    script = Script(be_written_to, refusal(), "seven")
    async with hosting(home, Agent(script.model)) as (_, ann):
        assert (await ann.ask("bot", "wait for it")).text == "seven"
        await ann.ask("bot", "anything else?")
    assert str(script.seen("user-prompt") + script.seen("tool-return")).count("the code is 7") == 1


@on_asyncio
async def test_text_shows_while_the_model_writes_and_in_few_events(home):
    seen = asyncio.Event()

    async def write(messages, info):
        yield "First"
        await seen.wait()
        for _ in range(500):
            yield " word"

    async with hosting(home, Agent(FunctionModel(stream_function=write))) as (_, ann):
        sent = await ann.send("bot", "go")
        async for event in ann.watch(sent.message_id):
            if event.text == "First":
                seen.set()
        pieces = await progress(ann, sent.message_id)
    assert "".join(pieces) == "First" + " word" * 500 and len(pieces) < 250


@on_asyncio
async def test_a_stream_that_breaks_is_not_kept_as_a_response(home):
    faults = [refusal(529)]

    async def write(messages, info):
        yield "half"
        if faults:
            await faults.pop()()
        yield " and half"

    async with hosting(home, Agent(FunctionModel(stream_function=write))) as (_, ann):
        assert (await ann.ask("bot", "go")).text == "half and half"


class OnlyRequests(WrapperModel):
    async def request(self, *arguments):
        return await super().request(*arguments)


@pytest.mark.parametrize(("wrap", "stream"), [(OnlyRequests, True), (FallbackModel, True), (WrapperModel, False)])
@on_asyncio
async def test_a_response_that_is_not_streamed_shows_as_a_whole(home, wrap, stream):
    async def write(messages, info):
        yield "streamed"

    model = FunctionModel(Script("whole").model.function, stream_function=write)
    async with hosting(home, Agent(wrap(model)), stream=stream) as (_, ann):
        assert await progress(ann, (await ann.ask("bot", "go")).ask_id) == ["whole"]


@on_asyncio
async def test_structured_output_is_data_too_and_a_model_reads_it_once(home):
    class Verdict(pydantic.BaseModel):
        passed: bool

    script = Script(*[("final_result", {"passed": True})] * 2)
    async with hosting(home, Agent(script.model, output_type=Verdict)) as (_, ann):
        answer = await ann.ask("bot", "well?")
        assert (answer.text, answer.data) == ('{"passed":true}', {"passed": True})
        result = await ann.call_tool("bus_ask", {"target": "bot", "text": "well?"})
        assert result.text == 'bot answered:\n> {"passed":true}'


@on_asyncio
async def test_a_pool_runs_side_by_side_without_history_and_a_deadline_is_retried(home):
    both = asyncio.Barrier(2)

    async def meet():
        await both.wait()
        return "met"

    script = Script(meet, meet, asyncio.Event().wait, "in time")
    agents = {"a": peerbus.agent(bus_agent(Agent(script.model)), timeout=2, retries=1)}
    async with peerbus.open_host(home, agents=agents, **lenient()) as host:
        await host.pool("pool", agent="a", size=2)
        answers = await asyncio.gather(host.ask("pool", "one"), host.ask("pool", "two"))
        assert [answer.text for answer in answers] == ["met", "met"]
        assert (await host.ask("pool", "three")).text == "in time"
    assert len(script.seen("user-prompt")) == 1


@on_asyncio
async def test_a_steer_that_comes_when_every_response_is_kept_is_still_read(home):
    script = Script("in feet", "in metres")
    agent, steers = Agent(script.model), []

    @agent.output_validator
    async def stumble(output):
        if not steers:
            steers.append(await ann.send("bot", "use metres", mode="steer"))
            raise peerbus.Retry(after=0)
        return output

    async with hosting(home, agent) as (_, ann):
        assert (await ann.ask("bot", "how far?")).text == "in metres"


@on_asyncio
async def test_another_host_resumes_a_turn_that_was_cut_off(home):
    calls, stuck = [], asyncio.Event()

    async def charge():
        calls.append("charge")
        return "paid"

    async def hang():
        stuck.set()
        await asyncio.Event().wait()

    script = Script(("charge", {}), hang, "done")
    agent = Agent(script.model, tools=[charge])
    async with hosting(home, agent, {"close_timeout": 0}) as (_, ann):
        pending = await ann.ask("bot", "go", timeout=0)
        await stuck.wait()
    async with hosting(home, agent) as (_, ann):
        assert (await ann.wait(ask_id=pending.ask_id)).text == "done"
    assert (calls, script.seen("tool-return")) == (["charge"], ["paid"])


@pytest.mark.parametrize("given_to", ["agent", "run"])
@on_asyncio
async def test_the_applications_hooks_still_surround_a_streamed_request(home, given_to):
    order = []

    class Guard(AbstractCapability):
        async def wrap_node_run(self, ctx, *, node, handler):
            order.append(type(node).__name__)
            return await handler(node)

    async def write(messages, info):
        order.append("request")
        yield "ok"

    guards = {"agent": [], "run": []} | {given_to: [Guard()]}
    agent = Agent(FunctionModel(stream_function=write), capabilities=guards["agent"])
    async with hosting(home, agent, capabilities=guards["run"]) as (_, ann):
        assert (await ann.ask("bot", "go")).text == "ok"
    assert order == ["UserPromptNode", "ModelRequestNode", "request", "CallToolsNode"]


@on_asyncio
async def test_a_streamed_run_resumes_and_shows_its_text_again(home):
    requests = []

    async def write(messages, info):
        requests.append(len(messages))
        if len(requests) == 1:
            yield "Looking."
            yield {1: DeltaToolCall("bus_roster", "{}")}
        elif len(requests) == 2:
            await refusal()()
        else:
            yield "Done."

    async with hosting(home, Agent(FunctionModel(stream_function=write))) as (_, ann):
        answer = await ann.ask("bot", "go")
        events = [event async for event in ann.watch(answer.ask_id) if event.kind == "progress"]
    assert requests == [1, 3, 3]
    assert "".join(event.text for event in events if event.attempt == 2) == "Looking.\n\nDone."


@pytest.mark.parametrize("faults", [[], [refusal()]], ids=["at once", "resumed"])
@on_asyncio
async def test_a_tool_can_defer_the_question_and_the_models_last_words_do_not_answer_it(home, faults):
    agent = Agent(Script(("escalate", {}), *faults, "I have asked a manager").model)

    @agent.tool
    async def escalate(ctx: RunContext):
        ctx.deps.defer()

    async with hosting(home, agent, per_turn=lambda turn: {"deps": turn}) as (host, ann):
        asked = await ann.ask("bot", "refund?", timeout=0)
        assert (await ann.ask("bot", "something else")).text == "ok"
        bot = await host.session("bot")
        assert [question.ask_id for question in await bot.questions()] == [asked.ask_id]
        await bot.reply("Approved", ask_id=asked.ask_id)
        assert (await ann.wait(ask_id=asked.ask_id)).text == "Approved"
        assert await progress(ann, asked.ask_id) == ["I have asked a manager"]
