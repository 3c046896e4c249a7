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
    for id, title in {"build": None, "builder": "Straße", "tester": "build", "x": "test"}.items():
        await host.session(id, title=title)
        if stored:
            await host.release(id)
    addresses = ["build", "builde", "STRASSE", "test", "TEST"]
    assert [await target(ann, address) for address in addresses] == ["build", "builder", "builder", "tester", "x"]


@pytest.mark.parametrize("address", ["team", "reviewer"])
async def test_an_ambiguous_address_lists_its_candidates(host, ann, address):
    for id in ("team-1", "team-2"):
        await host.session(id, title="Reviewer")
    with refused("ambiguous-target", "team-1, team-2") as caught:
        await ann.send(address, "hello")
    assert caught.value.sessions == ("team-1", "team-2")


@pytest.mark.parametrize("address", ["", " ", "*", "%", "b_b", "BO", "bob ", "bob\0", "review"])
async def test_an_empty_address_a_wildcard_or_a_near_miss_never_resolves(host, ann, address):
    await host.session("bob", title="Reviewer")
    with refused("unknown-target"):
        await ann.send(address, "hello")


@TEAM
async def test_hidden_and_archived_sessions_do_not_get_in_the_way_of_an_address(host, ann):
    for id in ("team-live", "team-archived", "teammate"):
        await host.session(id, title="Reviewer")
    await host.archive("team-archived")
    assert [await target(ann, address) for address in ("team", "reviewer")] == ["team-live"] * 2


@TEAM
async def test_no_error_names_a_hidden_session(host, ann):
    for id in ("team-1", "team-2", "teammate"):
        await host.session(id, title="Secret" if id == "teammate" else None)
    for address, code in {"team": "ambiguous-target", "teamm": "unknown-target", "secret": "unknown-target"}.items():
        with refused(code) as caught:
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
        await ann.send("hid", "hello")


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
