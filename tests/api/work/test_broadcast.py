"""`session.broadcast`."""

import peerbus
from tests.api.work.support import on_each_loop, serving, serving_sync
from tests.support import drain, fate, meter, refused, shout

__all__ = ["meter"]


@on_each_loop
async def test_each_target_has_its_result_and_a_refusal_stops_no_other():
    async with serving(shout, allow=[peerbus.Allow("ann", "w"), peerbus.Allow("ann", "bob")]) as host:
        ann, bob, _ = [await host.session(id) for id in ("ann", "bob", "eve")]
        await host.release("w")
        results = await ann.broadcast(["eve", "bob", "nobody", "ann", "w", "bob"], "hi", data=[1])
        codes = {target: getattr(result, "code", None) for target, result in results.items()}
        assert codes == {"eve": "denied", "bob": None, "nobody": "unknown-target", "ann": "self-send", "w": None}
        await host.idle()
        assert (await fate(ann, results["w"]), (await bob.wait()).data, await drain(bob)) == ("completed", [1], [])


def test_a_pattern_finds_the_others_that_one_may_write_to():
    with serving_sync(shout, allow=[peerbus.Allow("t-0", "t-*")]) as host:
        sender, *_ = [host.session(id) for id in ("t-0", "t-1", "t-2", "t-3", "u-1")]
        host.archive("t-3")
        assert [list(sender.broadcast(pattern, "hi")) for pattern in ("*", "t-[2-9]", "x*")] == [
            ["t-1", "t-2"],
            ["t-2"],
            [],
        ]


async def test_it_is_one_commit_and_all_or_nothing(meter, host, ann):
    boxes = [await host.session(f"box-{number}") for number in range(40)]
    meter.refuses_commit = lambda: True
    with refused("store-failed"):
        await ann.broadcast("box-*", "lost")
    meter.refuses_commit, before = lambda: False, meter.commits
    await ann.broadcast("box-*", "hi")
    assert meter.commits - before == 1
    assert [await drain(box) for box in boxes] == [["hi"]] * 40


async def test_it_reaches_a_session_in_another_host(reopen, puppet):
    async with reopen(cross_process=True) as far, reopen({}, app="near", cross_process=True) as near:
        await far.session("w", agent="puppet")
        await (await near.session("ann")).broadcast(["w"], "hi")
        assert (await puppet.next()).text == "hi"


async def test_bad_arguments_send_nothing(ann, bob):
    for targets in (None, 5, "", ["bob", 5], ["bob"] * 1001):
        with refused("invalid-argument"):
            await ann.broadcast(targets, "hi")
    with refused("message-too-large", "broadcast"):
        await ann.broadcast(["bob", *map(str, range(70))], "x" * 10**6)
    assert await drain(bob) == []
