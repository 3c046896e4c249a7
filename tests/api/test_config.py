"""Settings, from the file and from keywords, and where the home is."""

import os
import pathlib

import pytest

import peerbus
from tests.support import refused, write_config

DEFAULTS = {
    "allow": (),
    "max_message_bytes": 1048576,
    "max_answer_bytes": 1048576,
    "max_sends_per_window": None,
    "rate_window": 60,
    "max_pending_per_pair": 1000,
    "max_chain": 40,
    "max_attempts": 3,
    "roster_scope": "allowed",
    "wait_timeout": 60,
    "ask_busy_timeout": 30,
    "max_wait": None,
    "resumed_idle": 600,
    "cross_process": False,
    "cross_process_timeout": 2,
    "close_timeout": 5,
    "durability": "process",
    "retention": 30 * 86400,
    "allow_restart": False,
    "restart_mode": "auto",
    "restart_command": None,
    "restart_health_url": None,
    "restart_cooldown": 60,
    "restart_drain_timeout": 30,
    "restart_start_timeout": 30,
    "max_restart_chain": 3,
}


async def settings_of(home, **keywords):
    async with peerbus.open_host(home, **keywords) as host:
        return host.settings


async def test_every_setting_has_its_default_and_is_a_keyword(home):
    settings = await settings_of(home)
    assert {key: getattr(settings, key) for key in DEFAULTS} == DEFAULTS
    assert await settings_of(home, **DEFAULTS) == settings


async def test_keywords_override_the_file_and_their_rules_add_to_its_rules(home):
    write_config(
        home,
        '\ufeffmax_chain = 4\nmax_wait = 2.5\n[[allow]]\nfrom = "a"\nto = "b*"\n'
        '[[allow]]\nsame_workspace = true\ncwd = "~/project/"\ninclude_subagents = true\n',
    )
    settings = await settings_of(home, max_chain=7, allow=[peerbus.Allow("c", "d")])
    project = os.path.realpath(pathlib.Path.home() / "project")
    assert (settings.max_chain, settings.max_wait) == (7, 2.5)
    assert settings.allow == (peerbus.Allow("a", "b*"), peerbus.SameWorkspace(project, True), peerbus.Allow("c", "d"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_chain = 1\nmax_wait = = 2", "line 2"),
        ("rate_windw = 5", "'rate_windw'.*did you mean 'rate_window'"),
        ("maxMessageBytes = 5", "did you mean 'max_message_bytes'"),
        ('roster_scope = "al"', "roster_scope.*'all'"),
        ('cross_process = "yes"', "cross_process must be true or false"),
        ("max_sends_per_window = 0", "max_sends_per_window"),
        ("max_attempts = true", "max_attempts"),
        ("max_message_bytes = 1.5", "max_message_bytes"),
        ("rate_window = nan", "rate_window"),
        ("max_wait = -1", "max_wait"),
        ('retention = "30 days"', "retention must be seconds"),
        ('allow = ["a"]', "'from' and 'to'"),
        ('[allow]\nfrom = "a"\nto = "b"', "double brackets"),
        ('[[allow]]\nfrom = "a"', "'from' and 'to'"),
        ('[[allow]]\nfrom = "a"\ntoo = "b"', "did you mean 'to'"),
        ('[[allow]]\nfrom = "a"\nto = "b"\n[[allow]]\nfrom = "*a"\nto = "b"', r"number 2.*\*a"),
        ('[[allow]]\nfrom = "a"\nto = "b"\nmax_chain = 3', "above the first table"),
        ('[[allow]]\nfrom = "a"\nto = "b"\nsame_workspace = true', "either"),
        ("[[allow]]\nsame_workspace = false", "same_workspace = true"),
        ("[[allow]]\nsame_workspace = true\ncwd = 7", "cwd"),
        ('[[allow]]\nsame_workspace = true\ncwd = "a\\u0000"', "cwd"),
        ("[[allow]]\nsame_workspace = true\ninclude_subagents = 1", "include_subagents"),
    ],
)
async def test_a_bad_config_names_the_file_and_the_cause_and_opens_nothing(home, text, cause):
    write_config(home, text)
    with refused("invalid-config", f"config.toml.*{cause}"):
        await settings_of(home)
    assert os.listdir(home) == ["config.toml"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [(pathlib.Path.mkdir, "cannot be read"), (lambda path: path.write_text("# é", encoding="utf-16"), "UTF-8")],
)
async def test_a_config_that_cannot_be_read_is_refused(home, make, cause):
    home.mkdir()
    make(home / "config.toml")
    with refused("invalid-config", cause):
        await settings_of(home)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"max_wiat": 5}, "did you mean 'max_wait'"),
        ({"wait_timeout": None}, "wait_timeout"),
        ({"close_timeout": float("inf")}, "close_timeout"),
        ({"durability": "full"}, "'power'"),
        ({"allow": peerbus.Allow("a", "b")}, "a list"),
        ({"allow": [("a", "b")]}, "Allow"),
    ],
)
async def test_a_bad_keyword_names_the_cause_and_makes_no_home(home, keywords, cause):
    with refused("invalid-config", cause):
        await settings_of(home, **keywords)
    assert not home.exists()


async def test_the_users_home_is_peerbus_home_or_else_under_their_home_folder(home, monkeypatch):
    for expected in (pathlib.Path.home() / ".peerbus", home):
        async with peerbus.open_host(app="mine") as host:
            assert os.path.samefile(host.home, expected)
        monkeypatch.setenv("PEERBUS_HOME", str(home))


async def test_a_relative_home_stays_where_it_was_after_a_chdir(home, monkeypatch):
    monkeypatch.chdir(home.parent)
    write_config(home, '[[allow]]\nfrom = "*"\nto = "*"')
    async with peerbus.open_host(home.name) as host:
        monkeypatch.chdir(home)
        await host.session("bob")
        assert (await (await host.session("ann")).send("bob", "hello")).target == "bob"
