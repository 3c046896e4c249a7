"""One life of a host in which the session `guilty` kills the process, beside sessions that do no harm.

In a *crowded* life, the guilty code waits until all the others run, and they never end. So each has its share of
crashes, whatever the timing. In later lives everybody does their work at once.
"""

import contextlib
import os
import sys
import time

import trio

import peerbus
from tests.support import lenient

MAX_ATTEMPTS = 2
BYSTANDERS = ["one", "two", "three"]
KILLED = 70  # the exit code

running = set()


def kill():
    os._exit(KILLED)


def agents(is_crowded):
    def lacks_crowd():
        return is_crowded and not running.issuperset(BYSTANDERS)

    async def bystander(turn):
        running.add(turn.session.id)
        await (trio.sleep_forever() if is_crowded else trio.sleep(0.02))

    async def in_turn(turn):
        while lacks_crowd():
            await trio.sleep(0.001)
        kill()

    def in_thread(turn):
        while lacks_crowd():
            time.sleep(0.001)
        kill()

    @contextlib.asynccontextmanager
    async def in_factory(session):
        await in_turn(None)
        yield bystander

    @contextlib.contextmanager
    def in_plain_factory(session):
        in_thread(None)
        yield bystander

    async def asks(turn):
        """A bystander that is done only once the session `oracle`, which has a factory, has answered."""
        await bystander(turn)
        assert (await turn.session.ask("oracle", "well?", timeout=600)).text == "yes"

    async def sends(turn):
        """A bystander whose send has to load that session."""
        await bystander(turn)
        await turn.session.send("oracle", "news")

    async def say_yes(turn):
        return "yes"

    return {
        "bystander": bystander,
        "asks": asks,
        "sends": sends,
        "oracle": peerbus.per_session(lambda _: contextlib.nullcontext(say_yes)),
        "turn": in_turn,
        "thread": in_thread,
        "factory": peerbus.per_session(in_factory),
        "plain factory": peerbus.per_session(in_plain_factory),
    }


async def main(home, life, *messages):
    """Lives until the messages are settled, and `guilty` is either loaded or refused."""
    async with peerbus.open_host(
        home, agents=agents(int(life) <= MAX_ATTEMPTS), **lenient(max_attempts=MAX_ATTEMPTS)
    ) as host:
        for id in messages:
            while (await host.status(id)).outcome in (None, "running"):
                await trio.sleep(0.005)
        try:
            await host.session("guilty")
        except peerbus.BusError as error:
            print(error)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
