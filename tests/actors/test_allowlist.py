"""Rules, grants, and edits to the config while a host runs."""

import pytest

from peerbus import Allow, Grant, Revoked, SameWorkspace
from tests.support import refused, with_settings, write_config

ANN_TO_BOB = '[[allow]]\nfrom = "ann"\nto = "bob"\n'


@pytest.fixture
def settings():
    return {"allow": []}


async def may(sender, target):
    """Whether a send is allowed. The roster must agree."""
    error = (await sender.call_tool("bus_send", {"target": target, "text": "hello"})).error
    assert error in (None, "denied")
    assert (target in [row.id for row in await sender.roster()]) == (error is None)
    return error is None


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        ([], False),
        ([("ann", "bob")], True),
        ([("bob", "ann")], False),
        ([("an", "bob"), ("ann", "bo"), ("ANN", "bob"), ("ann", "bobby*")], False),
        ([("a*", "bob*")], True),
        ([("*", "*")], True),
        ([("ann", "cat"), ("cat", "bob")], False),
    ],
)
async def test_a_send_is_denied_unless_one_rule_matches_both_sides(reopen, rules, allowed):
    async with reopen(allow=[Allow(*rule) for rule in rules]) as host:
        await host.session("bob")
        assert await may(await host.session("ann"), "bob") == allowed


@pytest.mark.parametrize("pattern", ["*a", "a*b", "a**", "**", "", "a b", "a?", None, 7])
def test_a_star_anywhere_but_the_end_is_a_config_error(pattern):
    for sides in ((pattern, "bob"), ("ann", pattern)):
        with refused("invalid-config"):
            Allow(*sides)


@pytest.mark.parametrize(
    ("rule", "sender", "target", "allowed"),
    [
        (SameWorkspace(), {"cwd": "one"}, {"cwd": "one"}, True),
        (SameWorkspace(), {"cwd": "one/"}, {"cwd": "link"}, True),
        (SameWorkspace(), {"cwd": "one"}, {"cwd": "one/below"}, False),
        (SameWorkspace(), {"cwd": "one"}, {}, False),
        (SameWorkspace(), {}, {}, False),
        (SameWorkspace(), {"cwd": "one", "subagent": True}, {"cwd": "one"}, False),
        (SameWorkspace(), {"cwd": "one"}, {"cwd": "one", "subagent": True}, False),
        (SameWorkspace(include_subagents=True), {"cwd": "one", "subagent": True}, {"cwd": "one"}, True),
        (SameWorkspace(include_subagents=True), {"cwd": "one"}, {"cwd": "one", "subagent": True}, True),
        (SameWorkspace("link/"), {"cwd": "one"}, {"cwd": "one"}, True),
        (SameWorkspace("one"), {"cwd": "two"}, {"cwd": "two"}, False),
    ],
)
async def test_a_workspace_rule_needs_one_real_folder(reopen, tmp_path, monkeypatch, rule, sender, target, allowed):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "one").mkdir()
    (tmp_path / "link").symlink_to("one")
    async with reopen(allow=[rule]) as host:
        await host.session("bob", **target)
        assert await may(await host.session("ann", **sender), "bob") == allowed


@pytest.mark.parametrize("by_rule", [False, True])
@pytest.mark.parametrize("mover", ["ann", "bob"])
@pytest.mark.parametrize("change", [{"cwd": "/elsewhere"}, {"subagent": True}])
async def test_a_session_that_leaves_a_workspace_loses_it_at_once(reopen, tmp_path, by_rule, mover, change):
    async with reopen(allow=[SameWorkspace()] * by_rule) as host:
        ann, _ = [await host.session(id, cwd=tmp_path) for id in ("ann", "bob")]
        if not by_rule:
            await host.allow(workspace=tmp_path)
        assert await may(ann, "bob")
        await host.session(mover, **change)
        assert not await may(ann, "bob")


async def test_a_grant_opens_one_direction_and_its_revocation_holds_from_the_next_send(host, ann, bob):
    assert not await may(ann, "bob")
    assert await host.allow("ann", "bob") == Grant("ann", "bob", "grant")
    assert (await may(ann, "bob"), await may(bob, "ann")) == (True, False)
    assert await host.revoke("ann", "bob") == Revoked(True, False)
    assert not await may(ann, "bob")
    assert await host.revoke("ann", "bob") == Revoked(False, False)


