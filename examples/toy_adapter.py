"""An adapter for a program that runs its own turns: here, one that shouts its input back.

python examples/toy_adapter.py
"""

import itertools
import sys
import tempfile

import trio

import peerbus
from peerbus.adapter import ExternalSession, open_adapter_host

PROGRAM = [sys.executable, "-c", "print(input().upper(), end='')"]


async def drive(session: ExternalSession) -> None:
    """Give the program each turn's mail, and report what it does with it."""
    turns = itertools.count(1)
    while True:
        await session.until(lambda inbox: inbox.waking)
        if mail := await session.reserve():  # its receipts still say "queued"
            # A program with a model would get `peerbus.adapter.prompt(mail)`, which says who wrote what.
            text = " ".join(message.text for message in mail)
            done = await trio.run_process(PROGRAM, stdin=text.encode(), capture_stdout=True)
            await session.confirm([message.id for message in mail], next(turns))
            await session.end_turn(done.stdout.decode())


async def main(home: str) -> None:
    rules = [peerbus.Allow("planner", "toy")]
    async with open_adapter_host(home, app="toy", allow=rules) as host, trio.open_nursery() as nursery:
        nursery.start_soon(drive, await ExternalSession.open(host, "toy"))
        planner = await host.session("planner")
        for question in ("hello", "again"):
            answer = await planner.ask("toy", question)
            print(f"{answer.status} in turn {answer.turn}: {answer.text}")
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, folder)
