"""Addresses and the roster."""

import os

import pytest

from peerbus import Allow, RosterRow, SameWorkspace
from tests.support import refused, with_settings

TEAM = with_settings(allow=[Allow("ann", "team-*")])


async def target(sender, address):
    return (await sender.send(address, "hello")).target


async def ids(session, **page):
    return [row.id for row in await session.roster(**page)]


@pytest.mark.parametrize("stored", [False, True])
async def test_an_address_is_an_id_or_else_a_prefix_or_else_a_title(host, ann, stored):
    short, long = "b-0123456789ab", "b-0123456789abc"
    for id, title in {short: None, long: "Straße", "t-abcdef012345": short, "x": "t-abcd"}.items():
        await host.session(id, title=title)
        if stored:
            await host.release(id)
    found = [await target(ann, address) for address in (short, "STRASSE", "t-abcd", "T-ABCD")]
    assert found == [short, long, "t-abcdef012345", "x"]


UUID = "0199a3f2-7c1e-4b6d-9e0a-5f8d2c4b1a37"


@pytest.mark.parametrize(
    ("id", "shortest"),
    [
        (UUID, "0199"),
        (f"session-{UUID}", "session-0199"),
        (f"feed{UUID.upper()}", "feed0199"),
        ("session-0123456789ab", "session-0123"),
        ("session-0123456789a", None),
        ("ticket-12", None),
        ("ticket-123456", None),
        (f"{UUID}-reviewer", None),
    ],
)
async def test_a_prefix_stands_only_for_a_random_id_and_reaches_into_its_random_part(host, ann, id, shortest):
    await host.session(id)
    for prefix in (id[:length] for length in range(1, len(id))):
        if shortest and len(prefix) >= len(shortest):
            assert (await target(ann, prefix), (await host.allow("ann", prefix)).target) == (id, id)
            continue
        for call in (ann.send(prefix, "hello"), host.allow("ann", prefix)):
            with refused("unknown-target", f"if you meant {id}") as caught:
                await call
            assert caught.value.sessions == (id,)


@pytest.mark.parametrize(("address", "meant"), [("reviwer", ("reviewer",)), ("eviewer", ("reviewer",)), ("x", ())])
async def test_a_misspelt_id_is_refused_with_the_near_ones(host, ann, address, meant):
    await host.session("reviewer")
    with refused("unknown-target") as caught:
        await ann.send(address, "hello")
    assert caught.value.sessions == meant


@pytest.mark.parametrize("address", ["team-0000", "reviewer"])
async def test_an_ambiguous_address_lists_its_candidates(host, ann, address):
    both = ("team-000000000001", "team-000000000002")
    for id in both:
        await host.session(id, title="Reviewer")
    with refused("ambiguous-target", ", ".join(both)) as caught:
        await ann.send(address, "hello")
    assert caught.value.sessions == both


@pytest.mark.parametrize("address", ["", " ", "*", "%", "b_b", "BO", "bob ", "bob\0", "review"])
async def test_an_empty_address_a_wildcard_or_a_near_miss_never_resolves(host, ann, address):
    await host.session("bob", title="Reviewer")
    with refused("unknown-target"):
        await ann.send(address, "hello")


@with_settings(allow=[Allow("ann", "aaaa1*")])
async def test_hidden_and_archived_sessions_do_not_get_in_the_way_of_an_address(host, ann):
    live, archived, hidden = "aaaa10000000", "aaaa11111111", "aaaa22222222"
    for id in (live, archived, hidden):
        await host.session(id, title="Reviewer")
    await host.archive(archived)
    assert [await target(ann, address) for address in ("aaaa", "reviewer")] == [live] * 2


@TEAM
async def test_no_error_names_a_hidden_session(host, ann):
    for id in ("team-1", "team-2", "teammate"):
        await host.session(id, title="Secret" if id == "teammate" else None)
    for address in ("team", "teamm", "teammat", "teammote", "secret"):
        with refused("unknown-target") as caught:
            await ann.send(address, "hello")
        assert "teammate" not in repr(caught.value)


async def test_a_new_title_replaces_the_old_one_as_an_address(host, ann):
    await host.session("bob", title="Old")
    assert await target(ann, "old") == "bob"
    await host.session("bob", title="New")
    assert await target(ann, "new") == "bob"
    with refused("unknown-target"):
        await ann.send("old", "hello")


@TEAM
async def test_the_roster_has_the_caller_then_live_then_stored_sessions_that_it_may_message(host, ann, tmp_path):
    for id in ("team-a", "team-b", "team-archived", "hidden"):
        await host.session(id)
    await host.session("team-c", agent="puppet", title="C", cwd=tmp_path, subagent=True)
    await host.release("team-a")
    await host.archive("team-archived")
    await ann.send("team-c", "work")
    assert await ann.roster() == [
        RosterRow("ann", None, True, "idle", False, None, False, True, False),
        RosterRow("team-b", None, True, "idle", False, None, False, False, True),
        RosterRow("team-c", "C", True, "running", False, os.path.realpath(tmp_path), True, False, True),
        RosterRow("team-a", None, False, "stored", False, None, False, False, True),
    ]


@with_settings(allow=[Allow("ann", "bob")], roster_scope="all")
async def test_a_roster_scope_of_all_lists_everything_flagged_and_permits_nothing_more(host, ann, bob):
    await host.session("hidden")
    await host.session("archived")
    await host.archive("archived")
    assert {row.id: row.allowed for row in await ann.roster()} == {"ann": False, "bob": True, "hidden": False}
    with refused("denied"):
        await ann.send("hidden", "hello")


@with_settings(allow=[Allow("m", "a*"), Allow("m", "a1*"), Allow("*", "z9"), SameWorkspace()])
@pytest.mark.parametrize("limit", [1, 7, 128, 1000])
async def test_pages_add_up_to_the_whole_roster_whatever_allows_each_row(host, tmp_path, limit):
    me = await host.session("m", cwd=tmp_path)
    live, stored = [], []
    for number, id in enumerate([*(f"a{n}" for n in range(300)), "a", "z9", "granted", "near", "far"]):
        await host.session(id, cwd=tmp_path if id in ("near", "a1") else None)
        if number % 2:
            await host.release(id)
        if id != "far":
            (stored if number % 2 else live).append(id)
    await host.allow("m", "granted")
    seen = []
    while page := await ids(me, limit=limit, after=seen[-1] if seen else None):
        assert len(page) <= limit
        seen += page
    assert seen == await ids(me) == ["m", *sorted(live), *sorted(stored)]
