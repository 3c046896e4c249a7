"""The agent's process: crashes, cancels, releases and resumes."""

import asyncio
import os
import signal

import pytest

from peerbus.agents.acp import agent_process, backend, conversation
from peerbus.supervision.processes import is_gone
from tests.support import fate, loaded, refused, until

SECRET = "sk-0123456789-secret"


def workers(host):
    return {child.path: (child.state, child.restarts) for child in host.tree() if child.path.startswith("workers/acp/")}


@pytest.mark.parametrize("restores", ["resume", "load"])
async def test_a_released_session_has_no_process_and_comes_back_with_its_history(agent, restores):
    agent.quirks(restores=restores)
    async with agent.host() as host:
        await host.session("bot", agent="acp")
        await host.ask("bot", "one")
        await host.release("bot")
        assert is_gone(agent.pids()[0]) and agent.log("end of input") and not workers(host)
        await host.ask("bot", "two")
    async with agent.host() as host:
        assert (await host.ask("bot", "history")).text == "one two history"
    assert len(agent.log(f"session/{restores}")) == 2


@pytest.mark.parametrize("by", ["host.kill", "SIGKILL"])
@pytest.mark.parametrize("before", [[], ["earlier"]], ids=["first turn", "later turn"])
async def test_an_agent_killed_in_mid_ask_is_restarted_with_its_history_and_answers(agent, host, by, before):
    await host.session("bystander", agent="acp")
    for text in before:
        await host.ask("bot", text)
    pending = await host.ask("bot", "hang forked", timeout=0)
    hanging = await agent.until("hanging")
    await host.kill("workers/acp/bot") if by == "host.kill" else os.kill(hanging["pid"], signal.SIGKILL)
    assert (await host.wait(ask_id=pending.ask_id)).text.split() == [*before, "hang", "hang"]
    assert "this is attempt 2" in agent.prompts()[-1]
    assert workers(host) == {"workers/acp/bot": ("running", 1), "workers/acp/bystander": ("running", 0)}
    await until(lambda: is_gone(hanging["child"]))


@pytest.mark.parametrize("path", ["workers/acp/bot", "workers/acp", "workers", "sessions/bot"])
def test_under_asyncio_a_kill_anywhere_above_the_process_loses_nothing(agent, path):
    async def main():
        async with agent.host() as host:
            await host.session("bot", agent="acp")
            pending = await host.ask("bot", "hang", timeout=0)
            while not agent.log("hanging"):
                await asyncio.sleep(0.001)
            await host.kill(path)
            assert (await host.wait(ask_id=pending.ask_id)).text == "hang hang"
            assert [is_gone(pid) for pid in agent.pids()] == [True, False]
            await host.delete("bot")

    asyncio.run(main())


async def test_a_first_turn_that_the_agent_never_saved_runs_again_in_a_new_session(agent):
    agent.quirks(missing=-32603)
    async with agent.host() as host:
        await host.session("bot", agent="acp")
        assert (await host.ask("bot", "vanish")).text == "VANISH"
    assert "could not be restored" not in agent.prompts()[-1]


async def test_an_idle_agent_that_is_killed_is_restarted_each_time(agent, host):
    for count in range(2, 7):
        await host.kill("workers/acp/bot")
        await agent.until("session/new", count)
    assert (await host.ask("bot", "hello")).text == "HELLO"


async def test_an_answer_counts_even_if_the_agent_exits_right_after_it(agent, host):
    assert (await host.ask("bot", "leave")).text == "bye"
    assert len(agent.prompts()) == 1


async def test_a_prompt_that_keeps_crashing_the_agent_fails_and_the_next_one_runs(host):
    assert "cut off by 3 crashes" in (await host.ask("bot", "crash")).reason
    assert (await host.ask("bot", "next")).text == "NEXT"


async def test_an_agent_that_keeps_dying_while_idle_stays_down_until_its_next_turn(agent, host, caplog):
    agent.quirks(exits_after="new")
    await host.kill("workers/acp/bot")
    await until(lambda: "its next turn tries again" in caplog.text)
    assert not workers(host) and len(agent.pids()) == 5
    agent.quirks()
    assert (await host.ask("bot", "hello")).text == "HELLO"


async def test_cancel_reaches_the_agent_and_nothing_of_that_turn_reaches_the_next(agent):
    async with agent.host(permit=["*"]) as host:
        await host.session("bot", agent="acp")
        sent = await host.prompt("bot", "hang")
        await agent.until("hanging")
        await host.cancel("bot")
        assert (await fate(host, sent), (await host.ask("bot", "next")).text) == ("cancelled", "NEXT")
    assert [entry["result"] for entry in agent.log() if "result" in entry] == [{"outcome": {"outcome": "cancelled"}}]
    assert len(agent.pids()) == 1


async def test_an_agent_that_ignores_a_cancel_is_replaced(agent, host, monkeypatch):
    monkeypatch.setattr(conversation, "CANCEL_TIMEOUT", 0.05)
    await host.prompt("bot", "hang deaf")
    await agent.until("hanging")
    await host.cancel("bot")
    assert (await host.ask("bot", "history")).text == "hang history"
    assert is_gone(agent.pids()[0])


