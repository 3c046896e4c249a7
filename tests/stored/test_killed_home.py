"""A home of format 1 whose hosts were killed opens whole. `write_killed` shows what is in it."""

import json

import peerbus
from peerbus.actors.store.database import Database
from tests.support import connect, drain, refused, until


def query(home, sql):
    with connect(home) as connection:
        return connection.execute(sql).fetchall()


def without_agents(home, app="fixture", **settings):
    return peerbus.open_host(home, app=app, **settings)


def test_the_commands_show_every_state_and_change_nothing(cli, killed):
    before = {path: path.read_bytes() for path in cli.home.rglob("*") if path.is_file()}
    entries = [json.loads(line) for line in cli("log", "-n", "100", "--json").splitlines()]
    states = {entry["messageId"]: entry["state"] for entry in entries}
    assert {name: states.get(id) for name, id in killed.items()} == {
        **{name: name for name in ("completed", "failed", "cancelled", "discarded", "queued")},
        **dict.fromkeys(("running", "joined", "steered", "passed", "confirmed"), "running"),
        **dict.fromkeys(("borrowed", "owed"), "received"),
        **dict.fromkeys(("keyed", "handed"), "queued"),
        "purged": None,
    }
    assert entries[-1]["text"] == "unseen"  # which only the store's log has
    sessions = {row["id"]: (row["status"], row["turn"], row["queued"]) for row in cli.json("sessions")["sessions"]}
    assert (sessions["worker"], sessions["inbox"]) == (("stored", 3, 0), ("stored", 0, 4))
    assert {row["id"]: row["attempt"] for row in cli.json("top")["sessions"]}["worker"] == 2
    findings = cli.json("doctor", code=1)["findings"]
    assert {finding["check"] for finding in findings} == {"mail", "restarts"}
    assert any("worker has an unfinished turn" in finding["cause"] for finding in findings)
    assert {path: path.read_bytes() for path in before} == before


def test_the_upgrade_keeps_every_message_and_leaves_a_sound_store(cli, killed):
    def log():
        entries = map(json.loads, cli("log", "-n", "100", "--json").splitlines())
        return [entry for entry in entries if entry["messageId"] != killed["purged"]]

    before = log()
    Database(str(cli.home / "bus.db")).close()  # a host would go on to reap the dead
    assert cli.sql("PRAGMA user_version") != [(1,)]
    assert log() == before
    assert "store" not in {finding["check"] for finding in cli.json("doctor", code=1)["findings"]}


async def test_the_dead_hosts_turn_counts_one_crash_and_gives_back_what_it_took(home, killed):
    turns = []

    async def agent(turn):
        turns.append((turn.session.id, turn.number, turn.attempt, turn.text))
        return "done"

    async with without_agents(home, "other"):
        await until(lambda: query(home, "SELECT count(*) FROM hosts") == [(1,)])
    assert query(home, "SELECT attempt, crashes FROM turns WHERE open") == [(2, 1)]  # a clean close ended the first
    async with peerbus.open_host(home, app="fixture", agents={"agent": agent}) as host:
        assert (await (await host.session("planner")).wait(ask_id=killed["running"])).text == "done"
        await host.ask("worker", "last")
    assert [turn[1:] for turn in turns if turn[0] == "worker"] == [
        (3, 3, "a note\n\nhang"),
        (4, 1, "a steer"),
        (5, 1, "a loan"),
        (6, 1, "last"),
    ]


async def test_the_question_of_a_restart_that_was_cut_short_passes_to_its_notice(home, killed):
    kinds = []

    async def agent(turn):
        if turn.session.id == "restarter":
            kinds.append(turn.messages[0].kind)
        return turn.messages[0].kind

    async with peerbus.open_host(home, app="fixture", agents={"agent": agent}) as host:
        assert (await (await host.session("planner")).wait(ask_id=killed["passed"])).text == "notice"
        await host.ask("restarter", "last")
    assert kinds == ["notice", "question"]


async def test_a_clients_turn_fails_and_what_it_had_not_confirmed_is_queued(home, killed):
    async with without_agents(home) as host:
        planner = await host.session("planner")
        for name, turn in (("confirmed", 41), ("owed", 1)):
            answer = await planner.wait(ask_id=killed[name])
            assert (answer.status, answer.reason) == ("failed", "the turn was cut off, and is not run again")
            assert query(home, f"SELECT turn FROM messages WHERE id = 0x{killed[name][1:]}") == [(turn,)]
        assert await drain(await host.session("client")) == ["not confirmed"]
    assert query(home, "SELECT binding FROM session_data WHERE binding NOT NULL") == [(b"\x81\xa6thread\x07",)]


async def test_an_answer_that_was_on_its_way_arrives_once(home, killed):
    async with without_agents(home, "other") as host:
        assert await drain(await host.session("lucky")) == []
        assert await drain(await host.session("unlucky")) == ["unseen"]


async def test_an_answer_is_found_without_its_question(home, killed):
    async with without_agents(home, "other") as host:
        answer = await (await host.session("lucky")).wait(ask_id=killed["purged"], timeout=0)
        assert answer.text == "outlives its question"


async def test_the_queue_keeps_its_order_its_keys_and_its_backlog(home, killed):
    async with without_agents(home) as host:
        planner, friend = await host.session("planner"), await host.session("friend")
        again = await friend.send("inbox", "first", key="once")
        assert again == peerbus.Sent(killed["keyed"], "inbox", "live", 1, killed["discarded"])
        with refused("target-backlog"):
            await planner.send("inbox", "one too many")
        await friend.send("inbox", "new")
        assert await drain(await host.session("inbox")) == ["first", "second", "third", "fourth", "new"]


async def test_the_rate_window_stays_as_full_as_it_was(home, killed):
    async with without_agents(home, max_sends_per_window=3, rate_window=10**10) as host:
        friend = await host.session("friend")
        await friend.send("inbox", "its third")
        with refused("rate-limited"):
            await friend.send("inbox", "its fourth")


async def test_a_deleted_askers_serial_and_answer_go_to_nobody(home, killed):
    async with without_agents(home) as host:
        namesake, quiet = await host.session("gone"), await host.session("quiet")
        assert (await quiet.wait(timeout=0)).text == "from nobody"
        await quiet.reply("too late")
        assert await drain(namesake) == []


async def test_who_has_written_to_whom_is_known(home, killed):
    async with without_agents(home):
        pass
    sql = """SELECT s.id FROM correspondents JOIN sessions s ON s.serial = sender JOIN sessions t ON t.serial = target
        WHERE t.id = 'inbox' ORDER BY 1"""
    assert query(home, sql) == [("friend",), ("planner",)]
