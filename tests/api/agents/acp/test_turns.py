"""One turn over ACP: what goes in, what comes out, and what is permitted."""

import json

import pytest
from acp import schema

from peerbus.agents.acp import agent_process
from tests.support import refused


async def test_a_peers_question_goes_in_framed_and_the_message_is_its_answer(agent, host):
    ann = await host.session("ann")
    assert (await ann.ask("bot", "/compact\nhello")).text == "HELLO"
    assert agent.prompts()[0].startswith("[peerbus question") and "\n> /compact\n" in agent.prompts()[0]


@pytest.mark.parametrize("how", ["tools", "ids"])
async def test_the_answer_is_the_last_message_alone(host, how):
    assert (await host.ask("bot", f"narrate {how}")).text == "It is blue."


@pytest.mark.parametrize(
    ("prompt", "reason"),
    [
        ("stop max_tokens", "reached its token limit"),
        ("stop max_turn_requests", "too many model requests"),
        ("stop refusal", "refused to go on"),
        ("stop cancelled", "the agent cancelled"),
        ("stop unheard_of", "'unheard_of'"),
        ("fail", "session/prompt failed: Internal error"),
        ("mute", "without giving any text"),
        ("long 600000", "too large"),
    ],
    ids=range(8),  # pytest puts the id in the environment, whose values are taken out of a reason
)
async def test_a_turn_that_does_not_end_well_fails_and_the_process_goes_on(agent, host, prompt, reason):
    await host.ask("bot", "earlier")
    answer = await host.ask("bot", prompt)
    assert (answer.status, answer.text) == ("failed", None) and reason in answer.reason
    assert (await host.ask("bot", "next")).text == "NEXT"
    assert len(agent.pids()) == 1


async def test_an_answer_may_span_many_reads(host):
    assert (await host.ask("bot", "long 400000")).text == "é" * 400000


async def test_a_line_without_bound_ends_the_process(agent, host, monkeypatch, caplog):
    monkeypatch.setattr(agent_process, "_MAX_LINE", 10_000)
    await host.release("bot")
    assert "max_attempts" in (await host.ask("bot", "long 100000")).reason
    assert "too long to read" in caplog.text


async def test_output_that_is_not_protocol_is_passed_over(host):
    assert (await host.ask("bot", "babble")).text == "still here"


@pytest.mark.parametrize(
    ("method", "code"),
    [("fs/read_text_file", "-32601"), ("terminal/create", "-32601"), ("session/request_permission", "-32602")],
)
async def test_a_request_that_is_not_offered_or_malformed_gets_an_error(host, method, code):
    assert (await host.ask("bot", f"request {method}")).text == code


@pytest.mark.parametrize(
    ("options", "asked", "chosen"),
    [
        ({}, "read Read", "reject_once"),
        ({}, "read Read allow_once reject_always", "cancelled"),
        ({"permit": ["read"]}, "read Read", "allow_once"),
        ({"permit": ["read"]}, "execute read", "reject_once"),
        ({"permit": ["read"]}, "none Read", "reject_once"),
        ({"permit": ["*"]}, "execute make", "allow_once"),
        ({"permit": ["*"]}, "execute make allow_always reject_once", "reject_once"),
        ({"permit_tools": ["bus_*"]}, "none bus_send", "allow_once"),
        ({"permit_tools": ["bus_send"]}, "other bus_send", "allow_once"),
        ({"permit_tools": ["bus_send"]}, "other bus_sender", "reject_once"),
        ({"permit_tools": ["bus_*"]}, "execute bus_send;make", "reject_once"),
    ],
)
async def test_permission_is_refused_unless_permitted_and_never_for_always(agent, caplog, options, asked, chosen):
    async with agent.host(**options) as host:
        await host.session("bot", agent="acp")
        assert (await host.ask("bot", f"permit {asked}")).text == chosen
    if not options:
        assert "bot was refused permission for 'Read', of kind 'read'" in caplog.text


async def test_a_steer_waits_for_the_next_turn(agent, host):
    await host.prompt("bot", "hang")
    await agent.until("hanging")
    await host.prompt("bot", "steered", mode="steer")
    await host.kill("workers/acp/bot")
    assert (await host.ask("bot", "history")).text == "hang hang steered history"


