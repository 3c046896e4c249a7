"""A pool with workers in several homes."""

import collections

import pytest
import trio

import peerbus
from peerbus.actors.homes import exchange, lending
from tests.homes.support import eventually, open_to, sees, serving, settled, shout, working
from tests.support import refused


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(exchange, "HELLO", 0.2)


async def test_jobs_go_to_every_home_with_a_free_worker_and_to_none_without(hub):
    running, go_on = collections.Counter(), trio.Event()

    def in_home(name):
        async def job(turn):
            running[name] += 1
            await turn.emit(name)
            await go_on.wait()
            return turn.text.upper()

        return job

    async with (
        working(hub, "a", in_home("a"), "b", "c", size=1, allow=[*open_to("b", "c"), peerbus.Allow("*", "*")]) as a,
        working(hub, "b", in_home("b"), "a"),
        working(hub, "c", in_home("c"), "a", size=3),
    ):
        ann = await a.session("ann")
        await sees(ann, "jobs@b", "jobs@c")
        asks = [await ann.ask("jobs", f"job {number}", timeout=0) for number in range(9)]
        prompt = await a.prompt("jobs", "from the application")
        await eventually(lambda: running.total() == 6)
        assert running == {"a": 1, "b": 2, "c": 3}
        assert {(await anext(ann.watch(ask.ask_id))).text for ask in asks[:6]} == {"a", "b", "c"}
        go_on.set()
        for number, ask in enumerate(asks):
            answer = await ann.wait(ask_id=ask.ask_id)
            assert (answer.sender, answer.text) == ("jobs", f"JOB {number}")
        assert ((await settled(a, prompt)).outcome, running.total()) == ("completed", 10)


async def test_a_pool_that_only_other_homes_run_needs_their_name_in_a_rule(hub):
    async def job(turn):
        return turn.messages[0].sender

    rules = [peerbus.Allow("*", "*"), peerbus.Allow("ann", "jobs@b")]
    async with serving(hub, "a", allow=rules) as a, working(hub, "b", job, "a"):
        ann, al = await a.session("ann"), await a.session("al")
        await sees(ann, "jobs@b")
        with refused("unknown-target"):
            await al.ask("jobs", "who?")
        assert (await ann.ask("jobs", "who?")).text == (await ann.ask("jobs@b", "who?")).text == "ann@a"
        with refused("denied"):
            await al.ask("jobs", "who?")
        with refused("unauthorized", "another home"):  # a mailbox of that id would take the jobs
            await a.session("jobs")


async def test_the_job_of_a_home_that_goes_silent_goes_to_another_and_the_first_answer_stands(hub, monkeypatch):
    monkeypatch.setattr(lending, "SILENCE", 1.5)
    began = []

    async def never(turn):
        began.append(turn.attempt)
        if turn.attempt == 1:
            await trio.sleep_forever()
        return "second"

    async def job(turn):
        return "first"

    async with serving(hub, "a", "b", "c") as a:
        ann = await a.session("ann")
        async with working(hub, "b", never, "a"):
            await sees(ann, "jobs@b")
            asked = await ann.ask("jobs", "go", timeout=0)
            await eventually(lambda: began)
        async with working(hub, "c", job, "a"):
            assert (await ann.wait()).text == "first"
        async with working(hub, "b", never, "a"):
            assert (await ann.ask("jobs@b", "after the old job", timeout=0)).status == "pending"
            await eventually(lambda: len(began) == 3)
        assert (await ann.wait(ask_id=asked.ask_id)).text == "first"
        assert await ann.wait(timeout=0) is None


async def test_a_lent_job_can_be_withdrawn_and_a_refused_one_goes_elsewhere(hub):
    ended = []

    async def job(turn):
        try:
            await (trio.sleep_forever() if turn.text == "stay" else trio.sleep(0))
        finally:
            ended.append(turn.text)

    async with (
        serving(hub, "a", "b", "c") as a,
        working(hub, "b", job, "a", size=5, max_message_bytes=5),
        working(hub, "c", job, "a", size=1),
    ):
        ann = await a.session("ann")
        await sees(ann, "jobs@b", "jobs@c")
        assert (await settled(ann, await ann.send("jobs", "too long for b"))).outcome == "completed"
        sent = await ann.send("jobs", "stay")

        async def is_running():
            return (await ann.status(sent.message_id)).outcome == "running"

        await eventually(is_running)
        assert await ann.withdraw(sent.message_id)
        await eventually(lambda: "stay" in ended)
        assert (await ann.status(sent.message_id)).outcome == "cancelled"


async def test_a_job_that_no_worker_may_have_is_discarded(hub):
    go_on = trio.Event()

    async def job(turn):
        await go_on.wait()

    welcome = [peerbus.Allow("an*@a", "jobs")]
    async with serving(hub, "a", allow=[]) as a, working(hub, "b", job, size=1, allow=welcome):
        ann, andy, anna, al = [await a.session(id) for id in ("ann", "andy", "anna", "al")]
        for id in ("ann", "andy", "anna", "al"):
            await a.allow(id, "jobs@b")
        await sees(ann, "jobs@b")
        running, revoked, _, unwelcome = [await each.send("jobs", "go") for each in (ann, andy, anna, al)]
        await a.revoke("andy", "jobs@b")
        await a.delete("anna")
        go_on.set()
        assert (await settled(ann, running)).outcome == "completed"
        assert (await settled(andy, revoked)).reason.startswith("denied")
        assert (await settled(al, unwelcome)).reason.startswith("denied")
        assert not await a.messages(outcome="queued")


async def test_a_pool_abroad_takes_no_address_that_means_a_session_here(hub):
    rules = [*open_to("b"), peerbus.Allow("*", "*")]
    async with serving(hub, "a", allow=rules) as a, working(hub, "b", shout, "a"):
        ann, _ = await a.session("ann"), await a.session("board", title="Jobs")
        await sees(ann, "jobs@b")
        assert (await ann.send("jobs", "for the board")).target == "board"


async def test_a_cycle_through_a_lent_job_fails_one_ask(hub):
    answers = []

    def asking(target):
        async def agent(turn):
            if turn.number == 1:
                answers.append(await turn.session.ask(target, "and you?"))
            return "done"

        return agent

    async with serving(hub, "a", "b", agents={"x": asking("jobs")}) as a, working(hub, "b", asking("x@a"), "a"):
        await sees(await a.session("ann"), "jobs@b")
        await a.prompt("x", "go")
        await eventually(lambda: len(answers) == 2)
    assert [answer.reason.partition(":")[0] for answer in answers if answer.status != "answered"] == ["ask-cycle"]
