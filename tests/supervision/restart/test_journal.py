import json
import stat
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

from peerbus.supervision import locks
from peerbus.supervision.restart import Journal, JournalError, Phase, Record, RestartRefused
from peerbus.supervision.restart.policy import admit
from peerbus.supervision.restart.record import MOVES, encode

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="no restart, so no journal is written")
RECORD = Record("r1", "b", Phase.SCHEDULED, True, None, 1000.0, 11, None, 1, app="app")
KEYS = "version restartId sessionId phase continueAfterRestart continuation requestedAt oldPid newPid attempts"


@pytest.fixture
def journal(tmp_path: Path) -> Journal:
    return Journal(tmp_path)


def test_reading_creates_nothing(journal: Journal, tmp_path: Path) -> None:
    assert journal.history() == ([], [])
    assert journal.unsettled("app") == []
    assert list(tmp_path.iterdir()) == []


def test_a_record_is_a_private_file_and_the_public_keys_suffice(journal: Journal, tmp_path: Path) -> None:
    journal.create(RECORD)
    for path in tmp_path.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
    path = tmp_path / "restarts" / "r1.json"
    document = json.loads(path.read_text())
    path.write_text(json.dumps({key: document[key] for key in KEYS.split()}))
    assert journal.read("r1") == replace(RECORD, app=None)


def test_only_the_moves_of_the_table_are_made(journal: Journal) -> None:
    for source, target in product(Phase, Phase):
        name = f"{source}.{target}"
        journal.create(replace(RECORD, restart_id=name, phase=source))
        if target in MOVES[source]:
            assert journal.move(name, source, target)
            assert journal.move(name, source, target) is None
        else:
            with pytest.raises(ValueError, match="cannot go"):
                journal.move(name, source, target)


def test_of_racing_processes_one_makes_each_move(journal: Journal) -> None:
    for number in range(30):
        journal.create(replace(RECORD, restart_id=str(number), phase=Phase.READY))
    program = """
import sys
from peerbus.supervision.restart import Journal, Phase
journal = Journal(sys.argv[1])
print(sum(bool(journal.move(str(n), Phase.READY, Phase.DELIVERING)) for n in range(30)))
"""
    racers = [subprocess.Popen([sys.executable, "-c", program, journal.home], stdout=subprocess.PIPE) for _ in range(4)]
    assert sum(int(racer.communicate()[0]) for racer in racers) == 30


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (encode(RECORD)[:40], "not valid JSON"),
        (b"\xff\x00\xff", "not valid JSON"),
        (b"[]", "no valid version"),
        (b'{"version": 2}', "newer"),
        (b'{"version": 1}', "restartId is missing"),
        (encode(RECORD).replace(b"scheduled", b"dancing"), "phase"),
        (encode(RECORD).replace(b"1000.0", b"NaN"), "requestedAt"),
        (encode(RECORD).replace(b"r1", b"r2"), "file's name"),
    ],
)
def test_an_unusable_record_is_reported_and_left_alone(journal: Journal, content: bytes, complaint: str) -> None:
    journal.create(replace(RECORD, restart_id="good"))
    path = Path(journal.folder, "r1.json")
    path.write_bytes(content)
    records, [problem] = journal.history()
    assert [record.restart_id for record in records] == ["good"]
    assert complaint in problem
    assert str(path) in problem
    with pytest.raises(JournalError):
        journal.fail("r1", "no")
    with pytest.raises(JournalError):
        journal.create(RECORD)
    assert path.read_bytes() == content


@pytest.mark.parametrize("lock", ["request_lock", "helper_lock"])
def test_an_active_record_fails_once_nobody_watches_it(journal: Journal, lock: str) -> None:
    journal.create(RECORD)
    assert locks.acquire(getattr(journal, lock))
    assert journal.unsettled("app") == [RECORD]
    assert journal.unsettled("another") == []
    locks.release(getattr(journal, lock))
    [failed] = journal.unsettled("app")
    assert (failed.phase, failed.told) == (Phase.FAILED, False)
    journal.mark_told("r1")
    assert journal.unsettled("app") == []


def test_only_settled_records_are_pruned(journal: Journal) -> None:
    journal.create(replace(RECORD, phase=Phase.READY))
    for number in range(205):
        old = replace(RECORD, restart_id=str(number), phase=Phase.CONSUMED, requested_at=2000 + number)
        Path(journal.folder, f"{number}.json").write_bytes(encode(old))
    journal.create(replace(RECORD, restart_id="new", requested_at=9000))
    assert [r.restart_id for r in journal.history()[0]] == ["r1", *map(str, range(5, 205)), "new"]


@pytest.mark.parametrize(
    ("changes", "request_", "outcome"),
    [
        ({"phase": Phase.SCHEDULED}, {"helper_alive": True, "app": "another"}, "in-progress"),
        ({"phase": Phase.SCHEDULED}, {}, 0),
        ({}, {"helper_alive": True}, 0),
        ({}, {"now": 1059}, "cooldown"),
        ({"phase": Phase.FAILED}, {"now": 1059}, "cooldown"),
        ({"phase": Phase.FAILED, "attempts": 0}, {"now": 1059}, 0),
        ({}, {"now": 1059, "app": "another"}, 0),
        ({}, {"now": 5}, 0),
        ({"chain": 2}, {"follows": "r1"}, 3),
        ({"chain": 3}, {"follows": "r1"}, "limit"),
        ({"chain": 3}, {}, 0),
    ],
)
def test_admission(changes: dict, request_: dict, outcome: str | int) -> None:
    records = [replace(RECORD, **{"phase": Phase.CONSUMED, **changes})]
    usual = {
        "app": "app",
        "follows": None,
        "helper_alive": False,
        "now": 1060,
        "cooldown": 60,
        "max_chain": 3,
    }
    try:
        assert admit(records, **usual | request_) == outcome
    except RestartRefused as refusal:
        assert refusal.code == outcome
        assert refusal.retry_after == (1 if outcome == "cooldown" else None)
