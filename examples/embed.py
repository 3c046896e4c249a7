"""The bus inside a script: a planner hands out work, and asks for the result."""

import asyncio
import tempfile

import peerbus


async def tally(turn: peerbus.Turn) -> str:
    """Adds up what it is sent. What a turn returns answers its question, if it has one."""
    if turn.messages[0].kind == "message":
        turn.save((turn.state or 0) + int(turn.text))
    return f"The total is {turn.state}."


async def main(home: str) -> None:
    rules = [peerbus.Allow("planner", "worker-*")]
    async with peerbus.open_host(home, agents={"tally": tally}, allow=rules) as host:
        planner = await host.session("planner")
        worker = await host.session("worker-1", agent="tally")
        for number in ("19", "23"):
            await planner.send("worker-1", number)
        try:
            await worker.send("planner", "No rule allows this direction.")
        except peerbus.BusError as error:
            print("refused:", error.code)

    # Mail and state are on disk: a later host wakes the worker where it was.
    async with peerbus.open_host(home, agents={"tally": tally}, allow=rules) as host:
        planner = await host.session("planner")
        answer = await planner.ask("worker-1", "What is the total?")
        print(f"{answer.status}: {answer.text}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
