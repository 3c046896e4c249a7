"""Editing a client's JSON or TOML settings, and nothing else in them."""

from __future__ import annotations

import json
import os
import re
import stat
from collections.abc import MutableMapping
from typing import Any

import tomlkit

from peerbus.actors.domain.errors import BusError
from peerbus.transport.paths import private_dir, write_private

Table = MutableMapping[str, Any]


class SettingsFile:
    """Change `root`, then `save`. TOML keeps its comments and layout, and JSON its order and indentation."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._is_toml = path.endswith(".toml")
        try:
            with open(path, encoding="utf-8", newline="") as file:
                self._text = file.read()
            self.root: Table = tomlkit.parse(self._text) if self._is_toml else json.loads(self._text.strip() or "{}")
        except FileNotFoundError:
            self._text, self.root = "", tomlkit.document() if self._is_toml else {}
        except (ValueError, tomlkit.exceptions.TOMLKitError) as error:
            raise self.damaged(str(error)) from None
        if not isinstance(self.root, dict):
            raise self.damaged("it is not an object")
        self._before = self._plain()

    def damaged(self, how: str) -> BusError:
        return BusError("invalid-config", f"{self.path} cannot be edited ({how}); fix it first. Nothing was changed")

    def get(self, *keys: str, kind: type = dict) -> Any:
        """The table or list under these keys. If there is none, an empty one that is not part of the file."""
        found: Any = self.root
        for depth, key in enumerate(keys, 1):
            expected = kind if depth == len(keys) else dict
            found = found.get(key, expected())
            if not isinstance(found, expected):
                raise self.damaged(f"{key} is not {'a list' if expected is list else 'a table'}")
        return found

    def put(self, *keys: str, value: Any) -> None:
        """An empty table or list removes the key, and each table above it that has nothing else."""
        *above, key = keys
        parent = self.get(*above)
        if value not in ({}, []):
            if parent.get(key) != value:
                parent[key] = value
        elif parent.pop(key, None) is None:
            return
        if above:
            self.put(*above, value=parent)

    def _plain(self) -> str:
        return json.dumps(self.root.unwrap() if isinstance(self.root, tomlkit.TOMLDocument) else self.root, default=str)

    @property
    def changed(self) -> bool:
        return self._plain() != self._before

    def save(self) -> None:
        """Atomically, through a symbolic link, and with the mode that the file had."""
        path = os.path.realpath(self.path)
        mode = stat.S_IMODE(os.stat(path).st_mode) if os.path.exists(path) else 0o600
        private_dir(os.path.dirname(path))
        write_private(path, self._render().encode(errors="backslashreplace"), sync=True)  # JSON may hold half a pair
        os.chmod(path, mode)

    def _render(self) -> str:
        if self._is_toml:
            return tomlkit.dumps(self.root)
        indent = re.search(r"\n([ \t]+)", self._text)
        text = json.dumps(self.root, indent=indent[1] if indent else 2, ensure_ascii=False)
        text += "\n" if self._text.endswith("\n") or not self._text else ""
        return text.replace("\n", "\r\n") if "\r\n" in self._text else text