async def test_grants_and_revocations_outlive_the_host(reopen):
    async with reopen() as host:
        await host.session("ann")
        await host.session("bob")
        await host.allow("ann", "bob")
        await host.allow("bob", "ann")
        await host.revoke("bob", "ann")
    async with reopen() as host:
        assert await may(await host.session("ann"), "bob")
        assert not await may(await host.session("bob"), "ann")


@pytest.mark.parametrize(
    ("sender", "target", "code"),
    [
        ("ann", "nobody", "unknown-target"),
        ("*", "bob", "unknown-target"),
        ("", "bob", "unknown-target"),
        ("ann", "bo", "unknown-target"),
        ("ann", "ann", "self-send"),
        ("ann", None, "invalid-argument"),
    ],
)
async def test_a_grant_is_between_two_sessions_that_exist(host, ann, bob, sender, target, code):
    await host.session("boss")
    with refused(code):
        await host.allow(sender, target)
    assert await host.grants("bob") == await host.grants("ann") == []


async def test_a_workspace_grant_covers_the_folders_root_sessions_present_and_future(host, tmp_path):
    ann = await host.session("ann", cwd=tmp_path)
    await host.allow(workspace=f"{tmp_path}/")
    bob = await host.session("bob", cwd=tmp_path)
    helper = await host.session("helper", cwd=tmp_path, subagent=True)
    await host.session("stranger", cwd=tmp_path / "below")
    assert [await may(ann, id) for id in ("bob", "helper", "stranger")] == [True, False, False]
    assert (await may(bob, "ann"), await may(helper, "ann")) == (True, False)
    assert (await host.revoke("ann", "bob")).still_allowed
    assert await host.revoke(workspace=tmp_path) == Revoked(True, False)
    assert not await may(ann, "bob")


@with_settings(allow=[Allow("a*", "bob")])
async def test_revoke_cannot_subtract_from_the_config_and_says_so(host, ann, bob):
    await host.allow("ann", "bob")
    assert await host.grants("bob") == [Grant("ann", "bob", "grant"), Grant("a*", "bob", "config")]
    revoked = await host.revoke("ann", "bob")
    assert (revoked.removed, revoked.still_allowed) == (True, True)
    assert "config" in revoked.note
    assert await may(ann, "bob")


@with_settings(allow=[Allow("bob", "ann")])
async def test_an_edit_to_the_files_rules_holds_from_the_next_send_beside_the_keywords(home, ann, bob):
    for _ in range(3):
        write_config(home, ANN_TO_BOB)
        assert (await may(ann, "bob"), await may(bob, "ann")) == (True, True)
        write_config(home, ANN_TO_BOB.replace("bob", "cat"))
        assert (await may(ann, "bob"), await may(bob, "ann")) == (False, True)
    write_config(home, ANN_TO_BOB)
    assert await may(ann, "bob")
    (home / "config.toml").unlink()
    assert not await may(ann, "bob")


@pytest.mark.parametrize("broken", ["[[allow", '[[allow]]\nfrom = "*"\nto = "a*n"', "rate_windw = 1"])
async def test_a_broken_edit_is_logged_once_and_leaves_the_last_good_rules(home, ann, bob, caplog, broken):
    write_config(home, ANN_TO_BOB)
    assert await may(ann, "bob")
    write_config(home, broken)
    assert (await may(ann, "bob"), await may(bob, "ann")) == (True, False)
    (record,) = caplog.records
    assert "config.toml" in record.getMessage()
    write_config(home, "")
    assert not await may(ann, "bob")


@with_settings(allow=[SameWorkspace()])
async def test_grants_and_revoke_know_of_workspace_rules(host, tmp_path):
    bob = await host.session("bob", cwd=tmp_path)
    await host.allow(workspace=tmp_path)
    assert await host.grants("bob") == [Grant("*", "bob", "grant", bob.cwd), Grant("*", "bob", "config", bob.cwd)]
    revoked = await host.revoke(workspace=tmp_path)
    assert (revoked.removed, revoked.still_allowed) == (True, True)
