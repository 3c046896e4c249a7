"""The one variable that a new host gets on top of the old one's environment."""

import json
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Detour:
    """An output descriptor that leads through the helper's pipe (known by its inode) to ``path``."""

    descriptor: int
    inode: int
    path: str


@dataclass(frozen=True, slots=True)
class Marker:
    restart_id: str
    detours: tuple[Detour, ...] = ()

    def encode(self) -> str:
        return json.dumps([self.restart_id, [[d.descriptor, d.inode, d.path] for d in self.detours]])

    @classmethod
    def decode(cls, text: str | None) -> "Marker | None":
        try:
            restart_id, detours = json.loads(text or "")
            return cls(str(restart_id), tuple(Detour(*detour) for detour in detours))
        except (ValueError, TypeError):
            return None
