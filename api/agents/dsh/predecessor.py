"""What dsh-peer-bus, the plugin that peerbus replaces, has left in a DSH home."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import trio

from peerbus import BusError
from peerbus.adapter import ExternalSession, checks, open_adapter_host
from peerbus.agents.dsh.patch_file import PatchFile, inserted

PACKAGE = "dsh-peer-bus"
_BUNDLED_ROWS = ("peer-bus", "peer-bus-invariant")


def read_json(path: Path, *keys: str) -> Any:
    """The value under `keys`, or None if there is no such file or key."""
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise BusError("invalid-config", f"{path} is not valid JSON ({error}); nothing was changed") from None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def bundles(profile: Path) -> list[str]:
    return list(read_json(profile / "package.json", "dsh", "profile", "bundles") or ())


def rows(profile: Path | None, dsh_home: Path) -> dict[str, dict[str, Any]]:
    """Its rows by id, as DSH composes them for one profile (None: for one that has no patches of its own)."""
    bundled = profile is not None and PACKAGE in bundles(profile)
    found: dict[str, dict[str, Any]] = {id: {} for id in _BUNDLED_ROWS if bundled}
    for folder in filter(None, (profile, dsh_home)):
        for patch in PatchFile(folder).theirs:
            for row in inserted(patch):
                if PACKAGE in str(row.get("name")).split("/") and isinstance(row.get("id"), str):
                    found[row["id"]] = dict(row)
            if "insert" not in patch and isinstance(patch.get("id"), str) and patch["id"] in found:
                found[patch["id"]].update(patch)
    return {id: row for id, row in found.items() if row.get("disabled") is not True}


def settings(found: dict[str, dict[str, Any]]) -> dict[str, Any]:
    configs = (row.get("config") for row in found.values())
    return {key: value for config in configs if isinstance(config, dict) for key, value in config.items()}


def grants(dsh_home: Path) -> list[tuple[str, str]]:
    """Sender and target of each `/bus allow`."""
    entries = read_json(dsh_home / "storages" / "peer_bus_allowlist.json", "global", "grants") or ()
    pairs = ((entry.get("from"), entry.get("to")) for entry in entries if isinstance(entry, dict))
    return [(str(a), str(b)) for a, b in pairs if checks.is_session_id(a) and checks.is_session_id(b) and a != b]


def take_over(pairs: list[tuple[str, str]], home: str, app: str) -> int:
    """Grant `pairs` on the bus, once: what the user revokes later stays revoked. Returns how many."""
    done = Path(home, f"{app}.grants-taken-over")
    if not pairs or done.exists():
        return 0

    async def grant() -> None:
        async with open_adapter_host(home, app=None, cross_process=True) as host:
            for id in {id for pair in pairs for id in pair}:  # a grant needs both, and DSH may not have listed them yet
                await ExternalSession.open(host, id, app=app)
            for sender, target in pairs:
                await host.allow(sender, target)

    trio.run(grant)
    done.touch(0o600)
    return len(pairs)
