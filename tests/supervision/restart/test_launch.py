import os
import subprocess
import sys

import pytest

from peerbus.supervision.restart import Options, RestartRefused, other_process, request_restart, this_process
from peerbus.supervision.restart.interpreter import program
from tests.supervision.restart.rig import Rig

ATTEMPT = """
import multiprocessing, os
from peerbus.supervision import restart
def attempt(command=None):
    try: restart.this_process(command); print("accepted", flush=True)
    except restart.RestartRefused as refusal: print(refusal.code, flush=True)

"""


@pytest.mark.parametrize(
    ("arguments", "code", "verdict"),
    [
        (["main.py"], "attempt()", "accepted"),
        (["-c", ATTEMPT + "attempt()"], "", "accepted"),
        ([], "attempt()", "unsupported"),
        (["-u", "-", "main.py"], "attempt()", "unsupported"),
        (["/dev/stdin"], "attempt()", "unsupported"),
        (["-i"], "attempt()", "unsupported"),
        (["-"], "attempt(['true'])", "accepted"),
        (["main.py"], "attempt(['no-such-program'])", "precheck-failed"),
        (["main.py"], "os.unlink('main.py'); attempt()", "precheck-failed"),
        (["main.py"], "os.wait() if os.fork() else attempt()", "unsupported"),
        (
            ["main.py"],
            "if __name__ == '__main__': multiprocessing.get_context('spawn').Process(target=attempt).start()",
            "unsupported",
        ),
    ],
)
def test_what_can_be_relaunched(rig: Rig, arguments: list[str], code: str, verdict: str) -> None:
    source = f"{ATTEMPT}{code}\n"
    (rig.app / "main.py").write_text(source)
    process = rig.run(sys.executable, *arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.communicate(source.encode())[0].decode().strip() == verdict


def test_other_platforms_are_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(sys, "platform", "win32")
    for attempt in (this_process, lambda: other_process(os.getpid())):
        with pytest.raises(RestartRefused, match="Linux and macOS"):
            attempt()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (Options(mode="exec"), "unsupported"),
        (Options(health_url="file:///tmp/x"), "precheck-failed"),
        (Options(health_url="http://127.0.0.1:port/"), "precheck-failed"),
    ],
)
def test_a_refusal_leaves_no_trace(rig: Rig, options: Options, code: str) -> None:
    launch = other_process(rig.run("sleep", "600").pid, ["true"])
    with pytest.raises(RestartRefused) as refusal:
        request_restart(rig.journal, launch, options, restart_id="r1", app="app", session_id="b")
    assert refusal.value.code == code
    assert not os.path.exists(rig.journal.home)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-u -X dev -Werror app.py -m x", "app.py"),
        ("-um app", "-m"),
        ("-mapp", "-m"),
        ("-Wmodule -Xutf8", "-"),
        ("--check-hash-based-pycs never -- -odd.py", "-odd.py"),
    ],
)
def test_the_program_is_found_among_the_interpreters_options(arguments: str, expected: str) -> None:
    assert program(arguments.split()) == expected
