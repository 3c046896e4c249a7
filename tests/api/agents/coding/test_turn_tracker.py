"""When a session is told of its mail, on a real bus in this process."""

import contextlib

import pytest

import peerbus
from peerbus.adapter import ExternalSession
from peerbus.agents.coding import nudges, turn_tracker


class Client:
    def __init__(self, tracker, peer):
        self.tracker, self.peer = tracker, peer

    async def event(self, name, turn=None, *, text=None, nudged=False):
        event = {"event": name, "turn": turn, "text": text, "nudged": nudged}
        return await self.tracker.report(event, await self.tracker.session.inbox())

    async def is_due(self):
        return self.tracker._is_due(await self.tracker.session.inbox())

    async def take(self):
        async with self.tracker.handing_over("bus_wait", {"timeoutMs": 0}) as result:
            return result.data["text"]


@contextlib.asynccontextmanager
async def client_on(home):
    async with peerbus.open_host(home, allow=[peerbus.Allow("*", "*")], close_timeout=0) as host:
        session = await ExternalSession.open(host, "a")
        yield Client(turn_tracker.TurnTracker(session), await host.session("peer"))


@pytest.fixture(autouse=True)
def never_quiet(monkeypatch):
    monkeypatch.setattr(turn_tracker, "QUIET", 1000)


async def test_a_model_that_ignores_its_mail_is_woken_again_only_by_new_mail_or_after_the_users_turn(home):
    async with client_on(home) as client:
        await client.peer.send("a", "one")
        for again in (client.peer.send("a", "two"), client.event("UserPromptSubmit")):
            assert await client.tracker.nudge() == nudges.WAKE
            await client.event("UserPromptSubmit", nudged=True)
            await client.event("Stop")
            assert not await client.is_due()
            await again
        assert not await client.is_due()
        await client.event("Stop")
        assert await client.is_due()


async def test_each_queued_question_gets_a_turn_and_its_own_answer(home):
    async with client_on(home) as client:
        asks = [await client.peer.ask("a", text, timeout=0) for text in "xyz"]
        for turn in "123":
            assert await client.tracker.nudge() == nudges.WAKE
            await client.event("UserPromptSubmit", turn, nudged=True)
            text = await client.take()
            assert not await client.is_due()
            await client.event("Stop", turn, text=text.upper())
        assert [(await client.peer.wait(ask_id=ask.ask_id)).text for ask in asks] == ["X", "Y", "Z"]
        assert not await client.is_due()


async def test_a_note_wakes_nobody_and_a_steer_is_announced_once(home):
    async with client_on(home) as client:
        await client.peer.send("a", "note", mode="note")
        assert not await client.is_due()
        assert await client.event("UserPromptSubmit") == nudges.NOTE
        await client.peer.send("a", "steer", mode="steer")
        assert [await client.event("PostToolUse") for _ in "12"] == [nudges.STEER, None]
        assert await client.take() == "note"
        assert await client.event("PostToolUse") == nudges.STEER
        assert await client.take() == "steer"
        await client.peer.send("a", "followup")
        assert await client.event("PostToolUse") is None


async def test_a_turn_that_has_gone_quiet_is_told_once_and_again_at_its_end(home, monkeypatch):
    async with client_on(home) as client:
        await client.event("UserPromptSubmit")
        await client.peer.send("a", "mail")
        assert not await client.is_due()
        monkeypatch.setattr(turn_tracker, "QUIET", 0.01)
        assert await client.tracker.nudge() == nudges.WAKE_UNLESS_BUSY
        monkeypatch.setattr(turn_tracker, "QUIET", 0)
        assert not await client.is_due()
        await client.event("Stop")
        assert await client.is_due()


@pytest.mark.parametrize(("name", "turn"), [("Stop", "2"), ("Interrupt", "1"), ("StopFailure", "1")])
async def test_a_question_is_never_answered_by_another_turn(home, name, turn):
    async with client_on(home) as client:
        asked = await client.peer.ask("a", "question", timeout=0)
        await client.event("UserPromptSubmit", "1")
        await client.take()
        await client.event(name, turn, text="about something else")
        assert (await client.peer.wait(ask_id=asked.ask_id)).status == "failed"


async def test_after_an_interrupt_codex_is_not_nudged_until_the_user_has_spoken(home):
    async with client_on(home) as client:
        await client.event("Interrupt")
        await client.peer.send("a", "mail")
        assert not await client.is_due()
        await client.event("UserPromptSubmit")
        await client.event("Stop")
        assert await client.is_due()
