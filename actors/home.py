"""The folder that holds one bus, and its config file."""

import dataclasses
import errno
import os
import sys
import time
from collections.abc import Iterable

from peerbus.actors.domain import checks, config
from peerbus.actors.domain.config import Config
from peerbus.actors.domain.errors import BusError, shown
from peerbus.actors.domain.rules import Rule, SameWorkspace
from peerbus.transport.paths import private_dir, write_private

CONFIG = "config.toml"

_MAX_CONFIG = 4 << 20  # characters: tens of thousands of rules
_SETTLED_NS = 20_000_000  # file times are coarse, so a file this young can change again under the same time


def folder(path: object, name: str = "cwd", *, base: str = "") -> str:
    """One spelling for each folder: absolute, with `~` expanded and links resolved."""
    text = checks.label(os.fspath(path) if isinstance(path, os.PathLike) else path, name, checks.MAX_PATH)
    if "\0" in text:
        raise checks.invalid(f"{name} is not a path: {shown(text)}")
    return checks.label(os.path.realpath(os.path.join(base, os.path.expanduser(text))), name, checks.MAX_PATH)


def with_real_folders(rules: Iterable[Rule], base: str = "") -> list[Rule]:
    return [
        dataclasses.replace(rule, cwd=folder(rule.cwd, base=base))
        if isinstance(rule, SameWorkspace) and rule.cwd is not None
        else rule
        for rule in rules
    ]


def prepare(home: str) -> None:
    """Create the home. A folder that holds other things is left as it is; our files in it are private."""
    private_dir(home)
    found = os.listdir(home)
    if not found:
        os.chmod(home, 0o700)
    if found in ([], [CONFIG]):  # git would publish the mail and the tokens, and a checkout would replace the store
        write_private(os.path.join(home, ".gitignore"), b"*\n")


class ConfigFile:
    """Raises `invalid-config` at first; after that, `config` is always the last good one."""

    def __init__(self, home: str) -> None:
        self._home = home
        self.path = os.path.join(home, CONFIG)
        self._stamp = self._stat()
        self.config = self.read()

    def _stat(self) -> tuple[int, ...] | None:
        try:
            stat = os.stat(self.path)
        except OSError:
            return None
        changed = stat.st_mtime_ns if sys.platform == "win32" else stat.st_ctime_ns  # there, ctime is the creation
        young = 0 <= time.time_ns() - changed < _SETTLED_NS
        return (time.monotonic_ns(),) if young else (stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino)

    def refresh(self) -> bool:
        """Take up an edit, and say whether there was one. A broken edit raises."""
        if self._stamp is None and not os.access(self.path, os.F_OK):  # every send comes by: spare it an exception
            return False
        stamp = self._stat()
        if stamp == self._stamp:
            return False
        self._stamp = stamp
        before, self.config = self.config, self.read()
        return self.config != before

    def read(self) -> Config:
        with config.located(self.path):
            try:
                with open(self.path, encoding="utf-8-sig") as file:
                    text = file.read(_MAX_CONFIG + 1)
            except (FileNotFoundError, NotADirectoryError):
                text = ""
            except UnicodeDecodeError as error:
                raise BusError("invalid-config", f"not UTF-8 at byte {error.start}; save it as UTF-8") from None
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._stamp = ()  # nothing is wrong with the file, so the next `refresh` reads it
                raise BusError("invalid-config", f"cannot be read: {error.strerror}") from None
            if len(text) > _MAX_CONFIG:
                raise BusError("invalid-config", f"longer than {_MAX_CONFIG} characters")
            settings, agents, sessions = config.parse(text)
            return Config(
                {**settings, "allow": with_real_folders(settings["allow"], self._home)},
                agents,
                {
                    id: {**table, "cwd": folder(table["cwd"], base=self._home)} if "cwd" in table else table
                    for id, table in sessions.items()
                },
            )
