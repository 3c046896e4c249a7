import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from peerbus.transport import paths
from peerbus.transport.errors import UnsafePath
from peerbus.transport.listener import Listener
from tests.transport.support import mode


@pytest.mark.parametrize("umask", [0o000, 0o022, 0o777])
def test_modes_do_not_depend_on_the_umask(home, umask):
    before = os.umask(umask)
    try:
        assert paths.private_dir(f"{home}/a/b/") == f"{home}/a/b/"
        paths.private_file(f"{home}/a/empty")
        paths.write_private(f"{home}/a/full", b"data")
        listener = Listener(f"{home}/bus", 0, "host")
    finally:
        os.umask(before)
    modes = {str(path.relative_to(home)): mode(path) for path in Path(home).rglob("*")}
    listener.close()
    assert modes == dict.fromkeys(["a", "a/b", "bus", "bus/hosts"], 0o700) | dict.fromkeys(
        ["a/empty", "a/full", "bus/hosts/0.json", "bus/hosts/0.sock"], 0o600
    )


def test_an_existing_folder_keeps_its_mode(home):
    os.chmod(home, 0o750)
    paths.private_dir(home)
    assert mode(home) == 0o750


def test_a_file_in_place_of_a_folder_is_refused(home):
    Path(home, "file").touch()
    with pytest.raises(UnsafePath, match="not a folder"):
        paths.private_dir(f"{home}/file/below")


def test_private_file_keeps_the_content_and_our_lock(home):
    path = f"{home}/lock"
    probe = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with open(path, "wb", buffering=0) as file:
        file.write(b"kept")
        fcntl.lockf(file, fcntl.LOCK_EX)
        paths.private_file(path)
        assert b"BlockingIOError" in subprocess.run([sys.executable, "-c", probe, path], capture_output=True).stderr
    assert Path(path).read_bytes() == b"kept"


def test_write_private_replaces_the_file_instead_of_writing_into_it(home):
    path = Path(home, "file")
    path.write_bytes(b"old")
    with path.open("rb") as reader:
        paths.write_private(str(path), b"new")
        assert (reader.read(), path.read_bytes(), mode(path)) == (b"old", b"new", 0o600)


def test_a_failed_write_leaves_nothing_behind(home):
    os.mkdir(f"{home}/folder")
    with pytest.raises(IsADirectoryError):
        paths.write_private(f"{home}/folder", b"data")
    assert os.listdir(home) == ["folder"]


def test_the_address_moves_at_the_limit_counted_in_bytes(home):
    home = os.path.realpath(home)
    fits = f"{home}/".ljust(paths.MAX_ADDRESS - len("/hosts/0.sock"), "x")
    assert paths.socket_address(fits, 0) == f"{fits}/hosts/0.sock"
    assert os.path.dirname(paths.socket_address(fits[:-1] + "ü", 0)) == paths.short_dir()


def test_short_addresses_differ_by_home_and_slot_but_not_by_spelling(home, long_home):
    os.symlink(paths.private_dir(long_home), f"{home}/alias")
    address = paths.socket_address(long_home, 0)
    assert address == paths.socket_address(f"{home}/alias/", 0)
    assert address not in (paths.socket_address(long_home, 1), paths.socket_address(long_home + "2", 0))


def test_an_open_short_folder_is_refused(long_home, short_dir):
    os.chmod(paths.private_dir(short_dir), 0o755)
    with pytest.raises(UnsafePath, match="0755"):
        Listener(long_home, 0, "host")


def test_a_linked_short_folder_is_refused(home, long_home, short_dir):
    os.symlink(paths.private_dir(f"{home}/elsewhere"), short_dir)
    with pytest.raises(UnsafePath, match="not a real folder"):
        Listener(long_home, 0, "host")


def test_another_users_short_folder_is_refused(long_home, short_dir, monkeypatch):
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    with pytest.raises(UnsafePath, match="another user"):
        Listener(long_home, 0, "host")
