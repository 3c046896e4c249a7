"""Bad arguments get a refusal that names the cause, and change nothing."""

import enum
import os
import sys

import pytest

import peerbus
from tests.support import connect, drain, refused, shout

LOOP = []
LOOP.append(LOOP)


def dump(home):
    with connect(home) as db:
        tables = db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        return {name: db.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables}


def case(code, cause, method, *args, **kwargs):
    return pytest.param(code, cause, method, args, kwargs, id=f"{method}-{cause}")


def invalid(cause, method, *args, **kwargs):
    return case("invalid-argument", cause, method, *args, **kwargs)


@pytest.mark.parametrize(
    ("code", "cause", "method", "args", "kwargs"),
    [
        *(invalid("session id", "host.session", id) for id in ("", "a b", "a/b", "a\n", "é", "x" * 129, "a*", 7)),
        invalid("did you mean 'shout'", "host.session", "new", agent="shuot"),
        invalid("agent", "host.session", "new", agent=shout),
        invalid("command line", "host.session", "cli", agent="shout"),
        *(invalid("title", "host.session", "bob", title=title) for title in (7, " ", "x" * 257, "\ud800")),
        *(invalid("cwd", "host.session", "bob", title="New", cwd=cwd) for cwd in (7, "", b"/tmp", "a\0b", "\ud800")),
        invalid("subagent", "host.session", "bob", subagent="no"),
        *(
            invalid("settings", "host.session", "bob", settings=settings)
            for settings in ({1, 2}, {"n": 2**64}, {(1, 2): 3}, "\ud800", LOOP, "x" * 70_000)
        ),
        *(case("invalid-text", "blank", "ann.send", "bob", text) for text in ("", " \t\n", "\u3000", ["a", ""])),
        *(case("invalid-text", "string", "ann.send", "bob", text) for text in (None, 7, b"hi", {"a"}, ["a", ["b"]])),
        case("invalid-text", "Unicode", "ann.ask", "bob", "a\udfffb"),
        case("invalid-text", "blank", "host.prompt", "bob", ""),
        case("invalid-text", "string", "ann.reply", None),
        case("message-too-large", "1048576", "host.prompt", "bob", "x" * 1048577),
        case("message-too-large", "limit is 1048576", "ann.send", "bob", "x" * (9 << 20)),
        *(invalid("1 to 50 parts", "ann.send", "bob", ["a"] * parts) for parts in (0, 51)),
        *(invalid("address", "ann.send", target, "hi") for target in (None, 7, ["bob"], "x" * 5000, "\ud800")),
        invalid("did you mean 'steer'", "ann.send", "bob", "hi", mode="stear"),
        invalid("mode", "ann.send", "bob", "hi", mode=["note"]),
        *(invalid("key", "ann.send", "bob", "hi", key=key) for key in (7, "", "x" * 257, "\ud800")),
        invalid("supersede", "ann.send", "bob", "hi", supersede="yes"),
        *(invalid("timeout", "ann.ask", "bob", "hi", timeout=timeout) for timeout in (-1, "5", True, float("nan"))),
        invalid("timeout", "ann.wait", timeout=-1),
        invalid("ask_id", "ann.wait", ask_id=7),
        invalid("address", "ann.wait", sender=7),
        case("unknown-target", "No such title", "ann.wait", sender="No such title"),
        invalid("message_id", "ann.status", None),
        *(invalid("limit", "ann.roster", limit=limit) for limit in (0, -1, 1.5, "5", True)),
        invalid("session id", "ann.roster", after=7),
        *(
            case("unknown-target", "'bo'", f"host.{method}", "bo")
            for method in ("release", "cancel", "archive", "unarchive", "delete")
        ),
        case("unknown-target", "nobody", "host.prompt", "nobody", "hi"),
        case("unknown-target", "nobody", "host.grants", "nobody"),
        invalid("either", "host.allow", "ann", "bob", workspace="/tmp"),
        invalid("workspace", "host.revoke", workspace=7),
        *(invalid("host.tree", "host.kill", path) for path in ("nobody", "router/x", "sessions/nobody")),
        invalid("path", "host.kill", None),
        invalid("async function", "host.supervise", "w", print),
        invalid("list of strings", "host.supervise", "w", "sleep 5"),
        invalid("name", "host.supervise", "a/b", shout),
        invalid("restart", "host.supervise", "w", shout, restart="always"),
    ],
)
async def test_a_bad_call_names_its_cause_and_changes_nothing(home, host, ann, bob, code, cause, method, args, kwargs):
    before = dump(home), host.tree()
    owner, name = method.split(".")
    with refused(code, cause) as caught:
        await getattr({"host": host, "ann": ann}[owner], name)(*args, **kwargs)
    assert len(str(caught.value)) < 400
    assert (dump(home), host.tree()) == before


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only Unicode file names")
async def test_a_folder_whose_real_name_is_not_unicode_is_refused_without_a_crash(host, tmp_path):
    (tmp_path / "link").symlink_to(os.fsdecode(b"caf\xe9"))
    with refused("invalid-argument", "Unicode"):
        await host.session("ann", cwd=tmp_path / "link")
    assert {child.restarts for child in host.tree()} == {0}


async def test_string_enums_pass_for_text(host, ann):
    words = enum.StrEnum("Words", "bob hello note")
    bob = await host.session(words.bob, title=words.hello)
    await ann.send(words.bob, words.hello, mode=words.note, key=words.hello)
    assert await drain(bob) == ["hello"]


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [
        ("app=", {"home": None}),
        ("home", {"home": 7}),
        ("home", {"home": ""}),
        ("app", {"app": ""}),
        ("agents must map", {"agents": [shout]}),
        ("agent 'a'", {"agents": {"a": "shout"}}),
        ("name", {"agents": {7: shout}}),
    ],
)
async def test_a_host_with_bad_arguments_is_refused_before_its_home_is_made(home, cause, arguments):
    with refused("invalid-argument", cause):
        async with peerbus.open_host(**{"home": home} | arguments):
            pass
    with refused("invalid-argument", cause), peerbus.open_host_sync(**{"home": home} | arguments):
        pass
    assert not home.exists()
