"""`peerbus init`, and the config as people save it."""

import os
import re
import stat

import pytest

from peerbus.actors.config_file import ConfigFile
from peerbus.actors.domain import config
from peerbus.actors.domain.settings import FIELDS, Settings
from peerbus.cli.init import template


def uncommented():
    return re.sub(r"^#(?=[a-z\[])", "", template(), flags=re.MULTILINE)


def test_the_written_config_is_private_and_changes_nothing(cli):
    assert cli.json("init")["created"]
    assert stat.S_IMODE(cli.home.stat().st_mode) == 0o700
    assert stat.S_IMODE((cli.home / "config.toml").stat().st_mode) == 0o600
    assert ConfigFile(str(cli.home)).config == config.parse("")


def test_init_never_overwrites(cli):
    cli.configure("not even TOML", "")
    assert not cli.json("init")["created"]
    assert (cli.home / "config.toml").read_text() == "not even TOML\n"


def test_every_setting_is_shown_with_its_real_default():
    shown = config.parse(uncommented()).settings
    assert shown.keys() == FIELDS.keys()
    different = {name for name, value in shown.items() if value != getattr(Settings(), name)}
    assert different == {"allow", *(name for name, field in FIELDS.items() if field.default is None)}


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: text.encode(), id="clean"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), id="CRLF and a byte-order mark"),
    ],
)
def test_the_examples_of_the_written_config_work(cli, save):
    cli.configure()
    (cli.home / "config.toml").write_bytes(save(uncommented()))
    (cli.home / "my_agents.py").write_text(re.search(r"def shout.*", template())[0])
    cli.serve()
    assert cli("ask", "shouter", "hello") == "HELLO"
    assert cli.json("roster")["sessions"][1]["cwd"] == os.path.expanduser("~/project")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wait_timout = 5", "did you mean 'wait_timeout'?"),
        ('[agents.a]\npyhton = "a:b"', "did you mean 'python'?"),
        ("\nwait_timeout = 5 s", "line 2"),
    ],
)
def test_a_mistake_is_named_by_serve_and_by_the_doctor(cli, text, message):
    cli.configure(text, "")
    assert message in cli.run("serve", "--detach", code=1)[1]
    assert message in cli("doctor", code=1)
