"""`peerbus serve` and `stop`, with real processes and real signals."""

import json
import os
import signal
import stat
import sys
from pathlib import Path

import psutil
import pytest

import peerbus
from peerbus.cli.detach import MAX_LOG
from peerbus.supervision import processes
from peerbus.transport import endpoints
from tests.api.cli.support import CONFIG
from tests.polling import until
from tests.signals import suspend

EXAMPLE = Path(__file__).parents[3] / "examples" / "ci_ask.sh"


def agent(target):
    return f'{CONFIG}[agents.extra]\npython = "{target}"\n[sessions.extra]\nagent = "extra"\n'


def read_until(stream, text):
    assert any(text.encode() in line for line in stream)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_running_turn_end(cli, number):
    cli.configure("close_timeout = 60")
    server = cli.serve()
    asking = cli.start("ask", "gated", "gate")
    cli.until_waiting()
    server.send_signal(number)
    read_until(server.stderr, "stopping")
    (cli.folder / "gate").touch()
    assert "Traceback" not in cli.finish(server)[1]
    assert cli.finish(asking) == ("gate, attempt 1", "")
    assert endpoints.discover(str(cli.home)) == []


def test_a_second_ctrl_c_does_not_wait_and_the_turn_runs_again(cli):
    cli.configure("close_timeout = 60")
    server = cli.serve()
    asking = cli.start("ask", "gated", "gate")
    cli.until_waiting()
    server.send_signal(signal.SIGINT)
    read_until(server.stderr, "stopping")
    server.send_signal(signal.SIGINT)
    cli.finish(server, -signal.SIGINT)
    (cli.folder / "gate").touch()
    cli.serve()
    assert cli.finish(asking) == ("gate, attempt 2", "")


def test_an_agent_that_uses_trio_runs_under_trio(cli):
    (cli.folder / "with_trio.py").write_text("import trio\nasync def run(turn):\n await trio.sleep(0)\n return 'ok'")
    cli.configure("", agent("with_trio:run"))
    server = cli.serve()
    assert cli("ask", "extra", "hello") == "ok"
    server.send_signal(signal.SIGINT)
    assert "Traceback" not in cli.finish(server)[1]


def test_a_detached_serve_is_ready_at_once_and_gone_after_stop(cli):
    cli.configure()
    process = cli.detach()
    assert cli.json("send", "echo", "raise \x1b[2J")["targetState"] == "live"
    assert os.getsid(process.pid) == process.pid
    for words in (["serve"], ["serve", "--detach"]):
        assert f"(pid {process.pid}) is running" in cli.run(*words, code=1)[1]
    assert cli.json("stop") == {"stopped": True, "pid": process.pid}
    assert processes.is_gone(process.pid)
    assert cli.json("stop") == {"stopped": False, "pid": None}
    log = cli.home / "logs" / "serve.log"
    assert r"ValueError: raise \x1b[2J" in log.read_text()
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_a_detached_serve_can_be_started_again_by_its_own_command_line(cli):
    cli.configure()
    process = cli.detach()
    command = process.cmdline()
    process.kill()
    until(lambda: processes.is_gone(process.pid))
    again = cli.start(command=command)
    read_until(again.stderr, "ready")
    assert cli("ask", "echo", "back") == "back"


def test_of_serves_that_start_together_exactly_one_stays(cli):
    cli.configure()
    servers = [cli.start("serve", "--json") for _ in range(3)]
    said = [json.loads(server.stdout.readline()) for server in servers]
    assert sorted(line.get("code", "ready") for line in said) == ["ready", "target-busy", "target-busy"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "; looked in"),
        ("1 / 0", 'broken.py", line 1'),
        ("def run(:", "SyntaxError"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("walk = 1", "has no attribute 'run'"),
        ("run = 1", "not a function"),
        ("import gevent.monkey; gevent.monkey.patch_all(); run = str", "gevent has patched"),
    ],
)
def test_a_detached_start_that_fails_shows_the_real_error(cli, source, message):
    if source:
        (cli.folder / "broken.py").write_text(source)
    cli.configure("", agent("broken:run"))
    (cli.home / "logs").mkdir()
    (cli.home / "logs" / "serve.log").write_text("an earlier run\n")
    _, err = cli.finish(cli.start("serve", "--detach"), 1)
    assert message in err
    assert "an earlier run" not in err


