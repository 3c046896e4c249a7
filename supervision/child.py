"""How a tree is described, and the slot that each child holds in it across restarts."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from peerbus.supervision.policy import RestartType, Strategy
from peerbus.supervision.runtime import log

if TYPE_CHECKING:
    from peerbus.supervision.runtime import Runtime
    from peerbus.supervision.supervisor import SupervisorRef
    from peerbus.supervision.timers import Timer

State = Literal["running", "stopping", "restarting", "stopped", "failed"]


def _choose(name: str, value: object, kind: Any) -> None:
    if value not in get_args(kind):
        raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")


@dataclass(frozen=True, slots=True)
class Child:
    """One supervised worker.

    `run` is an async function, an actor class (either is called with `args`), a command as a list of
    strings, or a `Supervisor`. `shutdown` is how many seconds it gets to stop. With `trio`, an async
    function runs as a trio task even when the application's loop is asyncio.
    """

    name: str
    run: Callable[..., object] | Sequence[str] | Supervisor
    _: KW_ONLY
    args: tuple[Any, ...] = ()
    restart: RestartType = "permanent"
    shutdown: float = 5.0
    trio: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or "/" in self.name:
            raise ValueError(f"a child's name must be text without '/', not {self.name!r}")
        _choose("restart", self.restart, RestartType)
        if not self.shutdown >= 0:
            raise ValueError(f"shutdown must be 0 or more seconds, not {self.shutdown!r}")


@dataclass(frozen=True, slots=True)
class Supervisor:
    """Children, and how to restart them. It gives up at more than `intensity` restarts in `period`.

    With `isolate`, restarts are counted per child, and only that child is given up. A `dynamic`
    supervisor stops its children in parallel and forgets those that ended normally.
    """

    children: Sequence[Child] = ()
    _: KW_ONLY
    strategy: Strategy = "one_for_one"
    intensity: int = 10
    period: float = 5.0
    backoff: float = 0.01
    max_backoff: float = 1.0
    isolate: bool = False
    dynamic: bool = False

    def __post_init__(self) -> None:
        _choose("strategy", self.strategy, Strategy)
        if not (self.intensity >= 0 and self.period > 0 and self.backoff >= 0 and self.max_backoff >= 0):
            raise ValueError("period must be positive, and intensity and back-off not negative")
        if self.isolate and self.strategy != "one_for_one":
            raise ValueError(f"isolate needs one_for_one: {self.strategy} restarts siblings")
        if len({child.name for child in self.children}) < len(self.children):
            raise ValueError("two children have the same name")


@dataclass(frozen=True, slots=True)
class ChildInfo:
    path: str
    state: State
    restarts: int
    queued: int


class ChildRef(abc.ABC):
    """A child's place in the tree. Subclasses run one kind of worker and call `exited` when it ends."""

    queued = 0
    restarts = 0
    state: State = "restarting"
    _watchers: tuple[Callable[[BaseException | None], object], ...] = ()
    crashes: tuple[float, ...] = ()
    pause: Timer | None = None  # back-off before the next start
    started = False
    failure: BaseException | None = None  # why it was retired

    def __init__(self, runtime: Runtime, parent: SupervisorRef | None, spec: Child) -> None:
        self.runtime = runtime
        self.parent = parent
        self.spec = spec

    @property
    def path(self) -> str:
        above = self.parent.path if self.parent and self.parent.parent else ""
        return f"{above}/{self.spec.name}" if above else self.spec.name

    @property
    def ended(self) -> bool:
        return self.state in ("stopped", "failed")

    def watch(self, watcher: Callable[[BaseException | None], object]) -> None:
        """Call `watcher` once, with the failure if any, when this child will not be restarted."""
        if self.ended:
            watcher(self.failure)
        else:
            self._watchers += (watcher,)

    def walk(self) -> Iterator[ChildRef]:
        yield self

    @abc.abstractmethod
    def start(self) -> None:
        """Start a new incarnation, or raise."""

    @abc.abstractmethod
    def stop(self, reason: BaseException | None) -> None:
        """End the running incarnation: in order, or as a crash if there is a `reason`."""

    def exited(self, error: BaseException | None) -> None:
        if self.parent is None:
            self.retire(error)
        else:
            self.parent.child_exited(self, error)

    def retire(self, error: BaseException | None) -> None:
        """Called once the child will not be started again."""
        self.state = "stopped" if error is None else "failed"
        self.failure = error
        watchers, self._watchers = self._watchers, ()
        for watcher in watchers:
            try:
                watcher(error)
            except Exception:
                log.exception("a watcher of %s raised", self.path)
