"""What delayed mail costs the calls that have nothing to do with it."""

import contextlib
import functools
from collections.abc import AsyncIterator
from pathlib import Path

from bench import fixtures, hosts
from bench.fixtures import ASKER, DELAY, MAILBOX
from bench.scenarios import idle
from bench.scenarios.calls import Calls
from bench.steps import SIZE, Steps, expect, timed


@contextlib.asynccontextmanager
async def scenario(place: Path, *, scheduled: int = 0) -> AsyncIterator[Steps]:
    async with hosts.open_host(fixtures.home(place, scheduled=scheduled)) as host:
        calls = Calls(host, await host.session(ASKER), await host.session(MAILBOX), SIZE)

        async def delayed_send() -> float:
            seconds, sent = await timed(calls.asker.send(MAILBOX, next(calls.texts), delay=DELAY))
            expect(sent.target_state, "scheduled")
            expect(await calls.asker.withdraw(sent.message_id), True)  # so that their number stays the same
            return seconds

        yield {"send": functools.partial(calls.send, MAILBOX), "delayed send": delayed_send, "cpu": idle.cpu}
