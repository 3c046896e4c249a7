"""The calls of the Python API in one process, on a home of any size."""

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator
from pathlib import Path

import peerbus
from bench import fixtures, hosts
from bench.fixtures import ASKER, ECHO, MAILBOX
from bench.steps import SIZE, Steps, bodies, echoing, expect, tail, timed

TITLE = "The mailbox"
PAGE = 100  # rows, as the roster tool gives them


class Calls:
    """Each method is a step. What it does outside `timed` prepares, checks or tidies."""

    def __init__(self, host: peerbus.Host, asker: peerbus.Session, mailbox: peerbus.Session, size: int) -> None:
        self.host, self.asker, self.mailbox = host, asker, mailbox
        self.texts = bodies(size)
        self.serials = itertools.count()

    async def ask(self, text: str) -> str | None:
        return hosts.text_of(await self.asker.ask(ECHO, text))

    async def tool(self, text: str) -> object:
        result = await self.asker.call_tool("bus_ask", {"target": ECHO, "text": text})
        return result.error or result.data["text"]

    async def collect(self, text: str, mailbox: peerbus.Session) -> float:
        seconds, message = await timed(mailbox.wait())
        expect(message and message.text, text)
        return seconds

    async def send(self, address: str) -> float:
        text = next(self.texts)
        seconds, _ = await timed(self.asker.send(address, text))
        await self.collect(text, self.mailbox)
        return seconds

    async def first_send(self, *, grant: bool) -> float:
        """To a new session, so that no cached decision hides the cost of the permission check."""
        id, text = f"new-{next(self.serials)}", next(self.texts)
        mailbox = await self.host.session(id)
        if grant:
            await self.host.allow(ASKER, id)
        seconds, _ = await timed(self.asker.send(id, text))
        await self.collect(text, mailbox)
        await self.host.delete(id)
        return seconds

    async def wait(self) -> float:
        text = next(self.texts)
        await self.asker.send(MAILBOX, text)
        return await self.collect(text, self.mailbox)

    async def reply(self) -> float:
        text = next(self.texts)
        ask_id = (await self.asker.ask(MAILBOX, text, timeout=0)).ask_id
        await self.collect(text, self.mailbox)
        seconds, _ = await timed(self.mailbox.reply(text, ask_id=ask_id))
        await self.collect(text, self.asker)
        return seconds

    async def status(self) -> float:
        answer = await self.asker.ask(ECHO, next(self.texts))
        seconds, receipt = await timed(self.asker.status(answer.message_id))
        expect(receipt.outcome, "completed")
        return seconds

    async def roster(self, limit: int | None, visible: int) -> float:
        seconds, rows = await timed(self.asker.roster(limit=limit))
        expect(len({row.id for row in rows}), min(limit or visible, visible))
        return seconds

    async def grant(self) -> float:
        granting, _ = await timed(self.host.allow(MAILBOX, ASKER))
        revoking, revoked = await timed(self.host.revoke(MAILBOX, ASKER))
        expect(revoked.removed, True)
        return granting + revoking

    async def create(self) -> float:
        id = f"new-{next(self.serials)}"
        seconds, _ = await timed(self.host.session(id, agent="echo"))
        expect(hosts.text_of(await self.host.ask(id, id)), id)
        await self.host.delete(id)
        return seconds


@contextlib.asynccontextmanager
async def scenario(
    place: Path,
    *,
    blocking: bool = False,
    size: int = SIZE,
    stored: int = 0,
    settled: int = 0,
    rules: int = 0,
    grants: int = 0,
    durability: str = "process",
    series: int = 0,
) -> AsyncIterator[Steps]:
    """The asker may reach everyone by one rule; or else as many stored sessions as it has `rules` or `grants`.

    `series` is the number of asks that the steps of `tail` are taken from.
    """
    reach = ["*"]
    if grants:
        reach = []
    elif rules:
        reach = [*map(fixtures.stored_id, range(rules)), ECHO, MAILBOX, "new-*"]
    allow = [peerbus.Allow(ASKER, target) for target in reach]
    home = fixtures.home(place, stored=stored, settled=settled, granted=grants)
    async with (hosts.open_blocking if blocking else hosts.open_host)(home, allow=allow, durability=durability) as host:
        calls = Calls(host, await host.session(ASKER), await host.session(MAILBOX, title=TITLE), size)
        await host.session(ECHO, agent="echo")
        for target in (ECHO, MAILBOX) if grants else ():
            await host.allow(ASKER, target)
        expect((await calls.asker.ask(ECHO, "Is the history there?")).turn, (settled + 1) // 2 + 1)
        visible = (grants or rules or stored) + len([ASKER, ECHO, MAILBOX])
        yield {
            "ask": echoing(calls.ask, size),
            **tail(echoing(calls.ask, size), series),
            "ask by tool": echoing(calls.tool, size),
            "send": functools.partial(calls.send, MAILBOX),
            "send by prefix": functools.partial(calls.send, MAILBOX[:-2]),
            "send by title": functools.partial(calls.send, TITLE),
            "first send": functools.partial(calls.first_send, grant=bool(grants)),
            "wait": calls.wait,
            "reply": calls.reply,
            "status": calls.status,
            "roster page": functools.partial(calls.roster, PAGE, visible),
            "full roster": functools.partial(calls.roster, None, visible),
            "allow and revoke": calls.grant,
            "new session": calls.create,
        }
