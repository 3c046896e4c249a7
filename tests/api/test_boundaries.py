"""What one application, client or process must not get from another."""

import asyncio
import contextlib
import multiprocessing
import sys
import threading

import pytest

import peerbus
from peerbus import client_requests
from tests.support import refused

EVERYONE = [peerbus.Allow("*", "*")]


async def echo(turn):
    return turn.text


@contextlib.asynccontextmanager
async def two_applications(home):
    async with (
        peerbus.open_host(home, app="one", agents={"echo": echo}, cross_process=True) as one,
        peerbus.open_host(home, app="two", cross_process=True) as two,
    ):
        await one.session("worker", agent="echo")
        yield one, two


async def test_an_application_sees_nothing_of_anothers_prompts(home):
    async with two_applications(home) as (one, two):
        answer = await one.ask("worker", "private", key="k")
        assert (await one.status(answer.message_id)).outcome == "completed"
        assert (await two.status(answer.message_id)).status == "unknown"
        with refused("no-pending-ask"):
            await two.wait(ask_id=answer.ask_id, timeout=0)
        with refused("unauthorized"):
            await two.ask("worker", "private", key="k")


async def test_an_application_neither_prompts_nor_deletes_the_command_lines_mailbox(home):
    async with peerbus.open_host(home) as host:
        with refused("unauthorized"):
            await host.prompt("cli", "as if from the user")
        with refused("unauthorized"):
            await host.delete("cli")


async def test_a_hosts_roster_scope_does_not_show_a_client_hidden_sessions(home):
    async with peerbus.open_host(home, roster_scope="all") as host:
        await host.session("secret-1")
        client = await client_requests.attach(host._caller, "cli", create=True)
        with refused("unknown-target"):
            await client.send("secret", "hello")


async def test_a_client_cannot_act_as_a_session_of_a_host_without_cross_process(home):
    async with peerbus.open_host(home, app="closed") as closed, peerbus.open_host(home, cross_process=True) as host:
        await closed.session("box")
        with refused("target-busy"):
            await client_requests.attach(host._caller, "box", create=False)


@pytest.mark.parametrize("address", ["w-0123", "shouter"])
async def test_a_wait_can_name_a_sender_that_it_may_not_write_to(home, address):
    async with peerbus.open_host(home, allow=[peerbus.Allow("w-*", "box")]) as host:
        box = await host.session("box")
        await (await host.session("w-0123456789ab", title="Shouter")).send("box", "hello")
        assert (await box.wait(sender=address, timeout=0)).text == "hello"


async def test_a_finished_turns_handle_cannot_answer_a_later_turns_question(home):
    earlier = []

    async def agent(turn):
        for session in earlier:
            with refused("no-pending-ask"):
                await session.reply("from the past", ask_id=turn.messages[0].ask_id)
        earlier.append(turn.session)
        return f"turn {turn.number}"

    async with peerbus.open_host(home, agents={"agent": agent}) as host:
        await host.session("w", agent="agent")
        assert [(await host.ask("w", "hello")).text for _ in range(2)] == ["turn 1", "turn 2"]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_handle_in_a_forked_child_is_refused_instead_of_hanging(home):
    def child():
        with refused("disposed", "fork"):
            box.roster()

    with peerbus.open_host_sync(home) as host:
        box = host.session("box")
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(30)
        process.kill()
        assert process.exitcode == 0


def test_a_blocking_host_closes_though_an_agent_left_a_thread_running(home):
    entered, release = threading.Event(), threading.Event()

    async def agent(turn):
        await asyncio.to_thread(lambda: (entered.set(), release.wait()))

    try:
        with peerbus.open_host_sync(home, agents={"agent": agent}, close_timeout=0) as host:
            host.session("w", agent="agent")
            host.prompt("w", "hello")
            assert entered.wait(30)
    finally:
        release.set()
