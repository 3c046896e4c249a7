"""Commands in unusual surroundings: broken streams, odd encodings, containers, a full disk and a sandbox."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from peerbus.supervision import processes
from tests.api.cli.support import COMMAND
from tests.polling import until
from tests.signals import suspend

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, or a locale that sets the encoding")

# What a sandbox's filter of system calls does to a process.
WITHOUT_SOCKETS = [
    sys.executable,
    "-c",
    """
import errno, os, runpy, sys
def forbid(event, details):
    if event in ("socket.connect", "socket.bind"):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))
sys.addaudithook(forbid)
runpy.run_module("peerbus", run_name="__main__")
""",
]


def redirected(redirection):
    return ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND]


def unshared(*options):
    """The start of a command line that runs the rest in new namespaces."""
    command = ["unshare", "--map-root-user", *options]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("cannot make namespaces")
    return command


def in_container():
    return [*unshared("--pid", "--kill-child", "--mount-proc"), *COMMAND]


def after_mounts(script, command=COMMAND):
    """The mounts are the command's alone, and end with it."""
    return [*unshared("--mount"), "sh", "-ec", f'{script}\nexec "$@"', "sh", *command]


READ_ONLY = 'mount --bind "$PEERBUS_HOME" "$PEERBUS_HOME"; mount -o remount,bind,ro "$PEERBUS_HOME"'
LOST_OUTPUT = [(">&-", "it is closed"), pytest.param(">/dev/full", "No space left", marks=linux_only)]


@pytest.mark.parametrize(("redirection", "cause"), LOST_OUTPUT)
def test_a_send_whose_report_is_lost_says_that_it_succeeded(cli, server, redirection, cause):
    _, err = cli.run("send", "echo", "once", command=redirected(redirection))
    assert cause in err and "the command itself succeeded" in err
    until(lambda: cli.turns() == ["'once'"])
    cli.run("send", "nobody", "hello", "--json", command=redirected(redirection), code=1)


@pytest.mark.parametrize(("redirection", "cause"), LOST_OUTPUT)
def test_a_command_that_is_run_for_its_output_fails_without_it(cli, server, redirection, cause):
    for words in ("ask echo hello", "id", "sessions", "log --json", "top", "doctor", "--help", "--version"):
        _, err = cli.run(*words.split(), command=redirected(redirection), code=1)
        assert f"standard output could not be written ({cause}" in err
        assert "Exception ignored" not in err


def test_serve_runs_with_every_stream_closed(cli):
    cli.configure()
    server = cli.start("serve", "--json", command=redirected("<&- >&- 2>&-"))
    until(lambda: len(cli.json("sessions", "--live")["sessions"]) == 3)
    assert cli("ask", "echo", "hello") == "hello"
    cli("stop")
    cli.finish(server)


def test_closed_input_is_empty_and_a_closed_error_stream_changes_no_exit_code(cli):
    assert cli.refusal("send", "cli", "-", command=redirected("<&-")) == "invalid-text"
    assert cli.run("sned", command=redirected("2>&-"), code=2) == ("", "")


def test_a_long_answer_waits_for_room_in_a_non_blocking_pipe(cli, server):
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    filler = os.write(sink, bytes(1 << 20))
    asking = cli.start("ask", "echo", "x" * 100_000, stdout=sink)
    os.close(sink)
    with open(source, "rb") as pipe:
        assert pipe.read()[filler:] == b"x" * 100_000 + b"\n"
    cli.finish(asking)


def test_an_argument_that_cannot_be_decoded_is_refused_by_name(cli, server):
    bad = b"caf\xe9"
    for words in (
        ["send", bad, "hello"],
        ["ask", "echo", bad],
        ["send", "echo", "hello", "--key", bad],
        ["id", "--as", bad],
        ["log", bad],
        ["new", "--title", bad],
        ["init", "--home", bad],
    ):
        assert "caf\\xe9' is not UTF-8" in cli.run(*words, code=1, env={"PYTHONUTF8": "1"})[1]
    assert cli.turns() == []


@linux_only
def test_in_an_ascii_locale_texts_and_paths_keep_their_characters(cli):
    cli.home = cli.folder / "büs"
    cli.configure()
    server = cli.start("serve", "--json", env=ASCII)
    assert server.stdout.readline()
    assert cli("ask", "echo", "héllo ☃", env=ASCII) == "héllo ☃"
    assert "héllo ☃" in cli("log", env=ASCII)


