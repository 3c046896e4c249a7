"""Whole restarts, with real processes."""

import http.server
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from peerbus.supervision import processes
from peerbus.supervision.restart import (
    Options,
    Phase,
    RestartRefused,
    other_process,
    report_in,
    request_restart,
)
from peerbus.supervision.restart.detach import start_helper
from peerbus.supervision.restart.plan import Plan
from tests.supervision.restart.rig import Rig, free_port, until

both_modes = pytest.mark.parametrize("mode", ["spawn", "exec"])
IMPATIENT = {"drain_timeout": 0.2, "leave_timeout": 0.3}


@pytest.fixture
def stranger() -> Iterator[str]:
    """A server that answers ``/N`` with status N."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(int(self.path[1:]))
            self.send_header("Location", "/200")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@both_modes
def test_a_host_comes_back_on_its_port_and_continues_once(rig: Rig, mode: str) -> None:
    rig.environment["PORT"] = str(free_port())
    rig.script({"restart": {"mode": mode}})
    old = rig.run()
    new = rig.await_event("idle")["pid"]
    [record] = rig.records()
    assert (record.phase, record.old_pid, record.new_pid, record.attempts) == ("consumed", old.pid, new, 1)
    assert (new == old.pid) is (mode == "exec")
    assert old.poll() == (None if mode == "exec" else 0)
    assert (rig.root / "unflushed").read_text() == "last words\n"
    assert (rig.root / "output").read_text() == "starting\n" * 2
    until(lambda: processes.is_gone(record.helper_pid))
    assert psutil.Process(new).children() == []

    lines = rig.log().splitlines()
    assert all(record.restart_id in line for line in lines)
    for fact in (f"pid {old.pid} is leaving", f"pid {new} is healthy", "session b went on"):
        assert any(fact in line for line in lines)

    rig.kill(new)
    rig.run()
    rig.await_event("idle", 2)
    assert len(rig.events("continuation")) == 1


@both_modes
@pytest.mark.parametrize("program", [["-m", "stand_in"], ["./stand_in.py"]])
def test_the_successor_is_the_same_after_a_chdir_and_restarts_again(
    rig: Rig, mode: str, program: list
) -> None:
    rig.environment |= {"PYTHONPATH": "lib:lib/", "ODD": "a=b c"}
    rig.script(*[{"chdir": True, "restart": {"mode": mode}}] * 2)
    rig.run(sys.executable, "-X", "utf8", *program, "two words", "", "\udcff")
    rig.await_event("idle")
    starts = [{**event, "pid": 0} for event in rig.events("start")]
    assert starts == [starts[0]] * 3
    assert [record.phase for record in rig.records()] == ["consumed"] * 2
    first, _, last = (set(event["child_environment"]) for event in rig.events("up"))
    assert last == first - {"ADDED_LATER=by the application"}


def test_an_agent_that_always_restarts_is_stopped(rig: Rig) -> None:
    rig.script(*[{"restart": {"max_chain": 2}}] * 9)
    rig.run()
    assert rig.await_event("refused")["code"] == "limit"
    assert [(record.chain, record.mode) for record in rig.records()] == [(n, "spawn") for n in range(3)]


def test_the_cooldown_outlives_the_host(rig: Rig) -> None:
    rig.script(*[{"restart": {"cooldown": 600}}] * 2)
    rig.run()
    assert rig.await_event("refused")["code"] == "cooldown"
    assert len(rig.records()) == 1


def test_of_two_requests_at_once_one_is_accepted(rig: Rig) -> None:
    launch = other_process(rig.run("sleep", "600").pid, ["true"])
    outcomes = []

    def ask() -> None:
        try:
            outcomes.append(request_restart(rig.journal, launch, Options(), app="app", session_id="b"))
        except RestartRefused as refusal:
            outcomes.append(refusal.code)

    threads = [threading.Thread(target=ask) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    ask()
    assert outcomes.count("in-progress") == 2
    assert rig.journal.active() == rig.records()[0]


@pytest.mark.parametrize(("manner", "last_signal"), [("blocked", signal.SIGTERM), ("deaf", signal.SIGKILL)])
def test_the_helper_stops_a_host_that_hangs(rig: Rig, manner: str, last_signal: int) -> None:
    rig.script({"restart": {"mode": "spawn", **IMPATIENT, "leave_timeout": 1}, "leave": manner})
    old = rig.run()
    rig.await_event("continuation")
    assert old.wait() == -last_signal


@pytest.mark.parametrize("manner", ["blocked", "deaf", "thread", "atexit"])
def test_the_watchdog_replaces_a_host_that_hangs(rig: Rig, manner: str) -> None:
    rig.environment["PORT"] = str(free_port())
    rig.script({"restart": {"mode": "exec", **IMPATIENT}, "leave": manner})
    old = rig.run()
    assert rig.await_event("continuation")["pid"] == old.pid
    assert rig.events("sigterm") == []
    if manner != "atexit":
        assert (rig.root / "unflushed").read_text() == "last words\n"


def test_a_reused_pid_is_never_signalled(rig: Rig) -> None:
    bystander = rig.run("sleep", "600")
    launch = other_process(bystander.pid, ["true"])
    launch = replace(launch, host=replace(launch.host, started=launch.host.started - 60))
    request_restart(rig.journal, launch, Options(**IMPATIENT), app="app", session_id="b")
    record = rig.await_phase(Phase.FAILED)
    assert "no signal" in record.reason
    assert record.new_pid is None
    assert bystander.poll() is None


@both_modes
def test_a_broken_successor_is_recorded_and_not_retried(rig: Rig, mode: str) -> None:
    rig.script({"restart": {"mode": mode}}, {"raise": "'broken' + ' code'"}, {"restart": {"mode": mode}})
    rig.run()
    record = rig.await_phase(Phase.FAILED)
    assert "RuntimeError: broken code" in record.output
    until(lambda: processes.is_gone(record.helper_pid))
    assert len(rig.events("start")) == 2
    rig.run()
    assert "exited" in rig.await_event("told")["reason"]
    rig.await_event("continuation")


@both_modes
def test_a_program_that_vanishes_at_the_last_moment_fails_the_restart(rig: Rig, mode: str) -> None:
    program = shutil.copy(shutil.which("true"), rig.app / "program")
    rig.script({"restart": {"mode": mode, "command": ["./program"]}, "pause": "restarting"})
    rig.run()
    rig.await_event("restarting")
    os.unlink(program)
    rig.resume("restarting")
    assert "could not be started" in rig.await_phase(Phase.FAILED).reason


@pytest.mark.parametrize("line", ['"$0" stand_in.py; true', '"$0" stand_in.py &'])
def test_a_restart_command_may_wrap_the_host(rig: Rig, line: str) -> None:
    rig.script({"restart": {"command": ["sh", "-c", line, sys.executable]}})
    rig.run()
    assert rig.await_event("continuation")["pid"] == rig.records()[0].new_pid


def test_a_stranger_on_the_health_url_is_not_health(rig: Rig, stranger: str) -> None:
    rig.script({"restart": {"health_url": f"{stranger}/200", "start_timeout": 1}}, {"silent": True})
    rig.run()
    assert "did not report in" in rig.await_phase(Phase.FAILED).reason
    rig.await_event("hanging")


@pytest.mark.parametrize(("status", "healthy"), [(204, None), (401, [401])])
def test_the_health_url_is_asked_without_a_proxy(rig: Rig, stranger: str, status: int, healthy: list) -> None:
    rig.environment["http_proxy"] = f"{stranger}/500"
    statuses = {"healthy_statuses": healthy} if healthy else {}
    rig.script({"restart": {"health_url": f"{stranger}/{status}", **statuses}})
    rig.run()
    rig.await_event("continuation")


def test_reporting_in_is_not_health_while_the_url_disagrees(rig: Rig, stranger: str) -> None:
    rig.script({"restart": {"health_url": f"{stranger}/302", "start_timeout": 3}})
    rig.run()
    assert "gave 302" in rig.await_event("told")["reason"]


def test_a_second_helper_does_nothing(rig: Rig) -> None:
    rig.script({"restart": {}, "pause": "scheduled"})
    host = rig.run()
    rig.await_event("scheduled")
    plan = Plan(other_process(host.pid), Options(**IMPATIENT), {})
    for event in ("scheduled", "idle"):
        rig.await_event(event)
        [record] = rig.records()
        assert "another helper" in start_helper(rig.journal.home, record.restart_id, plan)
        assert rig.records() == [record]
        rig.resume("scheduled")
    assert len(rig.events("start")) == 2


def test_a_helper_that_cannot_start_is_a_refusal_without_a_cooldown(rig: Rig, monkeypatch) -> None:
    launch = other_process(rig.run("sleep", "600").pid, ["true"])
    with monkeypatch.context() as patch, pytest.raises(RestartRefused, match="did not start"):
        patch.setattr(sys, "executable", shutil.which("false"))
        request_restart(rig.journal, launch, Options(), app="app", session_id="b")
    assert rig.journal.unsettled("app") == []
    request_restart(rig.journal, launch, Options(), app="app", session_id="b")


def test_the_helper_loads_nothing_of_the_application(rig: Rig) -> None:
    rig.environment["PYTHONPATH"] = str(rig.app)
    rig.script({"restart": {}, "pause": "up"})
    rig.run()
    rig.await_event("up")
    trap = f"import sys\nif 'boot.py' in str(sys.orig_argv): open({str(rig.root / 'trap')!r}, 'w')"
    for name in ("sitecustomize", "psutil", "fasteners", "peerbus", "json"):
        (rig.app / f"{name}.py").write_text(trap)
    rig.resume("up")
    assert rig.await_phase(Phase.FAILED).new_pid  # The successor does load them, and breaks.
    assert not (rig.root / "trap").exists()


@both_modes
def test_a_host_stays_up_if_its_helper_has_died(rig: Rig, mode: str) -> None:
    rig.script({"restart": {"mode": mode}, "pause": "scheduled"})
    rig.run()
    rig.await_event("scheduled")
    rig.kill(rig.records()[0].helper_pid)
    rig.resume("scheduled")
    rig.await_event("stayed")
    assert "helper died" in rig.await_phase(Phase.FAILED).reason


@both_modes
def test_a_cancelled_restart_lets_the_host_exit_for_good(rig: Rig, mode: str) -> None:
    rig.script({"restart": {"mode": mode}, "leave": "cancel"})
    assert rig.run().wait() == 0
    until(lambda: processes.is_gone(rig.records()[0].helper_pid))
    assert len(rig.events("start")) == 1


@pytest.mark.parametrize(
    ("mode", "phase", "helper_too", "end", "continuations"),
    [
        ("spawn", "scheduled", False, Phase.CONSUMED, 1),
        ("spawn", "restarting", False, Phase.CONSUMED, 1),
        ("spawn", "scheduled", True, Phase.FAILED, 0),
        ("spawn", "restarting", True, Phase.FAILED, 0),
        ("exec", "scheduled", False, Phase.FAILED, 0),
        ("exec", "restarting", False, Phase.FAILED, 0),
        ("spawn", "ready", False, Phase.CONSUMED, 1),
        ("spawn", "delivering", False, Phase.DELIVERY_UNCERTAIN, 1),
    ],
)
def test_a_host_killed_in_any_phase_never_continues_twice(
    rig: Rig, mode: str, phase: str, helper_too: bool, end: Phase, continuations: int
) -> None:
    early = phase in ("scheduled", "restarting")
    rig.script({"restart": {"mode": mode}, "pause": early and phase}, {"pause": not early and phase})
    rig.run()
    victim = rig.await_event(phase)["pid"]
    record = rig.await_phase(Phase(phase))
    if helper_too:
        rig.kill(record.helper_pid)
    rig.kill(victim)
    if early and end is Phase.CONSUMED:
        rig.kill(rig.await_event("idle")["pid"])
    idle = len(rig.events("idle"))
    rig.run()
    rig.await_event("idle", idle + 1)
    assert rig.records()[0].phase is end
    assert len(rig.events("continuation")) == continuations
    assert len(rig.events("told")) == (end is Phase.FAILED)


@pytest.mark.parametrize("destination", ["home/serve.log", "elsewhere.log", None])
def test_no_secret_reaches_a_file_in_the_home(rig: Rig, destination: str | None) -> None:
    rig.environment["API_KEY"] = "Zq7-from-the-environment"
    rig.script({"restart": {}, "pause": "scheduled"}, {"raise": "(os.environ['API_KEY'], sys.argv)"})
    (rig.root / "home").mkdir()
    with open(rig.root / destination if destination else os.devnull, "ab") as output:
        rig.run(sys.executable, "stand_in.py", "--token=Zq7-an-argument", stdout=output, stderr=output)
    rig.await_event("scheduled")
    helper = rig.records()[0].helper_pid
    assert "Zq7" not in str([processes.command_line(helper), processes.initial_environment(helper)])
    rig.resume("scheduled")
    assert "RuntimeError: ('$API_KEY', " in rig.await_phase(Phase.FAILED).output
    until(lambda: processes.is_gone(helper))
    for path in (rig.root / "home").rglob("*"):
        assert path.is_dir() or b"Zq7" not in path.read_bytes()


def test_output_that_took_the_detour_outlives_the_helper(rig: Rig) -> None:
    rig.script({"restart": {}}, {"restart": {}}, {"pause": "up"})
    log = rig.root / "home" / "serve.log"
    log.parent.mkdir()
    with open(log, "ab") as output:
        rig.run(stdout=output, stderr=output)
    rig.await_event("up", 3)
    until(lambda: all(processes.is_gone(record.helper_pid) for record in rig.records()))
    rig.resume("up")
    rig.await_event("idle")
    assert log.read_text() == "starting\n" * 3 + "still heard\n"


def test_a_foreign_host_is_restarted_twice(rig: Rig) -> None:
    script = """echo '{"event": "start", "pid": '$$', "seen": "'"$1 $RIG $(pwd -P)"'"}' >>"$RIG/events"