def test_sessions_that_cannot_load_are_named_and_the_others_are_served(cli):
    factory = "lambda session: contextlib.nullcontext(lambda turn: 'fine') if os.stat('mended') else None"
    (cli.folder / "flaky.py").write_text(f"import contextlib, os, peerbus; run = peerbus.per_session({factory})")
    first = (
        '[agents.flaky]\npython = "flaky:run"\n[sessions.flaky]\nagent = "flaky"\n[sessions.taken]\nagent = "echo"\n'
    )
    with peerbus.open_host_sync(cli.home, app="other", agents={"own": str}) as host:
        host.session("taken", agent="own")
    cli.configure("", first + CONFIG)
    starting = cli.start("serve", "--detach", "--json")
    out, err = cli.finish(starting)
    cli.adopt(json.loads(out)["pid"])
    assert json.loads(out)["unloaded"].keys() == {"flaky", "taken"}
    assert "without the session flaky" in err and "FileNotFoundError" in err
    assert cli("ask", "echo", "hello") == "hello"
    assert [finding["check"] for finding in cli.json("doctor", code=1)["findings"]] == ["sessions"] * 2

    (cli.folder / "mended").touch()
    assert cli("ask", "flaky", "hello") == "fine"
    (finding,) = cli.json("doctor", code=1)["findings"]
    assert "without the session taken" in finding["cause"]


def test_ctrl_c_during_a_detached_start_leaves_no_process(cli):
    (cli.folder / "slow.py").write_text("import threading; open('importing', 'w').close(); threading.Event().wait()")
    cli.configure("", agent("slow:run"))
    starting = cli.start("serve", "--detach")
    until((cli.folder / "importing").exists)
    (child,) = psutil.Process(starting.pid).children()
    starting.send_signal(signal.SIGINT)
    assert cli.finish(starting, -signal.SIGINT) == ("", "")
    until(lambda: processes.is_gone(child.pid))


def test_what_agents_print_cannot_grow_the_log_without_bound(cli):
    cli.configure("", agent("cli_agents:noisy"))
    cli.detach()
    log = cli.home / "logs" / "serve.log"
    cli("ask", "extra", str(2 * MAX_LOG))
    until(lambda: log.stat().st_size <= MAX_LOG)
    cli("ask", "extra", "3")
    assert log.read_text().endswith("xxx\n")
    assert log.with_suffix(".log.1").stat().st_size == MAX_LOG


def test_serve_exits_with_the_reason_when_its_home_is_moved(cli, server):
    cli.home.rename(cli.folder / "elsewhere")
    _, err = cli.finish(server, 1)
    assert "deleted" in err.splitlines()[-1]
    assert "Traceback" not in err
    assert not cli.home.exists()


def test_stop_signals_no_bystander_that_a_stale_record_names(cli, server):
    bystander = cli.start(command=[sys.executable, "-c", "input()"])
    server.kill()
    server.wait()
    record = cli.home / "hosts" / "0.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"pid": bystander.pid}))
    cli.sql("UPDATE hosts SET pid = ?", bystander.pid)
    assert not cli.json("stop")["stopped"]
    cli.finish(bystander, 0, b"\n")


def test_stop_does_not_claim_to_have_stopped_a_suspended_serve(cli, server):
    suspend(server)
    assert f"(pid {server.pid}) does not answer" in cli.run("stop", "--timeout", "0", code=3)[1]


@pytest.mark.parametrize(
    ("diff", "code", "message"),
    [(b"+++ b/a\n+one\n+two\n-three\n", 0, "Reviewed 2 added lines"), (b"+<<<<<<< HEAD\n", 1, "conflict marker")],
)
def test_the_ci_example_fails_when_its_agent_does_and_cleans_up(cli, diff, code, message):
    scratch = cli.folder / "scratch"
    scratch.mkdir()
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    out, err = cli.run(command=[EXAMPLE], env={"PATH": path, "TMPDIR": str(scratch)}, stdin=diff, code=code)
    assert message in (err if code else out)
    assert "Stopped" in err
    assert os.listdir(scratch) == []


def test_serve_ends_though_an_agent_left_a_thread_running(cli):
    code = "import asyncio, threading\nasync def run(turn):\n await turn.reply('in')\n"
    (cli.folder / "stuck.py").write_text(f"{code} await asyncio.to_thread(threading.Event().wait)")
    cli.configure("close_timeout = 0", agent("stuck:run"))
    server = cli.serve()
    assert cli("ask", "extra", "hello") == "in"
    server.terminate()
    assert "without waiting" in cli.finish(server)[1]