async def test_a_turn_that_the_hosts_close_cuts_off_runs_under_the_next_host(agent):
    async with agent.host({"close_timeout": 0}) as host:
        await host.session("bot", agent="acp")
        pending = await host.ask("bot", "hang", timeout=0)
        await agent.until("hanging")
    assert is_gone(agent.pids()[0])
    async with agent.host() as host:
        assert (await host.wait(ask_id=pending.ask_id)).text == "hang hang"


async def test_an_agent_that_will_not_leave_gets_sigterm_and_then_sigkill(agent, monkeypatch):
    monkeypatch.setattr(agent_process, "_GRACE", 0.5)
    agent.quirks(lingers=True)
    async with agent.host() as host:
        await host.session("bot", agent="acp")
        await host.release("bot")
        assert is_gone(agent.pids()[0]) and agent.log("SIGTERM")


async def test_an_idle_process_ends_whether_or_not_its_session_stays_loaded(agent):
    async with agent.host({"resumed_idle": 0.05}) as host:
        await host.session("bot", agent="acp")
        await host.ask("bot", "one")
        await until(lambda: not workers(host))
        assert loaded(host) == {"bot"} and all(map(is_gone, agent.pids()))
        await host.ask("bot", "two")
        await host.release("bot")
        assert (await host.ask("bot", "history")).text == "one two history"
        await until(lambda: not loaded(host))
        assert all(map(is_gone, agent.pids()))


async def test_a_turn_that_comes_while_an_idle_process_is_leaving_gets_a_new_one(agent, monkeypatch):
    monkeypatch.setattr(agent_process, "_GRACE", 0.2)
    agent.quirks(lingers=True)
    async with agent.host({"resumed_idle": 0.05}) as host:
        await host.session("bot", agent="acp")
        await agent.until("end of input")
        assert (await host.ask("bot", "hello")).text == "HELLO"
    assert len(agent.prompts()) == 1


@pytest.mark.parametrize("why", ["neither", "no such session", "has changed"])
async def test_a_history_that_is_gone_for_good_is_reported_to_the_log_and_the_model(agent, host, tmp_path, caplog, why):
    await host.ask("bot", "one")
    await host.release("bot")
    agent.quirks(restores="neither" if why == "neither" else "resume")
    if why == "no such session":
        next(agent.folder.glob("s-*")).unlink()
    await host.session("bot", cwd=tmp_path if why == "has changed" else None)
    await host.ask("bot", "two")
    assert (await host.ask("bot", "history")).text == "two history"
    assert ["could not be restored" in prompt for prompt in agent.prompts()] == [False, True, False]
    assert "bot begins a new conversation" in caplog.text and why in caplog.text


async def test_a_resume_that_fails_for_now_refuses_mail_and_keeps_the_history(agent, host):
    await host.ask("bot", "one")
    await host.release("bot")
    agent.quirks(refuses={"resume": -32603})
    with refused("resume-failed", "session/resume failed: not now"):
        await host.prompt("bot", "lost")
    agent.quirks()
    assert (await host.ask("bot", "history")).text == "one history"


async def test_a_session_without_a_folder_keeps_the_one_of_its_first_turn(agent, host, tmp_path, monkeypatch):
    await host.ask("bot", "one")
    await host.release("bot")
    monkeypatch.chdir(tmp_path)
    assert (await host.ask("bot", "history")).text == "one history"


@pytest.mark.parametrize(
    ("quirks", "message"),
    [
        ({"exits": True}, "exited with status 1; its last output:\nbad key"),
        ({"version": 2}, "speaks ACP version 2"),
        ({"refuses": {"new": -32000}}, "log in with the agent's own command"),
        ({"silent": True}, "not ready within"),
    ],
)
async def test_an_agent_that_cannot_start_is_tried_once_and_says_why(agent, monkeypatch, quirks, message):
    agent.quirks(**quirks)
    if "silent" in quirks:
        monkeypatch.setattr(backend, "START_TIMEOUT", 0.1)
    async with agent.host() as host:
        with refused("resume-failed", message):
            await host.session("bot", agent="acp")
        assert not workers(host) and len(agent.pids()) <= 1


async def test_a_folder_that_does_not_exist_is_named(host, tmp_path):
    with refused("resume-failed", "missing"):
        await host.session("other", agent="acp", cwd=tmp_path / "missing")


async def test_no_value_of_the_environment_is_stored_logged_or_handed_on(agent, monkeypatch, caplog):
    monkeypatch.setenv("API_KEY", SECRET)
    async with agent.host({"cross_process": True}, bus_tools=True) as host:
        await host.session("bot", agent="acp")
        assert "$API_KEY" in (await host.ask("bot", "fail")).reason
        agent.quirks(exits=True)
        assert "bad key $API_KEY" in (await host.ask("bot", "crash")).reason
    assert "bad key $API_KEY" in caplog.text and SECRET not in caplog.text
    files = [path for folder in (agent.home, agent.folder) for path in folder.rglob("*") if path.is_file()]
    assert files and not [path for path in files if SECRET.encode() in path.read_bytes()]
