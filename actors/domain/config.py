"""The text of `config.toml`, parsed and checked."""

import contextlib
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from peerbus.actors.domain import checks, rules, settings
from peerbus.actors.domain.errors import BusError, shown, suggestion

_AGENT_KEYS = {"python"}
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
    target = agent.get("python")
    if not isinstance(target, str) or not all(target.partition(":")):
        raise checks.invalid(f'python must be "module:function", not {shown(target)}')


def _check_session(id: str, session: Mapping[str, Any], agents: Mapping[str, object]) -> None:
    checks.session_id(id)
    for key, limit in (("agent", checks.MAX_LABEL), ("title", checks.MAX_LABEL), ("cwd", checks.MAX_PATH)):
        if key in session:
            checks.label(session[key], key, limit)
    if "agent" in session and session["agent"] not in agents:
        raise checks.invalid(f"no agent {shown(session['agent'])}; {suggestion(session['agent'], agents)}")
    checks.pack(session.get("settings"), "settings", checks.MAX_SETTINGS_BYTES)
