"""Random trees under random trouble, on virtual time."""

import contextlib
import itertools
import random

import pytest
import trio

from peerbus.supervision import (
    ActorRef,
    Child,
    Supervisor,
    SupervisorRef,
    open_supervisor,
)
from tests.supervision.probes import World, ask, crash, leave, states


def grow(dice, world, names, depth):
    name = f"n{next(names)}"
    restart = dice.choice(["permanent", "permanent", "transient", "temporary"])
    if depth and dice.random() < 0.5:
        return Child(name, plan(dice, world, names, depth - 1, dice.randrange(4)), restart=restart)
    if dice.random() < 0.3:
        return world.slow(name, dice.random(), restart=restart)
    return world.actor(name, restart=restart)


def plan(dice, world, names, depth, intensity):
    strategy = dice.choice(["one_for_one", "rest_for_one", "one_for_all"])
    return Supervisor(
        [grow(dice, world, names, depth) for _ in range(3)],
        strategy=strategy,
        intensity=intensity,
        backoff=dice.choice([0, 0.3]),
        isolate=strategy == "one_for_one" and dice.random() < 0.5,
        dynamic=dice.random() < 0.3,
    )


async def remove(child):
    with contextlib.suppress(KeyError):
        await child.parent.remove(child.spec.name)


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in range(0, 200, 50)], ids=str)
async def test_a_tree_settles_every_call_resolves_and_every_start_has_one_end(autojump_clock, caplog, seeds):
    messages = [crash, leave, "hello", lambda a: a.take_call(), lambda a: a.take_call(retry="again")]
    for seed in seeds:
        dice, world, names, replies = random.Random(seed), World(), itertools.count(), []
        async with open_supervisor(plan(dice, world, names, 2, 1000)) as root, trio.open_nursery() as nursery:
            for _ in range(60):
                child, roll = dice.choice(list(root.walk())), dice.random()
                if roll < 0.2:
                    await trio.sleep(dice.random())
                elif roll < 0.4 and child is not root:
                    root.kill(child.path)
                elif roll < 0.45 and child is not root:
                    nursery.start_soon(remove, child)
                elif roll < 0.55:
                    world.bad_starts[child.spec.name] = dice.randrange(3)
                elif isinstance(child, ActorRef):
                    replies.append(ask(child, dice.choice(messages)))
                elif isinstance(child, SupervisorRef) and not child.ended:
                    root.runtime.post(child.add, grow(dice, world, names, 1))
            if seed % 2:
                await trio.sleep(1000)
                assert {*states(root).values()} <= {"running", "stopped", "failed"}, seed
        assert all(child.ended for child in root.walk()), seed
        assert all(reply.done for reply in replies), seed
        kinds = [event.split()[0] for event in world.events]
        assert kinds.count("start") + kinds.count("refuse") == kinds.count("stop") + len(world.failures), seed
        assert "raised" not in " ".join(record.msg for record in caplog.records), seed
        caplog.clear()
