"""`peerbus install dsh`. Every `peerbus install` imports this, so the work is imported only when it is needed."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path

from peerbus.actors.domain.errors import BusError
from peerbus.cli import options, output, shell
from peerbus.cli.finding import Finding

_VERSION_TIMEOUT = 20  # seconds; a cold start of DSH's 300 MB executable


def arguments(parser: ArgumentParser, *, installing: bool) -> None:
    help = "DSH's folder (default: $DSH_HOME, else ~/.dsh)"
    parser.add_argument("--dsh-home", metavar="DIR", type=options.filled, help=help)
    parser.add_argument("--profile", metavar="NAME", type=options.filled, help="one profile only (default: all)")
    if installing:
        help = "join your own bus (or --home) with cross-process on, instead of a bus inside DSH's folder"
        parser.add_argument("--shared", action="store_true", help=help)


def _dsh_home(given: str | None = None) -> Path:
    return Path(os.path.realpath(os.path.expanduser(given or os.environ.get("DSH_HOME", "").strip() or "~/.dsh")))


def _target(args: Namespace) -> Path:
    from peerbus.agents.dsh import row_config

    dsh_home = _dsh_home(args.dsh_home)
    shell.refuse_agent(row_config.own_home(str(dsh_home)))
    return dsh_home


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


def install(args: Namespace) -> int:
    from peerbus.agents.dsh import plugin_patches

    dsh_home = _target(args)
    if not dsh_home.is_dir():
        raise BusError("invalid-argument", f"there is no folder {dsh_home}; start DSH once, or give --dsh-home")
    done = plugin_patches.install(dsh_home, args.profile, args.home if args.shared or args.home_given else None)
    if warning := _version_warning(dsh_home):
        output.note(f"Warning: {warning}.")
    lines = [
        f"Installed in {done.file}, on the bus {done.home}.",
        *done.notes,
        "Restart DSH. Then `/bus allow <session>` in a session lets that other session write to it.",
    ]
    return output.report(args, {**done._asdict(), "warning": warning}, "\n".join(lines))


def uninstall(args: Namespace) -> int:
    from peerbus.agents.dsh import plugin_patches

    removed = plugin_patches.uninstall(_target(args), args.profile)
    lines = [
        f"Removed from {file}." + (settings and f" Its settings were:\n{settings.rstrip()}")
        for file, settings in removed.items()
    ]
    return output.report(args, {"removed": removed}, "\n".join(lines) or "peerbus is not installed in DSH.")


def findings(home: str) -> Iterable[Finding]:
    if not (dsh_home := _dsh_home()).is_dir():
        return ()
    from peerbus.agents.dsh import plugin_patches

    return plugin_patches.findings(dsh_home, home)
