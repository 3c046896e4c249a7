"""A `cordis.patch.yml`: a YAML list of patches, in which only our own items are ever rewritten."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from peerbus.actors.domain.errors import BusError

NAME = "cordis.patch.yml"
ROW = "peerbus"

# On each item rather than around them all: DSH's own editor adds its items at the end, and keeps comments.
_MARK = "# added by peerbus install"
_EMPTY = "# [] (set aside by peerbus install)"
_JS = "tag:yaml.org,2002:js"


class Js(str):
    """A `!!js` expression, which only DSH can evaluate."""


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


_Loader.add_constructor(_JS, lambda loader, node: Js(node.value))
_Dumper.add_representer(Js, lambda dumper, value: dumper.represent_scalar(_JS, str(value)))


def dump(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**31)


def inserted(patch: dict[str, Any]) -> list[dict[str, Any]]:
    rows = patch.get("insert")
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []


def mentions_us(folder: Path) -> bool:
    """Also of a file that does not parse."""
    return (folder / NAME).is_file() and ROW.encode() in (folder / NAME).read_bytes()


class _Item(NamedTuple):
    patch: dict[str, Any]
    lines: range
    ours: bool


class PatchFile:
    """Raises `invalid-config` for a file that DSH could not read either, or that cannot be edited safely."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        try:
            self.text = self.path.read_bytes().decode()
        except FileNotFoundError:
            self.text = ""
        except UnicodeDecodeError:
            raise self._invalid("is not UTF-8") from None
        self._items, self._list = self._parse(self.text)

    @property
    def theirs(self) -> list[dict[str, Any]]:
        return [item.patch for item in self._items if not item.ours]

    @property
    def ours(self) -> list[dict[str, Any]]:
        return [item.patch for item in self._items if item.ours]

    @property
    def row(self) -> dict[str, Any] | None:
        return next((row for patch in self.ours for row in inserted(patch) if row.get("id") == ROW), None)

    def _invalid(self, why: str) -> BusError:
        return BusError("invalid-config", f"{self.path} {why}; nothing was changed")

    def _parse(self, text: str) -> tuple[list[_Item], yaml.Node | None]:
        try:
            node, patches = yaml.compose(text, _Loader), yaml.load(text, _Loader)
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)  # its text would quote the file, which may hold keys
            raise self._invalid(f"is not valid YAML{f' at line {mark.line + 1}' if mark else ''}") from None
        if node is None:
            return [], None
        if not isinstance(patches, list) or not all(isinstance(patch, dict) for patch in patches):
            raise self._invalid("is not a list of patches")
        lines, items = _lines(text), []
        for patch, child in zip(patches, node.value, strict=True):
            span = range(text.count("\n", 0, child.start_mark.index), text.count("\n", 0, _end(child) - 1) + 1)
            only_our_row = [row.get("id") for row in inserted(patch)] == [ROW]
            items.append(_Item(patch, span, only_our_row or any(_MARK in lines[number] for number in span)))
        return items, node

    def with_ours(self, patches: list[dict[str, Any]]) -> str:
        """The text with `patches` in place of ours. Empty if we made the file, and nothing is left in it."""
        if patches == self.ours:
            return self.text
        if self._items and getattr(self._list, "flow_style", False):
            raise self._invalid("is written in brackets; write each patch as a line that starts with `- `")
        newline = "\r\n" if "\r\n" in self.text else "\n"
        unfinished = bool(self.text) and not self.text.endswith("\n")
        lines = _lines(self.text + newline * unfinished)
        own = [(item.patch, "".join(lines[number] for number in item.lines)) for item in self._items if item.ours]
        dropped = {number for item in self._items if item.ours for number in item.lines}
        text = "".join(line for number, line in enumerate(lines) if number not in dropped)
        if patches and self._list is not None and not self._items:
            text = text[: self._list.start_mark.index] + _EMPTY + text[self._list.end_mark.index :]
        indent = " " * self._list.start_mark.column if self._list is not None and self._items else ""
        for patch in patches:
            kept = next((source for same, source in own if same == patch), None)  # with the user's comments
            first, *rest = dump([patch]).splitlines()
            text += kept or "".join(f"{indent}{line}{newline}" for line in (f"{first}  {_MARK}", *rest))
        if not patches and self.theirs:
            text = text.replace(_EMPTY + newline, "")
        elif not patches and text:
            text = text.replace(_EMPTY, "[]") if _EMPTY in text else f"{text}[]{newline}"
        text = text.removesuffix(newline) if unfinished else text
        try:
            intact = [item.patch for item in self._parse(text)[0]] == [*self.theirs, *patches]
        except BusError:
            intact = False
        if not intact:
            raise self._invalid("has a layout that cannot be edited safely; write it as a plain list")
        return text

    def write(self, text: str) -> None:
        """A running DSH watches the file, so it must never be seen half written."""
        if text == self.text:
            return
        path = Path(os.path.realpath(self.path))
        if not text:
            path.unlink()
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        draft.touch(0o600)
        draft.write_bytes(text.encode())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)


def _lines(text: str) -> list[str]:
    return re.findall(r".*\n|.+", text)


def _end(node: yaml.Node) -> int:
    """Where its last value ends. A block's own end lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style and node.value:
        last = node.value[-1]
        return _end(last[1] if isinstance(last, tuple) else last)
    return int(node.end_mark.index)
