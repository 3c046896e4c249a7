"""Four kinds of worker under one supervisor. One crashes, and comes back behind the same ref."""

import asyncio
import hashlib
import sys

import pykka

from peerbus.supervision import ActorCrashed, Child, LoopActor, Supervisor, open_supervisor


class Counter(LoopActor):
    """Runs on the event loop, so its handlers must not block."""

    total = 0

    def on_receive(self, message: int) -> int:
        self.total += message
        return self.total


class Hasher(pykka.ThreadingActor):
    """Has a thread of its own, so it may."""

    def on_receive(self, message: bytes) -> str:
        return hashlib.pbkdf2_hmac("sha256", message, b"salt", 10_000).hex()[:8]


async def tick(seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)


async def main() -> None:
    plan = Supervisor(
        [
            Child("counter", Counter),
            Child("hasher", Hasher),
            Child("ticker", tick, args=(0.5,)),
            Child("sleeper", [sys.executable, "-c", "import time; time.sleep(60)"]),
        ]
    )
    async with open_supervisor(plan) as root:
        counter = root.actor("counter")
        print("hash:", await root.actor("hasher").call(b"secret"))
        print("total:", await counter.call(2))
        try:
            await counter.call("three")
        except ActorCrashed as error:
            print(error)
        print("total after the restart:", await counter.call(5))
        for child in root.tree():
            print(f"{child.path:8} {child.state} restarts={child.restarts}")


if __name__ == "__main__":
    asyncio.run(main())
