"""A `cordis.patch.yml`: a YAML list of patches, in which only our own items are ever rewritten."""

from __future__ import annotations

import contextlib
import copy
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from peerbus import BusError
from peerbus.transport.paths import rewrite

NAME = "cordis.patch.yml"
ROW = "peerbus"

# On each item rather than around them all: DSH's own editor adds its items at the end, and keeps comments.
_MARK = "# added by peerbus install"
# An empty list's brackets cannot stay beside our items, and must come back without them.
_ASIDE = "# {} (set aside by peerbus install)"
_SET_ASIDE = r"# ([][ \t]+) \(set aside by peerbus install\)"
# DSH takes a tab for a space anywhere but in a line's indentation, and PyYAML does not.
_BLANKS = re.compile(r"(?m)(?<=\S)[ \t]+|^[ \t]+(?=#|\r?$)")
_JS = "tag:yaml.org,2002:js"


class Js(str):
    """A `!!js` expression, which only DSH can evaluate."""


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(_BLANKS.sub(lambda blanks: " " * len(blanks[0]), text))

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> Any:
        """An alias gets its own place in the text, instead of its anchor's."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        node: Any = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            node = copy.copy(node)
            node.start_mark, node.end_mark, node.flow_style = event.start_mark, event.end_mark, True
        return node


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
    row: yaml.Node | None = None  # our row, if it has that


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
            span, rows = _span(text, child), inserted(patch)
            own = next((row for row in rows if row.get("id") == ROW), None)
            if own is None:
                items.append(_Item(patch, span, not rows and any(_MARK in lines[number] for number in span)))
                continue
            row = _entries(child)["insert"].value[patch["insert"].index(own)]
            if others := [each for each in patch["insert"] if each is not own]:  # the user's, in the same `insert`
                items.append(_Item({**patch, "insert": others}, span, False))
                patch, span = {"insert": [own]}, _span(text, row)
            items.append(_Item(patch, span, True, row))
        return items, node

    def with_ours(self, patches: list[dict[str, Any]]) -> str:
        """The text with `patches` in place of ours. Empty if we made the file, and nothing is left in it."""
        if patches == self.ours:
            return self.text
        if self._items and getattr(self._list, "flow_style", False):
            raise self._invalid("is written in brackets; write each patch as a line that starts with `- `")
        unfinished = bool(self.text) and not self.text.endswith("\n")
        text = self.text + self._newline * unfinished
        if [each.patch for each in self._parse(text)[0] if not each.ours] != self.theirs:
            raise self._invalid("ends inside a block of text; add a line break at its end")
        for attempt in (self._revised(text, patches), text):
            with contextlib.suppress(BusError):
                edited = self._replaced(attempt, patches)
                edited = edited.removesuffix(self._newline) if unfinished else edited
                items = self._parse(edited)[0]
                if [[each.patch for each in items if each.ours is ours] for ours in (False, True)] == [
                    self.theirs,
                    patches,
                ]:
                    return edited
        raise self._invalid("has a layout that cannot be edited safely; write it as a plain list")

    @property
    def _newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    def _revised(self, text: str, patches: list[dict[str, Any]]) -> str:
        """With our row's changed and new values written into it, so that the user's comments there stay."""
        node = next((item.row for item in self._items if item.row), None)
        new = next((row for patch in patches for row in inserted(patch)), None)
        if node and new:
            for start, end, written in sorted(_changes(node, self.row or {}, new), reverse=True):
                text = text[:start] + written.replace("\n", self._newline) + text[end:]
        return text

    def _replaced(self, text: str, patches: list[dict[str, Any]]) -> str:
        items, root = self._parse(text)
        ours, lines, newline = [item for item in items if item.ours], _lines(text), self._newline
        kept = [item for item in ours if item.patch in patches]
        dropped = {number for item in ours if item not in kept for number in item.lines}
        indent = " " * root.start_mark.column if root is not None and items else ""
        if root is not None and not items:
            start, end = root.start_mark.index, root.end_mark.index
            brackets = re.sub(r"\A\[(?:[ \t]*\])?|\]\Z", lambda found: _ASIDE.format(found[0]), text[start:end])
            lines = _lines(text[:start] + brackets + text[end:])
        lines = [line * (number not in dropped) for number, line in enumerate(lines)] + [""]
        place = len(lines) - 1
        for patch in reversed(patches):  # a new one goes before the next that is there already
            if same := next((item for item in kept if item.patch == patch), None):
                place = min(item.lines.start for item in items if same.lines.start in item.lines)
            else:
                first, *rest = dump([patch]).splitlines()
                lines[place] = (
                    "".join(f"{indent}{line}{newline}" for line in (f"{first}  {_MARK}", *rest)) + lines[place]
                )
        text = "".join(lines)
        if patches or not text:
            return text
        if self.theirs:
            return re.sub(rf"{_SET_ASIDE}(?:\r?\n)?|  {_MARK}", "", text)
        text, restored = re.subn(_SET_ASIDE, r"\1", text)
        return text if restored else f"{text}[]{newline}"  # DSH does not start on a file that holds no list

    def write(self, text: str) -> None:
        """A running DSH watches the file, so it must never be seen half written."""
        if text == self.text:
            return
        path = Path(os.path.realpath(self.path))
        if not text:
            path.unlink()
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        rewrite(str(path), text.encode())


def _lines(text: str) -> list[str]:
    return re.findall(r".*\n|.+", text)


def _span(text: str, node: yaml.Node) -> range:
    return range(text.count("\n", 0, node.start_mark.index), text.count("\n", 0, _end(node) - 1) + 1)


def _entries(mapping: yaml.Node) -> dict[str, yaml.Node]:
    return {key.value: value for key, value in mapping.value}


def _changes(mapping: yaml.Node, old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[int, int, str]]:
    """Start, end and new text of each place that differs. The caller checks what comes of them."""
    entries = _entries(mapping)
    for key, value in new.items():
        if key not in entries and entries:
            first = mapping.value[0][0].start_mark
            yield first.index, first.index, dump({key: value}).replace("\n", "\n" + " " * first.column)
        elif key in entries and value != old[key]:
            node = entries[key]
            if isinstance(node, yaml.MappingNode) and isinstance(value, dict):
                yield from _changes(node, old[key], value)
            else:
                yield node.start_mark.index, _end(node), dump([value]).removeprefix("- ").rstrip()


def _end(node: yaml.Node) -> int:
    """Where its last value ends. A block's own end lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style and node.value:
        last = node.value[-1]
        return _end(last[1] if isinstance(last, tuple) else last)
    return int(node.end_mark.index)