echo up; while :; do sleep 0.05; done"""
    log = rig.root / "home" / "foreign.log"
    log.parent.mkdir()
    with open(log, "ab") as output:
        rig.run("sh", "-c", script, "sh", "two words", stdout=output, stderr=output)
    for count in (1, 2):
        launch = other_process(rig.await_event("start", count)["pid"])
        until(lambda count=count: log.read_text() == "up\n" * count)
        departure = request_restart(rig.journal, launch, Options(cooldown=0), app="dsh", session_id="b")
        assert departure.leave()
        assert report_in(rig.journal, "dsh", host_pid=launch.host.pid) is None
        processes.send_signal(launch.host, signal.SIGTERM)
        new = rig.await_event("start", count + 1)["pid"]
        assert report_in(rig.journal, "another", host_pid=new) is None
        assert report_in(rig.journal, "dsh", host_pid=new)
        record = rig.journal.wait(departure.record.restart_id, 60)
        assert (record.phase, record.new_pid) == (Phase.READY, new)
    assert {event["seen"] for event in rig.events("start")} == {f"two words {rig.root} {rig.app}"}
    until(lambda: log.read_text() == "up\n" * 3)
    rig.kill(new)
    until(lambda: all(processes.is_gone(record.helper_pid) for record in rig.records()))


def test_a_host_in_a_terminal_keeps_it(rig: Rig) -> None:
    rig.script({"restart": {}})
    master, terminal = os.openpty()
    with open(master, "rb"), open(terminal, "rb"):
        old = rig.run(stdin=terminal, stdout=terminal, stderr=terminal)
        assert rig.await_event("continuation")["pid"] == old.pid
        assert [event["terminal"] for event in rig.events("start")] == [True, True]


def test_under_supervisord_one_host_runs_afterwards(rig: Rig) -> None:
    pytest.importorskip("supervisor")
    rig.script({"restart": {}})
    (rig.app / "s.conf").write_text(
        f"[supervisord]\nnodaemon=true\nchildlogdir={rig.root}\n"
        f"[program:host]\ncommand={sys.executable} stand_in.py\nautorestart=true\n"
    )
    manager = rig.run(sys.executable, "-m", "supervisor.supervisord", "-c", "s.conf")
    host = rig.await_event("idle")["pid"]
    assert [event["pid"] for event in rig.events("start")] == [host, host]
    assert [child.pid for child in psutil.Process(manager.pid).children(recursive=True)] == [host]
    assert len(rig.events("continuation")) == 1


def test_as_pid_1_the_host_stays_in_place_and_reaps_its_helper(rig: Rig) -> None:
    namespace = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a pid namespace")
    rig.script({"restart": {}})
    outer = rig.run(*namespace, sys.executable, "stand_in.py")
    try:
        assert rig.await_event("idle")["pid"] == 1
        assert rig.records()[0].phase is Phase.CONSUMED
        until(lambda: len(psutil.Process(outer.pid).children(recursive=True)) == 1)
    finally:  # The pids in these files mean nothing outside the namespace.
        (rig.root / "events").write_text("")
        shutil.rmtree(rig.journal.home, ignore_errors=True)


@both_modes
def test_uvicorn_is_restarted_although_it_raises_sigterm_again(rig: Rig, mode: str) -> None:
    pytest.importorskip("uvicorn")
    port = free_port()
    rig.environment |= {"MODE": mode, "URL": f"http://127.0.0.1:{port}/"}
    shutil.copy(Path(__file__).with_name("stand_in_asgi.py"), rig.app)
    old = rig.run(sys.executable, "-m", "uvicorn", "stand_in_asgi:app", "--port", str(port))
    record = rig.await_phase(Phase.READY)
    assert (record.new_pid == old.pid) is (mode == "exec")
    successor = processes.identify(record.new_pid)
    assert processes.send_signal(successor, signal.SIGTERM)  # It must not have inherited a blocked signal.
    until(lambda: processes.is_gone(record.new_pid))
