"""A host's supervised work: jobs for a pool that all hosts share, and parcels for mailboxes that `receive` them."""

import contextlib
import time

import anyio

import peerbus
from tests.campaign.world import POOL

WORKERS = 2
DEEDS = {"job": 4, "delayed": 2, "withdrawn": 2, "broadcast": 1}
PAUSE = 0.02  # seconds until a job that has raised runs again


class PutBack(Exception):
    """Ends a `receive` block."""


class Work:
    def __init__(self, life, patiently):
        self.life, self.world, self.note, self.patiently = life, life.world, life.note, patiently
        self.agent = peerbus.agent(self.job, retries=1000)

    def tag(self):
        return f"{self.life.name}/{next(self.life.tags)}"

    async def job(self, turn):
        async def draw():
            return self.tag()

        job, sink = turn.text, turn.data["sink"]
        self.note("job_begun", job=job, number=turn.number, attempt=turn.attempt)
        try:
            self.note("stepped", job=job, result=await turn.step("draw", draw))
            sent = await turn.session.send(sink, job)
        except peerbus.BusError as error:
            raise peerbus.Retry(after=PAUSE) from error
        if sent.target_state != "unknown":
            self.note("parcel_sent", tag=job, sink=sink, id=sent.message_id)
        if sent.target_state == "unknown" or turn.attempt <= turn.data["failures"]:
            self.note("count", what="jobs retried")
            raise peerbus.Retry(after=PAUSE)
        await anyio.sleep(0.005)  # for a kill to fall into
        self.note("job_done", job=job)

    async def order(self):
        host, dice = self.life.host, self.life.dice("order")
        await self.patiently(host.pool, POOL, agent="job", size=WORKERS)
        client = await self.patiently(host.session, f"client-{self.life.index}")
        while await self.life.goes_on(dice.uniform(0, 0.03)):
            (deed,) = dice.choices(list(DEEDS), list(DEEDS.values()))
            with contextlib.suppress(peerbus.BusError):  # a refused one is owed nothing
                await getattr(self, f"send_{deed}")(client, self.tag(), dice.choice(self.world.sinks), dice)

    async def send_job(self, client, tag, sink, dice):
        sent = await client.send(POOL, tag, data={"sink": sink, "failures": dice.choice([0, 1, 2])})
        if sent.target_state != "unknown":
            self.note("job_sent", job=tag)

    async def send_delayed(self, client, tag, sink, dice):
        delay = dice.choice([0.002, 0.05, 0.3])
        sent = await client.send(sink, tag, data={"due": time.time() + delay}, delay=delay)
        self.note("parcel_sent", tag=tag, sink=sink, id=sent.message_id)
        self.note("count", what="parcels delayed")
        return sent

    async def send_withdrawn(self, client, tag, sink, dice):
        sent = await self.send_delayed(client, tag, sink, dice)
        await anyio.sleep(dice.uniform(0, 0.01))
        self.note("withdrawal", tag=tag, sink=sink, succeeded=None)
        self.note("withdrawal", tag=tag, sink=sink, succeeded=await client.withdraw(sent.message_id))

    async def send_broadcast(self, client, tag, _sink, _dice):
        for sink, result in (await client.broadcast(self.world.sinks, tag)).items():
            if isinstance(result, peerbus.Sent):
                self.note("parcel_sent", tag=tag, sink=sink, id=result.message_id)
        self.note("count", what="broadcasts")

    async def read_sink(self):
        dice = self.life.dice("sink")
        sink = await self.patiently(self.life.host.session, self.world.sinks[self.life.index])
        while True:
            with contextlib.suppress(PutBack):
                await self.patiently(self.receive, sink, dice)

    async def receive(self, sink, dice):
        async with sink.receive() as message:
            parcel = {"tag": message.text, "sink": sink.id}
            early = message.data is not None and time.time() < message.data["due"]
            self.note("parcel_opened", **parcel, id=message.id, early=early)
            await anyio.sleep(dice.choice([0, 0.005]))
            if dice.random() < 0.3:
                self.note("count", what="parcels put back")
                raise PutBack
            self.note("parcel_handled", **parcel)
        self.note("parcel_kept", **parcel)
