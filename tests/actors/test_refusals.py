"""The order of a send's checks, and that a refusal changes nothing."""

import pytest

from peerbus import Allow
from tests.support import drain, refused, with_settings

LARGE = "x" * 2_000_000


@pytest.mark.parametrize(
    ("address", "text", "code"), [("bob", "", "invalid-text"), ("", LARGE, "unknown-target")], ids="ab"
)
async def test_malformed_arguments_are_refused_before_anything_is_looked_up(host, ann, bob, address, text, code):
    await host.archive("ann")
    with refused(code):
        await ann.send(address, text)


async def test_the_sender_is_checked_before_the_size(host, ann, bob):
    await host.archive("ann")
    with refused("unauthorized", "archived"):
        await ann.send("bob", LARGE)


async def test_the_text_is_checked_before_the_size_and_both_before_the_address(ann):
    with refused("invalid-text"):
        await ann.send("nobody", LARGE + "\ud800")
    with refused("message-too-large"):
        await ann.send("nobody", LARGE)


async def test_the_size_of_a_prompt_is_checked_before_its_address(host):
    with refused("message-too-large"):
        await host.prompt("nobody", LARGE)


async def test_a_repeated_key_is_checked_before_the_size(ann, bob):
    await ann.send("bob", "small", key="k")
    with refused("key-conflict"):
        await ann.send("bob", LARGE, key="k")


@with_settings(allow=[], max_sends_per_window=1, max_pending_per_pair=1)
async def test_a_repeated_key_is_answered_before_permission_archive_rate_and_backlog(host, ann, bob):
    await host.allow("ann", "bob")
    first = await ann.send("bob", "once", key="k")
    await host.revoke("ann", "bob")
    await host.archive("bob")
    assert await ann.send("bob", "once", key="k") == first


@with_settings(allow=[])
async def test_writing_to_oneself_is_named_as_such_and_not_as_denied(ann):
    with refused("self-send"):
        await ann.send("ann", "hello")


@with_settings(allow=[])
async def test_a_target_that_is_archived_and_not_allowed_is_denied(host, ann, bob):
    await host.archive("bob")
    with refused("denied", "peerbus allow ann bob"):
        await ann.send("bob", "hello")


@with_settings(max_sends_per_window=1, max_pending_per_pair=1)
async def test_archived_comes_before_rate_then_backlog_then_cycle(host, ann, bob, begin, clock):
    await ann.send("bob", "fills the window and the backlog")
    await begin(bob.ask("ann", "makes a cycle possible", timeout=600))
    await host.archive("bob")
    with refused("target-archived"):
        await ann.ask("bob", "?")
    await host.unarchive("bob")
    with refused("rate-limited"):
        await ann.ask("bob", "?")
    clock.jump(61)
    with refused("target-backlog"):
        await ann.ask("bob", "?")
    await bob.wait()
    with refused("ask-cycle"):
        await ann.ask("bob", "?")


@with_settings(allow=[Allow("bob", "ann")], max_sends_per_window=2, max_pending_per_pair=1)
async def test_no_refusal_touches_the_rate_budget_the_inbox_or_the_wait_graph(host, ann, bob, begin, clock):
    async def refuse(code, text="?"):
        for _ in range(3):
            with refused(code):
                await ann.ask("bob", text)

    await refuse("denied")
    await host.allow("ann", "bob")
    await refuse("invalid-text", " ")
    await refuse("message-too-large", LARGE)
    await host.archive("bob")
    await refuse("target-archived")
    await host.unarchive("bob")
    asking = await begin(bob.ask("ann", "?"))
    await refuse("ask-cycle")
    await asking.cancel()
    await ann.wait()
    await ann.send("bob", "one")
    await refuse("target-backlog")
    assert await drain(bob) == ["one"]
    await ann.send("bob", "two")
    clock.jump(30)
    await refuse("rate-limited")
    assert await drain(bob) == ["two"]
    assert (await bob.ask("ann", "no edge is left", timeout=0)).status == "pending"
    clock.jump(31)
    for text in ("three", "four"):
        await ann.send("bob", text)
        assert await drain(bob) == [text]
