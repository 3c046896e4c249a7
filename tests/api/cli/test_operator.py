"""The operator's commands, and their refusal in an agent's shell."""

import pytest

from peerbus.cli.main import main
from peerbus.cli.shell import VARIABLES


def statuses(cli):
    return {row["id"]: row["status"] for row in cli.json("sessions")["sessions"]}


def test_a_grant_and_its_revocation_hold_in_a_running_host(cli):
    cli.configure("", '[agents.a]\npython = "cli_agents:echo"\n[sessions.echo]\nagent = "a"')
    cli.serve()
    assert cli.refusal("send", "echo", "one") == "denied"
    assert cli("allow", "cli", "echo") == "cli may write to echo.\n"
    assert cli("ask", "echo", "two") == "two"
    assert cli("grants", "echo").split() == ["SENDER", "TARGET", "SOURCE", "cli", "echo", "grant"]
    assert cli.json("revoke", "cli", "echo") == {"removed": True, "stillAllowed": False, "note": None}
    assert cli.refusal("send", "echo", "three") == "denied"


def test_a_workspace_grant_covers_sessions_to_come_but_no_subagent(cli):
    assert cli.refusal("allow", "--workspace", "missing") == "invalid-argument"
    assert cli.json("allow", "--workspace", ".")["workspace"] == str(cli.folder)
    fresh = cli("new", "--cwd", ".").strip()
    cli("new", "desk", "--cwd", str(cli.folder))
    cli("new", "helper", "--cwd", ".", "--subagent")
    cli("send", "desk", "hello", "--as", fresh)
    assert cli.refusal("send", "desk", "hello", "--as", "helper") == "denied"


def test_revoke_says_when_the_config_still_allows_the_pair(cli, server):
    assert "a rule in the config still allows" in cli("revoke", "cli", "echo")


def test_a_new_session_is_run_by_serve_with_its_details(cli):
    cli.configure("", '[[allow]]\nfrom = "*"\nto = "*"\n[agents.rich]\npython = "cli_agents:resourceful"')
    assert "did you mean 'rich'?" in cli.run("new", "x", "--agent", "rick", code=1)[1]
    assert cli("new", "x", "--agent", "rich", "--title", "Ex", "--cwd", ".", "--settings", '{"a": 1}') == "x\n"
    cli.serve()
    assert cli("ask", "x", "who?") == f"Ex in {cli.folder} with {{'a': 1}}"
    cli("stop")
    assert (cli.folder / "released").exists()


def test_new_gives_no_agent_to_another_applications_session(cli):
    cli.configure()
    cli("new", "theirs")
    cli.sql("UPDATE sessions SET app = 'editor'")
    assert cli.refusal("new", "theirs", "--agent", "echo") == "unauthorized"


def test_archive_unarchive_and_delete_reach_a_session_that_serve_owns(cli, server):
    cli("archive", "echo")
    assert statuses(cli)["echo"] == "archived"
    assert cli.refusal("send", "echo", "one") == "target-archived"
    cli("unarchive", "echo")
    assert cli("ask", "echo", "two") == "two"
    assert cli.json("delete", "echo") == {"id": "echo", "deleted": True}
    assert cli.refusal("send", "echo", "three") == "unknown-target"
    assert [row["id"] for row in cli.json("sessions", "--live")["sessions"]] == ["deputy", "gated"]


def test_a_dead_hosts_sessions_are_listed_as_stored(cli, server):
    assert statuses(cli)["echo"] == "idle"
    server.kill()
    server.wait()
    assert statuses(cli)["echo"] == "stored"


@pytest.mark.parametrize("variable", VARIABLES)
def test_in_an_agents_shell_the_command_line_is_that_session(variable, cli, monkeypatch, capfd):
    cli("new", "agent-1")
    monkeypatch.setenv("PEERBUS_HOME", str(cli.home))
    monkeypatch.setenv("PEERBUS_SESSION", "of-another-home")
    assert (main(["id"]), main(["grants", "cli", "--json"])) == (0, 0)
    assert capfd.readouterr().out == 'cli\n{"grants": []}\n'
    monkeypatch.setenv(variable, "agent-1")
    assert (main(["id"]), capfd.readouterr().out) == (0, "agent-1\n")
    operators = "allow a b,revoke a b,grants a,sessions,new,cancel a,archive a,unarchive a,delete a,top,log,serve,stop"
    for words in [*operators.split(","), "id --as cli", "roster --as cli", "wait --as cli"]:
        assert main(words.split()) == 1
        assert "(unauthorized): this is the shell of session agent-1" in capfd.readouterr().err


def test_a_relay_acts_as_the_session_of_the_callers_shell(cli, server):
    shell = {"DSH_SESSION_ID": "gated"}
    cli("send", "echo", "hello", env=shell)
    assert cli.refusal("send", "echo", "hello", "--as", "cli", env=shell) == "unauthorized"
    assert cli.sql("SELECT sender_id FROM messages") == [("gated",)]
