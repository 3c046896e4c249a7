"""The blocking part of the named-pipe transport. Windows only, and without trio."""

import ctypes
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil
import pytest

from peerbus.transport import endpoints, paths, pipe, pipe_security
from peerbus.transport.blocking import Connection
from peerbus.transport.errors import HandshakeRefused, LinkClosed, TransportError

PATIENCE = 60


@contextmanager
def echo_process(home):
    command = [sys.executable, str(Path(__file__).with_name("pipe_host.py")), str(home)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.read(1) == b"."
            yield process, endpoints.read(str(home), 0)
        finally:
            process.kill()


def echo(endpoint, frame):
    with Connection(endpoint, "cli", PATIENCE) as connection:
        connection.send(frame)
        return connection.receive(PATIENCE)


@pytest.fixture
def address(home):
    return paths.socket_address(str(home), 0, os.urandom(8).hex())


@pytest.fixture
def server(address):
    with closing(pipe.Server(address)) as server:
        yield server


@pytest.fixture
def ends(address, server):
    with closing(pipe.connect(address)) as near:
        assert server.acceptable()(PATIENCE)
        with closing(server.accept()) as far:
            yield near, far


def test_frames_cross_between_two_processes_in_order_and_a_timeout_loses_nothing(home):
    sent = [[1], [os.urandom(200_000)], ["ü\r\n\x1a", {"a": None}]]
    with echo_process(home) as (_, endpoint), Connection(endpoint, "cli", float("inf")) as connection:
        for timeout in (0, 0.01):
            with pytest.raises(TimeoutError):
                connection.receive(timeout)
        for frame in sent:
            connection.send(frame)
        assert [connection.receive(timeout) for timeout in (None, PATIENCE, float("inf"))] == sent


def test_a_wrong_token_is_refused_and_the_next_client_is_served(home):
    with echo_process(home) as (_, endpoint):
        with pytest.raises(HandshakeRefused, match="wrong token"):
            Connection(endpoint._replace(secret="guess"), "cli", PATIENCE)
        assert echo(endpoint, [1]) == [1]


def test_a_crowd_larger_than_the_backlog_is_served(home):
    with echo_process(home) as (_, endpoint), ThreadPoolExecutor(40) as pool:
        assert list(pool.map(lambda n: echo(endpoint, [n]), range(200))) == [[n] for n in range(200)]


def test_a_killed_host_closes_its_links_and_its_slot_can_be_taken_while_they_are_held(home):
    with echo_process(home) as (process, old), Connection(old, "cli", PATIENCE) as connection:
        process.kill()
        with pytest.raises(LinkClosed):
            connection.receive(None)
        with pytest.raises(LinkClosed):
            connection.send([1])
        with echo_process(home) as (_, new):
            assert echo(new, [1]) == [1]
    with pytest.raises(TransportError, match="cannot reach"):
        Connection(old, "cli", 1)


def test_a_record_is_found_under_any_spelling_of_its_home_but_not_in_a_copy(home):
    with echo_process(home) as (_, endpoint):
        assert endpoints.discover(str(home).upper()) == [endpoint]
        shutil.copytree(home / "hosts", home / "copy" / "hosts", copy_function=shutil.copyfile)
        assert endpoints.discover(str(home / "copy")) == []
        endpoints.remove(str(home), 0)
        assert endpoints.discover(str(home)) == []


def test_every_instance_rejects_remote_clients_and_only_the_first_claims_the_name(address, monkeypatch):
    create, flags, first_instance, reject_remote = pipe._winapi.CreateNamedPipe, [], 0x80000, 0x8

    def noting(name, access, mode, *rest):
        flags.append((access & first_instance, mode & reject_remote))
        return create(name, access, mode, *rest)

    monkeypatch.setattr(pipe._winapi, "CreateNamedPipe", noting)
    pipe.Server(address).close()
    assert flags[0] == (first_instance, reject_remote)
    assert set(flags[1:]) == {(0, reject_remote)}


@pytest.mark.skipif(hasattr(ctypes.cdll.ntdll, "wine_get_version"), reason="Wine 8 ignores the first-instance flag")
def test_a_name_that_is_in_use_cannot_be_listened_on(address, server):
    with pytest.raises(PermissionError):
        pipe.Server(address)


def test_only_this_user_is_named_in_the_pipes_security(ends):
    advapi32, descriptor, text = ctypes.WinDLL("advapi32"), ctypes.c_void_p(), ctypes.c_wchar_p()
    handle, kernel_object, access_list = ctypes.c_void_p(ends[1]._handle), 6, 4
    assert advapi32.GetSecurityInfo(handle, kernel_object, access_list, *[None] * 4, ctypes.byref(descriptor)) == 0
    to_text = advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW
    assert to_text(descriptor, 1, access_list, ctypes.byref(text), None)
    (entry,) = text.value.split("(")[1:]
    assert entry.rstrip(")").split(";")[-1] in (pipe_security.this_user(), "LA")  # LA: the built-in administrator
    assert pipe_security.owner(ends[0]._handle) == pipe_security.this_user()


def test_nothing_is_sent_to_a_pipe_of_another_user(address, server, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TransportError, match="belongs to another user"):
        patch.setattr(pipe_security, "this_user", lambda: "S-1-5-21-1-2-3-4")
        Connection(endpoints.Endpoint(0, "host", address, "secret", 0), "cli", PATIENCE)
    assert server.acceptable()(PATIENCE)
    with closing(server.accept()) as client:
        assert pipe.receive(client, PATIENCE) == b""


def test_a_host_that_never_accepts_times_out_with_a_free_or_a_full_backlog(address, server):
    endpoint = endpoints.Endpoint(0, "host", address, "secret", 0)
    with pytest.raises(TransportError, match="did not answer"):
        Connection(endpoint, "cli", 0.01)
    with ExitStack() as stack:
        while client := pipe.connect(address):
            stack.enter_context(closing(client))
        with pytest.raises(TransportError, match="not accepting"):
            Connection(endpoint, "cli", 0.01)


def test_what_was_written_before_a_close_can_be_read_after_it(ends):
    near, far = ends
    assert far.write(b"last words") == 10
    far.close()
    with pytest.raises(OSError):
        near.write(b"too late")
    assert [pipe.receive(near, PATIENCE) for _ in range(3)] == [b"last words", b"", b""]


def test_writes_stop_when_the_peer_does_not_read_and_go_on_when_it_does(ends):
    (near, far), data = ends, os.urandom(2**22)
    taken = near.write(data)
    assert 0 < taken < len(data)
    assert near.write(data[taken:]) == 0
    with pytest.raises(TimeoutError):
        pipe.send_all(near, data[taken:], 0.01)
    with ThreadPoolExecutor(1) as pool:
        sending, received = pool.submit(pipe.send_all, near, data[taken:], PATIENCE), b""
        while len(received) < len(data):
            received += pipe.receive(far, PATIENCE)
        sending.result()
    assert received == data


def test_a_close_ends_the_waits_of_other_threads(ends, server):
    near, _ = ends
    near.write(bytes(2**22))
    waits = [near.readable(), near.writable(), server.acceptable()]
    assert not any(wait(0) for wait in waits)
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda wait: wait(PATIENCE), waits)
        near.close()
        server.close()
        assert list(results) == [True] * 3


def test_a_read_outlives_the_thread_that_started_it(ends):
    near, far = ends
    thread = threading.Thread(target=near.readable)
    thread.start()
    thread.join()
    far.write(b"hello")
    assert pipe.receive(near, PATIENCE) == b"hello"


def test_connections_leak_no_handles(home):
    with echo_process(home) as (_, endpoint):
        echo(endpoint, [0])
        before = psutil.Process().num_handles()
        if not before:
            pytest.skip("this system does not count handles")
        for n in range(100):
            echo(endpoint, [n])
        assert psutil.Process().num_handles() < before + 100


def test_a_private_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    path = tmp_path / "record"
    path.write_bytes(b"old")
    with open(path, "rb") as reader:
        monkeypatch.setattr(paths.time, "sleep", lambda seconds: reader.close())
        paths.rewrite(str(path), b"new\n")
        assert reader.closed
    assert path.read_bytes() == b"new\n"


def test_a_folder_on_a_missing_drive_is_an_os_error():
    drive = next(f"{letter}:\\" for letter in "QRSTUVW" if not os.path.exists(f"{letter}:\\"))
    with pytest.raises(OSError):
        paths.private_dir(f"{drive}bus")
