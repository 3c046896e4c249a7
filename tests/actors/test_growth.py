"""Work on many asks and waits costs no more for each one than work on a few. Cost is counted in SQLite's steps."""

import pytest
import trio

from peerbus.actors.domain.parcels import Offer
from peerbus.actors.homes.deadlocks import Deadlocks
from tests.support import drain, settle

FEW, MANY = 100, 1000


async def open_asks(host, nursery, count):
    """The asker, the mailbox that it has asked, and a list that gets the answers."""
    asker, box, answers = await host.session(), await host.session(), []

    async def ask():
        answers.append(await asker.ask(box.id, "well?", timeout=1000))

    for _ in range(count):
        nursery.start_soon(ask)
    await settle()
    return asker, box, answers


async def cancelling_asks(host, count):
    async with trio.open_nursery() as nursery:
        _, box, answers = await open_asks(host, nursery, count)
        await host.cancel(box.id)
    assert [answer.status for answer in answers] == ["discarded"] * count


async def deleting_the_asked(host, count):
    async with trio.open_nursery() as nursery:
        _, box, answers = await open_asks(host, nursery, count)
        await drain(box)
        await host.delete(box.id)
    assert [answer.status for answer in answers] == ["failed"] * count


async def abandoning_asks(host, count):
    async with trio.open_nursery() as nursery:
        asker, box, _ = await open_asks(host, nursery, count)
        nursery.cancel_scope.cancel()
    await settle()
    assert (await box.ask(asker.id, "no edge is left", timeout=0)).status == "pending"


async def letting_asks_time_out(host, count):
    async with trio.open_nursery() as nursery:
        *_, answers = await open_asks(host, nursery, count)
    assert [answer.status for answer in answers] == ["pending"] * count


async def answering_asks_newest_first(host, count):
    async with trio.open_nursery() as nursery:
        _, box, answers = await open_asks(host, nursery, count)
        for question in reversed([await box.wait() for _ in range(count)]):
            await box.reply("yes", ask_id=question.ask_id)
    assert [answer.text for answer in answers] == ["yes"] * count


async def waiting_for_late_answers(host, count):
    asker, box = await host.session(), await host.session()
    asked = [await asker.ask(box.id, "well?", timeout=0) for _ in range(count)]
    await host.cancel(box.id)
    for each in reversed(asked):
        assert (await asker.wait(ask_id=each.ask_id)).status == "discarded"


async def waiting_for_each_sender(host, count):
    box, senders = await host.session(), [await host.session() for _ in range(count)]

    async def wait(sender):
        assert (await box.wait(sender=sender.id)).sender == sender.id

    async with trio.open_nursery() as nursery:
        for sender in senders:
            nursery.start_soon(wait, sender)
        await settle()
        for sender in reversed(senders):
            await sender.send(box.id, "hello")


async def polling_for_a_silent_sender(host, count):
    box, loud, silent = [await host.session() for _ in range(3)]
    for _ in range(count):
        await loud.send(box.id, "noise")
        assert await box.wait(sender=silent.id, timeout=0) is None


async def polling_behind_questions(host, count):
    """Only a mailbox's wait takes questions, so this one has to pass them all."""
    asker, worker = await host.session(), await host.session(agent="puppet")
    for _ in range(count):
        await asker.ask(worker.id, "well?", timeout=0)
        assert await worker.wait(timeout=0) is None
        assert await worker.wait(sender=asker.id, timeout=0) is None


async def asking_one_who_has_many_asks_open(host, count):
    async with trio.open_nursery() as nursery:
        busy, *_ = await open_asks(host, nursery, count)
        asker = await host.session()
        for _ in range(count):
            await asker.ask(busy.id, "and you?", timeout=0)
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(
    "work",
    [
        cancelling_asks,
        deleting_the_asked,
        abandoning_asks,
        letting_asks_time_out,
        answering_asks_newest_first,
        waiting_for_late_answers,
        waiting_for_each_sender,
        polling_for_a_silent_sender,
        polling_behind_questions,
        asking_one_who_has_many_asks_open,
    ],
)
async def test_ten_times_the_work_costs_about_ten_times_as_much(meter, reopen, clock, work):
    each = []
    async with reopen(max_pending_per_pair=0) as host:
        for count in (FEW, MANY):
            before = meter.steps
            await work(host, count)
            each.append((meter.steps - before) / count)
    assert 0 < each[1] < 1.3 * each[0]


async def test_looking_for_deadlocks_costs_no_more_for_each_waiting_worker_of_a_large_pool(clock, meter, reopen):
    async def asking(turn):
        await turn.session.ask("desk", "well?")

    async def steps_for_each(size):
        async with reopen({"job": asking}, close_timeout=0) as host:
            pool, desk = f"jobs-{size}", await host.session("desk")
            await host.pool(pool, agent="job", size=size)
            for _ in range(size):
                await host.prompt(pool, "go")
            for _ in range(size):
                await desk.wait()
            before = meter.steps
            Deadlocks(host._bus.db).begin_round({"b": [Offer(pool, None, "running", ["*"], size)]})
            steps = meter.steps - before
            await host.delete(pool)
            return steps / size

    assert await steps_for_each(200) < 2 * await steps_for_each(20)
