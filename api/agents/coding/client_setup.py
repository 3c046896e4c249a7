"""What `install`, `uninstall` and `doctor` do alike for Claude Code and Codex."""

from __future__ import annotations

import importlib.util
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from peerbus import BusError
from peerbus.adapter import Finding, Installer, Report
from peerbus.agents.coding.settings_file import SettingsFile, save

SERVER = "peerbus"
HOOK_TIMEOUT = 10  # seconds; a hook ends itself well before

# Clients run this in the user's repository, whose files and PYTHONPATH must not stand in for our modules.
_MODULE = ["-E", "-P", "-m", "peerbus"]


class Launch(NamedTuple):
    """How a client runs peerbus. It passes on little of its environment, so all is spelled out."""

    python: str
    home: str

    def server(self, client: str) -> dict[str, Any]:
        return {"command": self.python, "args": [*_MODULE, "mcp", "--client", client, "--home", self.home]}

    def hook(self, *options: str, timeout: int = HOOK_TIMEOUT) -> dict[str, Any]:
        """With `exec` the hook is the client's own child, which is how it finds that client's server."""
        words = ["exec", self.python, *_MODULE, "hook", *options, "--home", self.home]
        return {"type": "command", "command": shlex.join(words), "timeout": timeout}


def is_our_hook(hook: object) -> bool:
    return isinstance(hook, dict) and f" {shlex.join(_MODULE)} hook " in str(hook.get("command"))


def _without_our_hooks(group: Any) -> Any:
    """None if nothing else is in the group."""
    hooks = group.get("hooks") if isinstance(group, dict) else None
    if not isinstance(hooks, list) or not any(map(is_our_hook, hooks)):
        return group
    theirs = [hook for hook in hooks if not is_our_hook(hook)]
    return {**group, "hooks": theirs} if theirs else None


def set_hooks(file: SettingsFile, wanted: Mapping[str, Any]) -> None:
    """Make our hooks these, one group for each event. A group keeps its place, by which Codex trusts it."""
    for event, groups in {**dict.fromkeys(wanted), **file.get("hooks")}.items():
        if event in wanted or (groups and isinstance(groups, list)):
            kept = [_without_our_hooks(group) for group in file.get("hooks", event, kind=list)]
            if event in wanted:
                kept.insert(kept.index(None) if None in kept else len(kept), wanted[event])
            file.put("hooks", event, value=[group for group in kept if group is not None])


class CodingClient(Installer):
    """Every file is read and checked before the first is written."""

    offers_grant = True
    name: ClassVar[str]
    title: ClassVar[str]
    servers_key: ClassVar[str]
    next_step: ClassVar[str]

    def paths(self) -> tuple[str, str]:
        """The file with the MCP servers, and the one with the hooks."""
        raise NotImplementedError

    def server_options(self) -> dict[str, Any]:
        raise NotImplementedError

    def set_hooks(self, file: SettingsFile, launch: Launch | None) -> None:
        """With no `launch`, take them out."""
        raise NotImplementedError

    def obstacles(self, servers: SettingsFile, hooks: SettingsFile) -> Iterator[Finding]:
        """The client's own settings that keep sound wiring from working."""
        raise NotImplementedError

    def _installed(self, servers: SettingsFile) -> Launch | None:
        match servers.get(self.servers_key, SERVER):
            case {"command": str(python), "args": [*_, "mcp", "--client", self.name, "--home", str(home)]}:
                return Launch(python, home)
        return None

    def _wire(self, servers: SettingsFile, hooks: SettingsFile, launch: Launch) -> None:
        """What the user has added to our server's entry stays."""
        entry = servers.get(self.servers_key, SERVER)
        for key, value in {**launch.server(self.name), **self.server_options()}.items():
            if isinstance(value, dict):
                value = {**servers.get(self.servers_key, SERVER, key), **value}
            if entry.get(key) != value:
                entry[key] = value
        servers.put(self.servers_key, SERVER, value=entry)
        self.set_hooks(hooks, launch)

    def install(self, args: Namespace) -> Report:
        if os.name == "nt":
            raise BusError("invalid-argument", f"{self.title}'s hooks need a POSIX shell; run it and peerbus in WSL")
        if importlib.util.find_spec("mcp") is None:
            raise BusError("invalid-config", "the MCP SDK is missing; in the clone, run: pip install '.[mcp]'")
        servers, hooks = map(SettingsFile, self.paths())
        if servers.get(self.servers_key, SERVER) and self._installed(servers) is None:
            raise servers.damaged(f"it has an MCP server named {SERVER} that this command did not add")
        self._wire(servers, hooks, Launch(sys.executable, args.home))
        changed = save([servers, hooks])
        text = f"Connected {self.title}: {', '.join(changed)}." if changed else f"{self.title} is connected."
        return Report({"client": self.name, "changed": changed}, text, self.next_step)

    def uninstall(self, args: Namespace) -> Report:
        servers, hooks = map(SettingsFile, self.paths())
        if self._installed(servers) is not None:
            servers.put(self.servers_key, SERVER, value={})
        self.set_hooks(hooks, None)
        changed = save([hooks, servers])
        text = f"Disconnected {self.title}: {', '.join(changed)}." if changed else f"{self.title} was not connected."
        return Report({"client": self.name, "changed": changed}, text)

    def findings(self, home: str) -> Iterator[Finding]:
        if not any(map(_mentions_us, self.paths())):
            return
        again = f"Run `peerbus install {self.name}`."
        servers, hooks = map(SettingsFile, self.paths())
        launch = self._installed(servers)
        if launch is None:
            self.set_hooks(hooks, None)
            if hooks.changed:
                yield Finding("problem", f"{self.title} has our hooks, but {servers.path} lacks our server.", again)
            return
        if launch.home != home:
            yield Finding("warning", f"{self.title} is on the bus in {launch.home}, not on this one.", again)
        if not os.access(launch.python, os.X_OK):
            yield Finding("problem", f"{self.title} runs peerbus with {launch.python}, which is gone.", again)
        elif launch.python == sys.executable and importlib.util.find_spec("mcp") is None:
            yield Finding("problem", f"{self.title} needs the MCP SDK.", "In the clone, run `pip install '.[mcp]'`.")
        yield from self.obstacles(servers, hooks)
        self._wire(servers, hooks, launch)
        for file in (servers, hooks):
            if file.changed:
                yield Finding("problem", f"{file.path} lacks part of {self.title}'s wiring, or has an old one.", again)


def _mentions_us(path: str) -> bool:
    """Damage to the settings of a client that we are not in is not ours to report."""
    try:
        with open(path, "rb") as file:
            return SERVER.encode() in file.read()
    except OSError:
        return False
