"""Under gevent's monkey patches a host works, or says why it cannot."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
from gevent import monkey
monkey.patch_all({options})
import peerbus
try:
    with peerbus.open_host_sync(sys.argv[1], agents={{"shout": lambda turn: turn.text.upper()}}) as host:
        host.session("worker", agent="shout")
        print(host.ask("worker", "hello").text)
except peerbus.BusError as error:
    print(error.message)
"""


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("", "gevent has patched"),
        ("thread=False", "gevent has patched"),
        ("select=False", "gevent has patched"),
        ("thread=False, select=False", "HELLO"),
    ],
)
def test_a_host_is_refused_unless_threads_and_select_are_left_alone(home, options, said):
    done = subprocess.run([sys.executable, "-c", PROGRAM.format(options=options), home], capture_output=True, text=True)
    assert said in done.stdout
    assert done.stderr == ""
