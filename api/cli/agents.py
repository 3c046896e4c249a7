"""From the config's `[agents.NAME]` tables to the agents that `peerbus serve` runs."""

from __future__ import annotations

import os
import pkgutil
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from peerbus.actors.config_file import ConfigFile
from peerbus.actors.domain import checks, config
from peerbus.actors.domain.errors import shown
from peerbus.cli import output
from peerbus.green_threads import refuse_gevent
from peerbus.runners.errors import describe
from peerbus.runners.per_session import PerSession
from peerbus.runners.with_policy import Agent
from peerbus.runners.with_policy import agent as with_policy


def folders(home: str) -> list[str]:
    """Where agents' modules are looked for, ahead of the installed ones."""
    return [os.getcwd(), home]


def load(home: str, file: ConfigFile) -> dict[str, Agent]:
    sys.path[:0] = folders(home)
    agents = {}
    for name, table in file.config.agents.items():
        with config.located(f"{file.path}: [agents.{name}]"):
            agent = acp(home, table) if "acp" in table else _python(home, table["python"])
            policy = {key: table[key] for key in config.POLICY_KEYS if key in table}
            if "takes" in policy:
                policy["takes"] = _imported(home, policy["takes"])
            agents[name] = with_policy(agent, **policy) if policy else agent
    return agents


def acp(home: str, table: Mapping[str, Any]) -> Agent:
    """Starts nothing. Like every relative path of the config, the program's starts at the home."""
    from peerbus.agents.acp import acp_agent

    options = {key: value for key, value in table.items() if key not in config.POLICY_KEYS}
    program, *arguments = options.pop("acp")
    if os.path.dirname(program):
        program = os.path.join(home, os.path.expanduser(program))
    return acp_agent([program, *arguments], **options)


def _imported(home: str, target: str) -> Any:
    try:
        return pkgutil.resolve_name(target)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        # From the first module body on, the frames are the user's own code.
        first = next((at for at, frame in enumerate(frames) if frame.name == "<module>"), None)
        if first is not None:
            output.note("".join(traceback.format_list(frames[first:])).rstrip())
        missing = first is None and isinstance(error, ModuleNotFoundError)
        where = f"; looked in {', '.join(folders(home))} and the installed packages" if missing else ""
        raise checks.invalid(f"{shown(target)} could not be imported: {describe(error)}{where}") from None
    finally:
        refuse_gevent()  # which, if the module has patched, is also why its import failed


def _python(home: str, target: str) -> Agent:
    agent: Agent = _imported(home, target)
    if not (isinstance(agent, PerSession) or callable(agent)):
        if any(base.__module__.startswith("pydantic_ai.agent") for base in type(agent).__mro__):
            raise checks.invalid(f"{shown(target)} needs wrapping in peerbus.agents.pydantic_ai.bus_agent()")
        raise checks.invalid(f"{shown(target)} is {shown(agent)}, not a function or a per_session agent")
    return agent
