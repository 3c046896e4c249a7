"""A host that reports each message that it has accepted, until it is killed."""

import itertools
import sys

import trio

import peerbus
from tests.support import lenient


async def stall(turn):
    print("running", flush=True)
    await trio.sleep_forever()


async def record(turn):
    turn.save([*(turn.state or []), turn.text])
    return " ".join(turn.state)


async def main(home):
    async with peerbus.open_host(home, agents={"slow": stall, "record": record}, **lenient()) as host:
        ann = await host.session("ann")
        await host.session("slow", agent="slow")
        await host.session("record", agent="record")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ann.ask, "slow", "well?")
            await trio.testing.wait_all_tasks_blocked()
            for number in itertools.count():
                await ann.send("record", str(number))
                print(number, flush=True)


if __name__ == "__main__":
    trio.run(main, sys.argv[1])
