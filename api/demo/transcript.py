"""How the demo looks: colour and arrows in a terminal, plain ASCII anywhere else."""

from __future__ import annotations

import textwrap

from rich.console import Console
from rich.text import Text

from peerbus.actors.domain.terminal import one_line

_MARGIN = 21  # columns before a line's text
_WIDEST = 100


class _Console(Console):
    def on_broken_pipe(self) -> None:
        try:
            super().on_broken_pipe()
        except SystemExit:  # in a task, it would come out wrapped
            raise BrokenPipeError from None


class Transcript:
    def __init__(self) -> None:
        console = self._console = _Console(highlight=False, soft_wrap=True)
        self._arrow = "→" if console.is_terminal and not console.options.ascii_only else ">"
        self._width = min(console.width, _WIDEST) if console.is_terminal else _WIDEST
        self._scenes = 0

    def banner(self, title: str, text: str) -> None:
        self._console.print(Text.assemble("\n" if self._scenes else "", (title, "bold"), " ", (text, "dim")))

    def scene(self, title: str) -> None:
        self._scenes += 1
        self._console.print(Text.assemble("\n", (f"{self._scenes}. ", "bold cyan"), (title, "bold")))

    def says(self, sender: str | None, target: str, text: str | None, style: str = "") -> None:
        self._line(f"{sender} {self._arrow} {target}", "cyan", text or "", style)

    def answers(self, sender: str, target: str, text: str | None) -> None:
        self.says(sender, target, text, "green")

    def blow(self, what: str, text: str) -> None:
        self._line(what, "bold red", text, "")

    def event(self, what: str, text: str) -> None:
        self._line(what, "yellow", text, "dim")

    def _line(self, label: str, label_style: str, text: str, style: str) -> None:
        lines = textwrap.wrap(one_line(text), max(self._width - _MARGIN, _MARGIN), break_on_hyphens=False)
        body = f"\n{' ' * _MARGIN}".join(lines)
        self._console.print(Text.assemble((f"   {label}".ljust(_MARGIN), label_style), (body, style)))