def test_top_runs_on_a_terminal_that_takes_only_ascii(cli, server, monkeypatch):
    cli("new", "desk", "--title", "☃")
    cli("send", "desk", "hello")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    with cli.on_terminal("top") as (top, screen, keyboard):
        screen("restart-coordinator")
        os.write(keyboard, b"q")
        assert cli.finish(top)[1] == ""


def test_a_serve_in_a_container_is_known_by_its_pid_outside(cli):
    cli.configure()
    container = cli.start("serve", "--json", command=in_container())
    assert json.loads(container.stdout.readline())["pid"] == 1
    (server,) = psutil.Process(container.pid).children()
    server.suspend()
    until(lambda: server.status() == psutil.STATUS_STOPPED)
    (finding,) = cli.json("doctor", code=1)["findings"]
    assert f"kill -CONT {server.pid}`" in finding["fix"]
    server.resume()
    assert cli.json("stop") == {"stopped": True, "pid": server.pid}
    assert processes.is_gone(server.pid)


def test_from_a_container_a_serve_with_the_same_pid_in_another_is_stopped(cli):
    cli.configure()
    container = cli.start("serve", "--json", command=in_container())
    assert container.stdout.readline()
    assert cli.json("doctor", command=in_container())["findings"] == []
    assert "(pid 1 in its own pid namespace)" in cli.run("serve", command=in_container(), code=1)[1]
    assert cli.json("stop", command=in_container()) == {"stopped": True, "pid": None}
    cli.finish(container)


def test_from_a_container_a_suspended_serve_outside_is_not_blamed_on_its_agents(cli, server):
    suspend(server)
    (finding,) = cli.json("doctor", command=in_container(), code=1)["findings"]
    assert "in its own pid namespace) does not answer: it is suspended, " in finding["cause"]


@pytest.mark.parametrize(("hidden", "name"), [(False, "b"), (False, "long" * 30), (True, "b")])
def test_a_home_at_a_second_path_leads_to_the_same_serve(cli, tmp_path_factory, hidden, name):
    """If the first path is `hidden`, the command cannot see it, as from another container."""
    cli.home = tmp_path_factory.mktemp("a")  # short, so that the socket is in the home
    second = tmp_path_factory.mktemp(name)
    cli.configure()
    server = cli.serve()
    hide = f"; mount -t tmpfs none {cli.home}" if hidden else ""
    command = [*after_mounts(f"mount --bind {cli.home} {second}{hide}"), "--home", str(second)]
    assert cli.json("doctor", command=command)["findings"] == []
    assert cli.json("stop", command=command)["stopped"]
    cli.finish(server)


@pytest.mark.parametrize(("filler", "severity"), [("cat /dev/zero", "problem"), ("true", "warning")])
def test_the_doctor_names_a_full_disk_and_does_not_blame_the_store(cli, filler, severity):
    cli("new", "desk")
    script = f"""mkdir small; mount -t tmpfs -o size=4m none small; cp -a "$PEERBUS_HOME" small/bus
        export PEERBUS_HOME=small/bus; {filler} >small/filler || true"""
    first, *others = cli.json("doctor", command=after_mounts(script), code=int(severity == "problem"))["findings"]
    assert (first["check"], first["severity"]) == ("disk", severity)
    assert {finding["fix"] for finding in others} <= {"Fix the problems above first."}


@pytest.mark.parametrize("limits", ["no sockets", "read-only", "both"])
def test_in_a_sandbox_commands_name_it_and_blame_neither_store_nor_host(cli, server, limits):
    command = COMMAND if limits == "read-only" else WITHOUT_SOCKETS
    if limits != "no sockets":
        command = after_mounts(READ_ONLY, command)
    refused = ["wait", "new x"] if limits == "read-only" else ["wait", "send echo hi", "stop", "restart", "top"]
    for words in refused:
        message = cli.json(*words.split(), command=command, code=1)["message"]
        assert "sandbox" in message, words
    first, *others = cli.json("doctor", command=command, code=1)["findings"]
    assert "sandbox" in first["fix"]
    assert {finding["fix"] for finding in others} <= {"Fix the problems above first."}
    assert (server.poll(), cli.turns()) == (None, [])


def test_with_a_read_only_home_a_running_host_still_takes_mail(cli, server):
    assert cli.json("ask", "echo", "hello", command=after_mounts(READ_ONLY))["text"] == "hello"
