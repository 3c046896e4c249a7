"""A refusal changes nothing, and no restart can loop."""

import sys

import pytest

import peerbus
from tests.actors.restart.stage import CONFIG, gate, restart
from tests.support import refused


@pytest.mark.parametrize(
    ("session", "settings", "config", "code"),
    [
        ("b", {"allow_restart": False}, CONFIG, "restart-disabled"),
        ("junior", {}, CONFIG, "restart-disabled"),
        ("b", {}, "cross_process = [", "restart-precheck-failed"),
        ("b", {"restart_command": ["./no-such-program"]}, CONFIG, "restart-precheck-failed"),
    ],
    ids=["not allowed", "a subagent", "a broken config", "no such command"],
)
def test_a_refused_host_stays_up_and_its_turn_answers(stage, session, settings, config, code):
    host = stage.start(settings=settings)
    answer = stage.post(gate("go"), restart(), to=session)
    stage.await_event("go")
    (stage.home / "config.toml").write_text(config)
    stage.resume("go")
    assert answer().text == f"question in {host.pid}"
    assert stage.events("refused")[0]["code"] == code
    assert stage.kinds(session) == ["question"]
    assert not (stage.home / "restarts").exists()


async def test_another_platform_is_refused_and_the_tool_says_so(home, monkeypatch):
    async with peerbus.open_host(home, allow_restart=True) as host:
        session = await host.session("b")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", "freebsd14")
            with refused("restart-unsupported", "Linux and macOS"):
                await session.restart_host()
            result = await session.call_tool("restart_host")
    assert result.text.startswith("restart_host rejected (restart-unsupported): ")
    assert not (home / "restarts").exists()


def test_the_cooldown_outlives_the_host(stage):
    stage.start(settings={"restart_cooldown": 600})
    assert stage.ask(restart(restart())).turn == 2
    [refusal] = stage.events("refused")
    assert refusal["code"] == "restart-cooldown"
    assert 0 < refusal["retry_after"] < 600
    assert len(stage.records()) == 1


def test_an_agent_that_restarts_in_every_turn_is_stopped_without_a_cooldown(stage):
    stage.start(always=[restart()], settings={"max_restart_chain": 2})
    assert stage.ask().turn == 4
    assert [event["code"] for event in stage.events("refused")] == ["restart-limit"]
    stage.settled()
    assert [(record.chain, record.phase) for record in stage.records()] == [(n, "consumed") for n in range(3)]


def test_a_home_has_one_restart_at_a_time(stage):
    stage.start("first", sessions=["b"])
    stage.start("second", sessions=["c"])
    stage.post(restart(), gate("draining"))
    stage.await_event("draining")
    assert stage.ask(restart(), to="c").text.startswith("question")
    assert stage.events("refused")[0]["code"] == "restart-in-progress"
