"""Discovery: each listening host keeps a private record, `<home>/hosts/<slot>.json`.

A record says where to dial, not that anyone is there. Its pid is for people, and is never signalled.
"""

import json
import os
import sys
from contextlib import suppress
from typing import NamedTuple

from peerbus.transport import unix
from peerbus.transport.paths import hosts_dir, private_dir, socket_address, write_private

# Bytes read of a record: more than any whose name still fits in a handshake.
_MAX_RECORD = 32 * 1024
# A pipe in a record's place must not hang us, nor a link to a lock file make us drop that lock.
_READ = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


class Endpoint(NamedTuple):
    """How to reach one incarnation of a host."""

    slot: int
    name: str
    address: str
    secret: str
    pid: int

    def __repr__(self) -> str:
        """Leaves out the secret, to keep it from logs and tracebacks."""
        return f"Endpoint(slot={self.slot}, name={self.name!r}, address={self.address!r}, pid={self.pid})"


def publish(home: str, endpoint: Endpoint) -> None:
    """Write the record. The caller holds the slot, and already listens."""
    private_dir(hosts_dir(home))
    record = {**endpoint._asdict(), "home": os.path.realpath(home)}
    write_private(_record_path(home, endpoint.slot), json.dumps(record).encode())


def read(home: str, slot: int) -> Endpoint | None:
    """The record of `slot`, or None if it is missing, unreadable or damaged."""
    try:
        descriptor = os.open(_record_path(home, slot), _READ)
        try:
            record = json.loads(os.read(descriptor, _MAX_RECORD))
        finally:
            os.close(descriptor)
    except (OSError, ValueError, RecursionError):
        return None
    match record:
        case {"name": str(name), "address": str(address), "secret": str(secret), "pid": int(pid)}:
            ours = socket_address(home, slot, secret)
            way = ours if address == ours else _by_second_path(home, record.get("home"), slot, secret)
            if way is not None and record.get("slot") == slot:
                return Endpoint(slot, name, way, secret, pid)
    return None


def _by_second_path(home: str, hosts_home: object, slot: int, secret: str) -> str | None:
    """The address of a host that knows the home by another path, as it does through a bind mount.

    It is worked out, never taken from the record: the copy of a home must not lead to the original's hosts.
    """
    if not isinstance(hosts_home, str) or hosts_home == os.path.realpath(home):
        return None
    with suppress(OSError, ValueError):
        if os.path.samefile(hosts_home, home):
            return socket_address(hosts_home, slot, secret)
    # The host's path means nothing here if it runs in a container, but a socket in the home is still its own.
    ours = socket_address(home, slot, secret)
    return ours if os.path.exists(ours) else None


def discover(home: str) -> list[Endpoint]:
    """Every sound record of the home, by slot. Those of dead hosts are among them."""
    try:
        names = os.listdir(hosts_dir(home))
    except OSError:
        return []
    stems = (name.removesuffix(".json") for name in names if name.endswith(".json"))
    slots = sorted({int(stem) for stem in stems if stem.isdecimal()})
    return [endpoint for slot in slots if (endpoint := read(home, slot))]


def remove(home: str, slot: int) -> None:
    """Remove the slot's record and socket, as far as they exist. Call it only while holding the slot.

    Both paths follow from the arguments, so nothing in a record can aim this at another file.
    """
    with suppress(OSError):
        os.unlink(_record_path(home, slot))
    if sys.platform != "win32":  # a pipe's name goes with its last handle
        unix.unlink(socket_address(home, slot))


def _record_path(home: str, slot: int) -> str:
    return os.path.join(hosts_dir(home), f"{slot}.json")
