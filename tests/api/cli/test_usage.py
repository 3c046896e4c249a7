"""Parsing, help, and what commands do where there is no bus."""

import json
import os
import re
from pathlib import Path

import pytest

from peerbus.cli.main import COMMANDS, main

DOCS = Path(__file__).parents[3] / "docs" / "cli.md"


def usage(capfd, *words):
    with pytest.raises(SystemExit) as caught:
        main(words)
    return caught.value.code, "".join(capfd.readouterr())


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_is_in_the_manual_with_its_options(name, capfd):
    code, text = usage(capfd, name, "--help")
    assert code == 0
    assert text.startswith(f"usage: peerbus {name} ")
    assert "--home" in text
    assert re.search(rf"^  {name} ", usage(capfd, "--help")[1], re.MULTILINE)
    manual = DOCS.read_text()
    assert re.search(rf"`(peerbus )?{name}\b", manual)
    assert [option for option in re.findall(r"--[a-z-]+", text) if option not in manual] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sned"], "did you mean 'send'?"),
        (["send", "a"], "required: TEXT"),
        (["send", "a", "two", "words"], "unrecognized arguments: words"),
        (["send", "a", "b", "--mode", "shout"], "invalid choice"),
        (["ask", "a", "b", "--timeout", "nan"], "expected seconds"),
        (["wait", "--timeout=-1"], "expected seconds"),
        (["log", "-n", "many"], "whole number"),
        (["id", "--home", ""], "--home: it is empty"),
        (["wait", "--ask-id", ""], "--ask-id: it is empty"),
        (["allow", "a"], "either SENDER and TARGET"),
        (["allow", "a", "b", "--workspace", "."], "either SENDER and TARGET"),
        (["allow", "cli", "worker-*"], "[[allow]] rule"),
        (["new", "--settings", "[1]"], "JSON object"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(words, message, capfd):
    code, text = usage(capfd, *words)
    assert code == 2
    assert message in text


@pytest.mark.parametrize(
    ("words", "code"),
    [
        *(
            (name, 0)
            for name in ("id", "roster", "sessions", "top", "log", "doctor", "stop", "status m1", "grants cli")
        ),
        *((name, 1) for name in ("delete x", "allow cli x", "reply yes", "new --agent x")),
    ],
)
def test_what_only_reads_or_is_refused_creates_no_home(words, code, home):
    assert main([*words.split(), "--home", str(home)]) == code
    assert not home.exists()


def test_the_home_is_the_option_or_the_variable_or_under_the_users_folder(tmp_path, monkeypatch, capfd):
    def written(*words):
        assert main([*words, "--json"]) == 0
        return Path(json.loads(capfd.readouterr().out)["path"]).parent

    user = Path(os.environ["HOME"])
    assert written("init") == user / ".peerbus"
    monkeypatch.setenv("PEERBUS_HOME", str(tmp_path / "named"))
    assert written("init") == tmp_path / "named"
    assert written("init", "--home", "~/after") == user / "after"
    assert written("--home", "~/before", "init") == user / "before"


def test_a_home_that_is_a_file_is_refused(cli):
    cli.home.write_text("mine")
    for words in (["init"], ["send", "a", "b"], ["serve"]):
        assert "is not a folder" in cli.run(*words, code=1)[1]
    assert "is not a folder" in cli("doctor", code=1)
    assert cli.home.read_text() == "mine"
