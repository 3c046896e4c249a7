"""The text of `config.toml`, parsed and checked."""

import contextlib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from peerbus.actors.domain import checks, rules, settings
from peerbus.actors.domain.errors import BusError, shown, suggestion

# ACP's kinds of tool call.
TOOL_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other")

_ACP_KEYS = {"acp", "env", "permit", "permit_tools", "bus_tools"}
_AGENT_KEYS = {"python", *_ACP_KEYS}
_SESSION_KEYS = {"agent", "title", "cwd", "settings"}


class Config(NamedTuple):
    """`agents` and `sessions` are what `peerbus serve` hosts, each a table by name."""

    settings: Mapping[str, Any]
    agents: Mapping[str, Mapping[str, Any]]
    sessions: Mapping[str, Mapping[str, Any]]


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Make any refusal in the block an `invalid-config` that says where."""
    try:
        yield
    except BusError as error:
        raise BusError("invalid-config", f"{place}: {error.message}") from None


def parse(text: str) -> Config:
    try:
        values = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BusError("invalid-config", f"not valid TOML: {error}") from None
    for key in values.keys() - settings.FIELDS.keys() - {"agents", "sessions"}:
        hint = suggestion(key, [*settings.FIELDS, "agents", "sessions"])
        raise checks.invalid(f"unknown setting {shown(key)}; {hint}")
    agents = _tables(values.pop("agents", {}), "agents", _AGENT_KEYS)
    sessions = _tables(values.pop("sessions", {}), "sessions", _SESSION_KEYS)
    values["allow"] = _rules(values.get("allow", []))
    settings.check(values)
    for name, agent in agents.items():
        with located(f"[agents.{name}]"):
            _check_agent(agent)
    for id, session in sessions.items():
        with located(f"[sessions.{id}]"):
            _check_session(id, session, agents)
    return Config(values, agents, sessions)


def _rules(tables: object) -> list[rules.Rule]:
    if not isinstance(tables, list):
        raise checks.invalid("each rule is an [[allow]] table, with double brackets")
    found = []
    for number, table in enumerate(tables, 1):
        with located(f"[[allow]] number {number}"):
            found.append(rules.from_table(table))
    return found


def _tables(tables: object, section: str, keys: set[str]) -> dict[str, dict[str, Any]]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise checks.invalid(f"{section} must be tables, each headed [{section}.NAME]")
    for name, table in tables.items():
        for key in table.keys() - keys:
            hint = "settings go above the first table" if key in settings.FIELDS else suggestion(key, keys)
            raise checks.invalid(f"unknown key {shown(key)} in {shown(f'[{section}.{name}]')}; {hint}")
    return tables


def _check_agent(agent: Mapping[str, Any]) -> None:
    if ("python" in agent) == ("acp" in agent):
        raise checks.invalid('give exactly one of python = "module:function" and acp = ["program", "argument"]')
    if "acp" in agent:
        check_acp(agent)
        return
    for key in agent.keys() & _ACP_KEYS:
        raise checks.invalid(f"{key} is for an acp agent, and this is a python one")
    target = agent["python"]
    if not isinstance(target, str) or not all(target.partition(":")):
        raise checks.invalid(f'python must be "module:function", not {shown(target)}')


def check_acp(agent: Mapping[str, Any]) -> None:
    """No error shows a value of the command or the environment, which may be secret."""
    command, env = agent["acp"], agent.get("env", {})
    if not settings.is_command(command) or not command[0] or "\0" in "".join(command):
        raise checks.invalid('acp must be a command as a list of strings, such as ["gemini", "--acp"]')
    if not isinstance(env, Mapping):
        raise checks.invalid('env must be a table, such as { NAME = "value" }')
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str)) or not name or "=" in name or "\0" in name + value:
            raise checks.invalid(f"env: {shown(name)} must be a variable's name, and its value a string")
    for kind in _words(agent, "permit"):
        if kind not in (*TOOL_KINDS, "*"):
            raise checks.invalid(f"permit: there is no kind of tool {shown(kind)}; {suggestion(kind, TOOL_KINDS)}")
    for tool in _words(agent, "permit_tools"):
        if not tool or "*" in tool[:-1]:
            raise checks.invalid(f"permit_tools: {shown(tool)} must be a tool's name, or a prefix ending in *")
    checks.flag(agent.get("bus_tools", True), "bus_tools")


def _words(table: Mapping[str, Any], key: str) -> Sequence[str]:
    words = table.get(key, ())
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise checks.invalid(f"{key} must be a list of strings, not {shown(words)}")
    return words


def _check_session(id: str, session: Mapping[str, Any], agents: Mapping[str, object]) -> None:
    checks.session_id(id)
    for key, limit in (("agent", checks.MAX_LABEL), ("title", checks.MAX_LABEL), ("cwd", checks.MAX_PATH)):
        if key in session:
            checks.label(session[key], key, limit)
    if "agent" in session and session["agent"] not in agents:
        raise checks.invalid(f"no agent {shown(session['agent'])}; {suggestion(session['agent'], agents)}")
    checks.pack(session.get("settings"), "settings", checks.MAX_SETTINGS_BYTES)
