import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from peerbus.transport import endpoints, paths
from peerbus.transport.listener import Listener


def test_hosts_are_found_in_the_order_of_their_slots_until_they_close(home):
    assert endpoints.discover(home) == []
    with closing(Listener(home, 10, "b")) as second, closing(Listener(home, 2, "a")) as first:
        assert endpoints.discover(home) == [first.endpoint, second.endpoint]
        assert endpoints.read(home, 2)[:2] == (2, "a")
        assert first.endpoint.pid == os.getpid()
        assert first.endpoint.secret != second.endpoint.secret
    assert os.listdir(f"{home}/hosts") == []


def test_the_secret_is_not_in_the_repr(listener):
    assert listener.endpoint.secret not in f"{listener.endpoint!r} {listener.endpoint}"


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"\xff{"),
        lambda path: path.write_bytes(b"[" * 100_000),
        lambda path: path.write_bytes(b"[1, 2]"),
        lambda path: path.write_bytes(b'{"slot": 1}'),
        lambda path: shutil.copy(path.with_name("0.json"), path),
        lambda path: path.symlink_to(path),
        os.mkdir,
        os.mkfifo,
    ],
)
def test_a_damaged_record_is_skipped(home, listener, damage):
    damage(Path(home, "hosts", "1.json"))
    for stray in ("notes.json", "00.json", "².json"):
        Path(home, "hosts", stray).touch()
    assert endpoints.read(home, 1) is None
    assert endpoints.discover(home) == [listener.endpoint]


def test_a_copy_of_a_home_does_not_see_the_originals_hosts(home, listener):
    shutil.copy(f"{home}/hosts/0.json", paths.private_dir(f"{home}/copy/hosts"))
    assert endpoints.discover(f"{home}/copy") == []


def test_a_whole_copy_of_a_home_leads_only_to_its_own_dead_socket(home, listener):
    copy = paths.private_dir(f"{home}/c/hosts")
    shutil.copy(f"{home}/hosts/0.json", copy)
    Path(copy, "0.sock").touch()
    assert [endpoint.address for endpoint in endpoints.discover(f"{home}/c")] == [paths.socket_address(f"{home}/c", 0)]


def test_a_forged_record_cannot_aim_remove_at_another_file(home, listener):
    forged = listener.endpoint._replace(slot=1)
    Path(home, "hosts", "1.json").write_text(json.dumps(forged._asdict()))
    os.symlink(listener.endpoint.address, f"{home}/hosts/1.sock")
    endpoints.remove(home, 1)
    endpoints.remove(home, 1)
    assert sorted(os.listdir(f"{home}/hosts")) == ["0.json", "0.sock"]


def test_remove_does_not_follow_a_linked_short_folder(home, long_home, short_dir):
    os.symlink(paths.private_dir(f"{home}/elsewhere"), short_dir)
    bystander = Path(paths.socket_address(long_home, 0))
    bystander.touch()
    endpoints.remove(long_home, 0)
    assert bystander.exists()
