"""gevent's monkey patches, under which no host can run."""

import sys

from peerbus.actors.domain import checks


def refuse_gevent() -> None:
    """A host needs real threads, and functions that gevent removes from `select`. Without them it crashes or hangs."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and (monkey.is_module_patched("threading") or monkey.is_module_patched("select")):
        raise checks.invalid(
            "a host cannot run in a process where gevent has patched threading or select; "
            "give it a process without gevent, or call patch_all(thread=False, select=False)"
        )
