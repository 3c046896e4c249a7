"""A damaged store or journal is reported, by the host that meets it and by the doctor, and is left as it is."""

import json
import shutil

import pytest
import trio

import peerbus
from peerbus.actors.store import database
from peerbus.cli.main import main
from peerbus.supervision.restart import Journal, Phase, Record
from tests.support import connect, count, drain, lenient, refused

PAGE = 2048


def open_host(home, **settings):
    return peerbus.open_host(home, agents={"count": count}, **lenient(**settings))


@pytest.fixture(scope="module")
def sound_home(tmp_path_factory):
    async def fill():
        async with open_host(home) as host:
            ann = await host.session("ann")
            await host.session("bob")
            await host.session("counter", agent="count", settings={"model": "small"})
            await ann.ask("counter", "one")
            for number in range(100):
                await ann.send("bob", f"{number:<300}.")

    home = tmp_path_factory.mktemp("sound") / "bus"
    trio.run(fill)
    return home


@pytest.fixture
def store(sound_home, home):
    shutil.copytree(sound_home, home)
    return home / database.FILE


@pytest.fixture
def problems(home, capfd):
    """What the doctor's check of that name finds."""

    def problems(check):
        code = main(["doctor", "--json", "--home", str(home)])
        findings = [f for f in json.loads(capfd.readouterr().out)["findings"] if f["severity"] == "problem"]
        assert code == bool(findings)
        return " ".join(finding["cause"] for finding in findings if finding["check"] == check)

    return problems


def query(home, sql):
    with connect(home) as connection:
        return connection.execute(sql).get


def overwrite(path, start, size):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xa5" * size)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


async def test_the_undamaged_home_is_sound(home, store, problems):
    assert not problems("store")
    async with open_host(home) as host:
        assert len(await drain(await host.session("bob"))) == 100


FILE_DAMAGE = {
    "cut to one byte": lambda store: cut(store, 1),
    "cut within the header": lambda store: cut(store, 50),
    "cut after the header": lambda store: cut(store, 100),
    "cut to one page": lambda store: cut(store, PAGE),
    "cut in half": lambda store: cut(store, store.stat().st_size // 2),
    "without its last page": lambda store: cut(store, -PAGE),
    "garbage header": lambda store: overwrite(store, 0, 100),
    "garbage schema": lambda store: overwrite(store, 100, PAGE - 100),
    "garbage after the first page": lambda store: overwrite(store, PAGE, store.stat().st_size - PAGE),
    "all zeros": lambda store: store.write_bytes(bytes(store.stat().st_size)),
}


@pytest.mark.parametrize("damage", FILE_DAMAGE)
async def test_a_damaged_file_is_refused_and_not_a_byte_of_it_changes(home, store, problems, damage):
    FILE_DAMAGE[damage](store)
    before = store.read_bytes()
    with refused("store-failed", "doctor|move it"):
        async with open_host(home):
            pass
    assert problems("store")
    assert store.read_bytes() == before


async def test_a_corrupt_page_fails_the_calls_that_need_it_and_stays_as_it_is(home, store, problems):
    start = store.read_bytes().index(b"50" + b" " * 298) // PAGE * PAGE
    overwrite(store, start, PAGE)
    async with open_host(home) as host:
        bob = await host.session("bob")
        with refused("store-failed", "doctor"):
            await drain(bob)
        assert (await host.ask("counter", "two")).text == "2"
    assert problems("store")
    assert store.read_bytes()[start : start + PAGE] == b"\xa5" * PAGE


async def ask_counter(host):
    answer = await host.ask("counter", "two", timeout=60)
    return answer.reason


async def read_mail(host):
    await drain(await host.session("bob"))


async def read_settings(host):
    return (await host.session("counter")).settings


async def write_to_another_application(host):
    await (await host.session("ann")).send("bob", "hello")


# The table, the column, its damaged value, and a use that meets it.
ROW_DAMAGE = {
    "state": ("session_data", "state", "x'c1'", ask_counter),
    "settings": ("session_data", "settings", "x'c1'", read_settings),
    "text": ("messages", "body", "CAST(x'ff' AS TEXT)", read_mail),
    "rules": ("apps", "policy", "'{'", write_to_another_application),
}


@pytest.mark.parametrize("damage", ROW_DAMAGE)
async def test_a_damaged_row_is_named_and_kept_and_spares_other_sessions(home, store, problems, autojump_clock, damage):
    table, column, value, use = ROW_DAMAGE[damage]
    if table == "apps":
        query(home, "UPDATE apps SET name = 'other'; UPDATE sessions SET app = 'other' WHERE id = 'bob'")
    query(home, f"UPDATE {table} SET {column} = {value}")
    damaged = f"SELECT count(*) FROM {table} WHERE {column} = {value}"
    before = query(home, damaged)
    async with open_host(home) as host:
        try:
            report = await use(host)
        except peerbus.BusError as error:
            report = str(error)
        assert "store-failed" in report and "doctor" in report
        await host.session("fresh", agent="count")
        assert (await host.ask("fresh", "one")).text == "1"
        assert not any(child.restarts for child in host.tree())
    assert table in problems("store")
    assert query(home, damaged) == before


def record(id):
    return Record(id, "counter", Phase.READY, True, "go on", 1767268800.0, 1, 2, 1, app="default")


JOURNAL_DAMAGE = {
    "empty": lambda data: b"",
    "cut in half": lambda data: data[: len(data) // 2],
    "garbage": lambda data: b"\xa5" * len(data),
    "nested deeply": lambda data: b"[" * 100_000,
    "a newer version": lambda data: data.replace(b'"version": 1', b'"version": 2'),
    "an unknown phase": lambda data: data.replace(b'"ready"', b'"reedy"'),
    "a time that no float holds": lambda data: data.replace(b"1767268800.0", b"9" * 400),
    "text that is not Unicode": lambda data: data.replace(b"go on", b"\\ud800"),
    "another restart's id": lambda data: data.replace(b'"first"', b'"other"'),
}


@pytest.mark.parametrize("damage", JOURNAL_DAMAGE)
async def test_a_damaged_restart_record_is_named_and_kept_and_not_acted_on(home, store, problems, damage):
    journal, path = Journal(home), home / "restarts" / "first.json"
    journal.create(record("first"))
    damaged = JOURNAL_DAMAGE[damage](path.read_bytes())
    path.write_bytes(damaged)
    async with open_host(home) as host:
        assert (await host.ask("counter", "two")).text == "2"
        assert not any(child.restarts for child in host.tree())
    journal.create(record("second"))
    assert "first.json" in problems("restarts")
    assert path.read_bytes() == damaged
