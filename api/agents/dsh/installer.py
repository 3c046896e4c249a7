"""`peerbus install dsh`. Every `peerbus install` imports this, so the work is imported only when it is needed."""

from __future__ import annotations

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from pathlib import Path

from peerbus import BusError
from peerbus.adapter import Finding, Installer, Report

_VERSION_TIMEOUT = 20  # seconds; a cold start of DSH's 300 MB executable


def _filled(word: str) -> str:
    if not word:  # an unset shell variable must not come to mean the user's own DSH, or all of its profiles
        raise ArgumentTypeError("it is empty")
    return word


def _dsh_home(given: str | None = None) -> Path:
    return Path(os.path.realpath(os.path.expanduser(given or os.environ.get("DSH_HOME", "").strip() or "~/.dsh")))


def _version_warning(dsh_home: Path) -> str | None:
    """A DSH that is not on PATH gives the same warning when it starts."""
    import subprocess

    from peerbus.agents.dsh import row_config

    environment = {**os.environ, "DSH_HOME": str(dsh_home)}
    try:
        printed = subprocess.check_output(
            ["dsh", "--version"], env=environment, stdin=subprocess.DEVNULL, timeout=_VERSION_TIMEOUT
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return row_config.untested(printed.decode(errors="replace").strip())


class Dsh(Installer):
    def arguments(self, parser: ArgumentParser, *, installing: bool) -> None:
        help = "DSH's folder (default: $DSH_HOME, else ~/.dsh)"
        parser.add_argument("--dsh-home", metavar="DIR", type=_filled, help=help)
        parser.add_argument("--profile", metavar="NAME", type=_filled, help="one profile only (default: all)")
        if installing:
            help = "join your own bus (or --home) with cross-process on, instead of a bus inside DSH's folder"
            parser.add_argument("--shared", action="store_true", help=help)

    def own_home(self, args: Namespace) -> str:
        from peerbus.agents.dsh import row_config

        return row_config.own_home(str(_dsh_home(args.dsh_home)))

    def install(self, args: Namespace) -> Report:
        from peerbus.agents.dsh import plugin_patches

        dsh_home = _dsh_home(args.dsh_home)
        if not dsh_home.is_dir():
            raise BusError("invalid-argument", f"there is no folder {dsh_home}; start DSH once, or give --dsh-home")
        done = plugin_patches.install(dsh_home, args.profile, args.home if args.shared or args.home_given else None)
        warning = _version_warning(dsh_home)
        return Report(
            {**done._asdict(), "warning": warning},
            "\n".join([f"Installed in {done.file}, on the bus {done.home}.", *done.notes]),
            "Restart DSH. Then `/bus allow <session>` in a session lets that other session write to it.",
            warning,
        )

    def uninstall(self, args: Namespace) -> Report:
        from peerbus.agents.dsh import plugin_patches

        removed = plugin_patches.uninstall(_dsh_home(args.dsh_home), args.profile)
        lines = [
            f"Removed from {file}." + (settings and f" Its settings were:\n{settings.rstrip()}")
            for file, settings in removed.items()
        ]
        return Report({"removed": removed}, "\n".join(lines) or "peerbus is not installed in DSH.")

    def findings(self, home: str) -> Iterable[Finding]:
        if not (dsh_home := _dsh_home()).is_dir():
            return ()
        from peerbus.agents.dsh import plugin_patches

        return plugin_patches.findings(dsh_home, home)