async def test_the_process_has_the_sessions_folder_identity_and_settings(agent, tmp_path, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    monkeypatch.setenv("PEERBUS_SESSION", "whoever-started-the-host")
    async with agent.host(env={"ADDED": "too"}) as host:
        await host.session("bot", agent="acp", cwd=tmp_path, settings={"model": "large"})
        facts = json.loads((await host.ask("bot", "facts")).text)
        await host.session("bot", settings={"model": "Small"})
        assert json.loads((await host.ask("bot", "facts")).text)["model"] == "small"
    assert (facts["cwd"], facts["model"]) == (str(tmp_path), "large")
    wanted = {"INHERITED": "yes", "ADDED": "too", "PEERBUS_SESSION": "bot", "PEERBUS_HOME": str(agent.home)}
    assert wanted.items() <= facts["env"].items()
    assert len(agent.log("session/set_config_option")) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"modle": "large"}, "did you mean 'model'"), ({"model": "larg"}, "choose from: Small, Large"), ([1], "a table")],
)
async def test_a_setting_that_the_agent_lacks_is_named(host, settings, message):
    with refused("resume-failed", message):
        await host.session("other", agent="acp", settings=settings)


async def test_the_bus_tools_act_as_the_session_also_after_a_resume(agent, tmp_path):
    (tmp_path / "peerbus.py").write_text("raise SystemExit('a file of the project was taken for the package')")
    async with agent.host({"cross_process": True}, bus_tools=True) as host:
        ann = await host.session("ann")
        await host.session("shouter", agent="shout")
        await host.session("-bot", agent="acp", cwd=tmp_path)
        answer = await ann.ask("-bot", 'tool bus_ask {"target": "shouter", "text": "hi"}')
        assert answer.text == "shouter answered:\n> HI"
        await host.release("-bot")
        assert (await ann.ask("-bot", 'tool bus_reply {"text": "early"}')).text == "early"


async def test_a_relative_pythonpath_does_not_reach_into_the_agents_folder(agent, tmp_path, monkeypatch):
    (tmp_path / "peerbus.py").write_text("raise SystemExit('a file of the project was taken for the package')")
    monkeypatch.chdir(agent.folder)
    monkeypatch.setenv("PYTHONPATH", ":lib")
    async with agent.host({"cross_process": True}, bus_tools=True) as host:
        await host.session("bot", agent="acp", cwd=tmp_path)
        assert "you)" in (await host.ask("bot", "tool bus_roster {}")).text


async def test_the_bus_tools_need_a_host_that_other_processes_can_reach(agent):
    async with agent.host(bus_tools=True) as host:
        with refused("resume-failed", "cross_process=True"):
            await host.session("bot", agent="acp")


@pytest.mark.parametrize("restores", ["resume", "load"])
async def test_all_that_is_sent_fits_the_protocols_own_schema(agent, restores):
    agent.quirks(restores=restores)
    async with agent.host({"cross_process": True}, bus_tools=True) as host:
        await host.session("bot", agent="acp", settings={"model": "large"})
        await host.ask("bot", "permit read Read")
        await host.release("bot")
        await host.prompt("bot", "hang")
        await agent.until("hanging")
        await host.cancel("bot")
        await host.ask("bot", "next")
    models = {
        "initialize": schema.InitializeRequest,
        "session/new": schema.NewSessionRequest,
        f"session/{restores}": getattr(schema, f"{restores.title()}SessionRequest"),
        "session/set_config_option": schema.SetSessionConfigOptionSelectRequest,
        "session/prompt": schema.PromptRequest,
        "session/cancel": schema.CancelNotification,
        None: schema.RequestPermissionResponse,
    }
    sent = [
        (entry.get("method"), entry.get("params") or entry["result"]) for entry in agent.log() if "jsonrpc" in entry
    ]
    assert {method for method, _ in sent} == models.keys()
    for method, body in sent:  # there and back, since the models skip what they cannot read
        assert models[method].model_validate(body).model_dump(by_alias=True, exclude_unset=True) == body
