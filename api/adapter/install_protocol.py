"""What `peerbus install`, `uninstall` and `doctor` ask of an adapter. It edits the client, and they print."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any, ClassVar, Literal, NamedTuple


class Finding(NamedTuple):
    """What a check of `doctor` reports. A `problem` will not pass by itself. A `warning` may be what the user wants."""

    severity: Literal["problem", "warning"]
    cause: str
    fix: str


class Report(NamedTuple):
    """What was done: `data` is for `--json`, and `text` for a person, who reads `next_step` last."""

    data: dict[str, Any]
    text: str
    next_step: str | None = None
    warning: str | None = None


class Installer:
    """Both commands can be repeated. `args` has the installer's own options, `home`, and `home_given`."""

    #: Whether the client's sessions work in repositories, so that `install` offers the grant for this one.
    offers_grant: ClassVar[bool] = False

    def arguments(self, parser: ArgumentParser, *, installing: bool) -> None:
        """Add the client's own options."""

    def own_home(self, args: Namespace) -> str | None:
        """A bus that the client keeps for itself. The commands are refused in its sessions' shells too."""
        return None

    def install(self, args: Namespace) -> Report:
        raise NotImplementedError

    def uninstall(self, args: Namespace) -> Report:
        raise NotImplementedError

    def findings(self, home: str) -> Iterable[Finding]:
        """Nothing if peerbus is not installed in the client."""
        raise NotImplementedError
