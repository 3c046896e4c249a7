"""Writes `format-1-killed`: `python -m tests.stored.write_killed FOLDER`.

Three hosts of the released code are killed with mail in each of its 12 states, and with their last commits in the log.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trio

import peerbus

CONFIG = """retention = 10_000_000_000  # the mail here must outlive the default
max_pending_per_pair = 3
close_timeout = 0

[[allow]]
from = "*"
to = "*"
"""
KEPT = ("bus.db", "bus.db-wal", "config.toml", "ids.json", "hosts/*.taken", "restarts/*.json")


async def agent(turn):
    if turn.text == "restart":
        await turn.session.restart_host(continuation="Carry on.")
    elif turn.text == "raise":
        raise ValueError("as asked")
    elif turn.text.endswith("hang"):
        while not await turn.take_steering():
            await trio.sleep(0.01)
        await turn.session.wait(sender="friend")
        await trio.sleep_forever()
    return turn.text.upper()


async def until(condition):
    while not condition():
        await trio.sleep(0.01)


async def fill(home):
    # Names of the released code.
    from peerbus.actors import ask_coordinator
    from peerbus.actors.store import receipts
    from peerbus.external import ExternalSession
    from peerbus.host import details

    ask_coordinator._CONFIRM = 3600  # so that the store does not hear of the answer that was returned
    agents, made = {"agent": agent}, {}
    async with peerbus.open_host(home, app="fixture", agents=agents) as host:  # a clean close is no crash
        planner = await host.session("planner")
        await host.session("worker", agent="agent")
        made["completed"] = await planner.ask("worker", "hello")
        made["failed"] = await planner.ask("worker", "raise")
        made["joined"] = await planner.send("worker", "a note", mode="note")
        made["running"] = await planner.ask("worker", "hang", timeout=0.1)

    async with contextlib.AsyncExitStack() as stack:
        host, second_host, third_host = [
            await stack.enter_async_context(peerbus.open_host(home, **options))
            for options in (
                {"app": "fixture", "agents": agents, "cross_process": True, "allow_restart": True},
                {"app": "other", "cross_process": True},
                {"app": "other", "cross_process": True},
            )
        ]
        nursery, db = await stack.enter_async_context(trio.open_nursery()), host._bus.db
        planner, friend, desk = [await host.session(id) for id in ("planner", "friend", "desk")]
        lucky, unlucky = await second_host.session("lucky"), await third_host.session("unlucky")
        for id in ("worker", "restarter", "stopped"):
            await host.session(id, agent="agent")
        await host.session("inbox")
        made["steered"] = await planner.send("worker", "a steer", mode="steer")
        await until(lambda: db.value("SELECT count(*) FROM waits"))
        made["borrowed"] = await friend.send("worker", "a loan")
        made["cancelled"] = await planner.send("stopped", "hang")
        await host.cancel("stopped")

        made["discarded"] = await friend.send("inbox", "a draft")
        made["queued"] = await planner.send("inbox", "second")
        made["keyed"] = await friend.send("inbox", "first", supersede=True, key="once")
        for text in ("third", "fourth"):
            await planner.send("inbox", text)

        made["purged"] = await lucky.ask("desk", "soon gone", timeout=0)
        await desk.wait()
        await desk.reply("outlives its question")
        await lucky.wait()
        number = int(made["purged"].ask_id[1:], 16)
        with db:
            receipts.purge(db, "fixture", number - 1, number + 1, time.time() + 1)

        client, hooked = [await ExternalSession.open(host, id, details(*[None] * 5)) for id in ("client", "hooked")]
        await client.bind({"thread": 7})
        made["confirmed"] = await planner.ask("client", "in its turn", timeout=0)
        await client.confirm([message.id for message in await client.hand()], 41)
        made["handed"] = await planner.send("client", "not confirmed", mode="steer")
        await client.hand()
        await hooked.begin_turn()
        made["owed"] = await planner.ask("hooked", "read in a turn", timeout=0)
        await hooked.wait()

        await host.session("quiet")
        gone = await host.session("gone")  # the newest serial
        await gone.ask("quiet", "from nobody", timeout=0)
        await host.delete("gone")

        db.all("PRAGMA wal_checkpoint(TRUNCATE)")
        nursery.start_soon(lucky.ask, "desk", "returned")
        await desk.wait()
        await desk.reply("seen")
        await until(lambda: second_host._bus.taken.unconfirmed)
        made["passed"] = await planner.ask("restarter", "restart", timeout=0)
        await until(lambda: db.value("SELECT count(*) FROM messages WHERE state = 4"))
        third_host._bus.taken.add = lambda ask: die(home, db, made)  # just before the last ask would return
        nursery.start_soon(unlucky.ask, "desk", "not returned")
        await desk.wait()
        await desk.reply("unseen")
        await trio.sleep_forever()


def die(home, db, made):
    states, handed = db.all("SELECT DISTINCT state FROM messages ORDER BY 1"), db.all("SELECT ask FROM handed")
    if (len(states), len(handed)) == (12, 2):
        (home / "ids.json").write_text(json.dumps({name: made[name].message_id for name in made}, indent=2) + "\n")
    else:
        print(f"there are only the states {states} and the handed answers {handed}", flush=True)
    (record,) = (home / "restarts").glob("*.json")
    os.kill(json.loads(record.read_text())["helperPid"], signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)


def write(folder):
    from tests.stored import released

    with tempfile.TemporaryDirectory() as code, tempfile.TemporaryDirectory() as scratch:
        assert released.unpack(code), "this needs the repository's history"
        home = Path(scratch)
        (home / "config.toml").write_text(CONFIG)
        subprocess.run([sys.executable, __file__, "--fill", home], env={"PYTHONPATH": code, "HOME": scratch})
        assert (home / "ids.json").exists(), "the hosts did not get as far as they should"
        for path in (path for pattern in KEPT for path in home.glob(pattern) if path.stat().st_size):
            target = folder / path.relative_to(home)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)


if __name__ == "__main__":
    trio.run(fill, Path(sys.argv[2])) if sys.argv[1] == "--fill" else write(Path(sys.argv[1]))
