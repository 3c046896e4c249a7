"""The supervisor: starts children in order, stops them in reverse, and restarts them by policy."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import AsyncIterator, Iterator

import pykka

from peerbus.supervision import policy
from peerbus.supervision.actor import LoopActor, LoopActorRef, ThreadActorRef
from peerbus.supervision.child import Child, ChildInfo, ChildRef, Supervisor
from peerbus.supervision.errors import GaveUp, Killed
from peerbus.supervision.mailbox import ActorRef
from peerbus.supervision.reply import Reply
from peerbus.supervision.runtime import Runtime, log, open_runtime
from peerbus.supervision.workers import ProcessRef, TaskRef


def is_async(function: object) -> bool:
    """Whether calling `function` (a function, partial or callable object) gives a coroutine."""
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _kind(run: object) -> type[ChildRef]:
    if isinstance(run, Supervisor):
        return SupervisorRef
    made = run.func if isinstance(run, functools.partial) else run
    if isinstance(made, type) and issubclass(made, pykka.Actor):
        return LoopActorRef if issubclass(made, LoopActor) else ThreadActorRef
    if is_async(run):
        return TaskRef
    if isinstance(run, list | tuple) and run and all(isinstance(word, str | os.PathLike) for word in run):
        return ProcessRef
    raise TypeError(
        "a child must be an async function, an actor class, a Supervisor or a command as a list of "
        f"strings, not {run!r}"
    )


class SupervisorRef(ChildRef):
    """A running supervisor. Its children keep their refs and their mail when it is itself restarted."""

    def __init__(self, runtime: Runtime, parent: SupervisorRef | None, spec: Child) -> None:
        super().__init__(runtime, parent, spec)
        assert isinstance(spec.run, Supervisor)
        self.plan = spec.run
        self.children = {child.name: _kind(child.run)(runtime, self, child) for child in self.plan.children}
        self._history: tuple[float, ...] = ()
        self._reason: BaseException | None = None
        self._advancing = False
        # Dicts as ordered sets: children to stop, to start, and to drop once they have stopped.
        self._doomed: dict[ChildRef, None] = {}
        self._waiting: dict[ChildRef, None] = {}
        self._unwanted: dict[ChildRef, None] = {}

    def add(self, spec: Child) -> ChildRef:
        """Start one more child. If its start fails, that error is raised and nothing is added."""
        known = self.children.get(spec.name)
        if known is not None and not known.ended:
            raise ValueError(f"{known.path} already exists")
        if self.ended:
            raise ValueError(f"{self.path} has stopped")
        child = _kind(spec.run)(self.runtime, self, spec)
        with self.runtime.held():
            if self.state == "running":
                child.start()
                child.started = True
            self.children.pop(spec.name, None)
            self.children[spec.name] = child
        return child

    async def remove(self, name: str) -> None:
        """Stop a child and forget it."""
        child = self.children[name]
        gone: Reply[None] = Reply()
        self.runtime.post(self._remove, child, gone)
        await gone.wait()

    def _remove(self, child: ChildRef, gone: Reply[None]) -> None:
        child.watch(lambda _: gone.set())
        self._unwanted[child] = None
        if child.state in ("running", "stopping"):
            self._doomed[child] = None
        else:
            self._retire(child, None)
        self._advance()

    def find(self, path: str) -> ChildRef:
        """The child at a path such as `workers/indexer`. Raises `KeyError`."""
        name, _, rest = path.partition("/")
        child = self.children.get(name)
        if child is None or (rest and not isinstance(child, SupervisorRef)):
            raise KeyError(path)
        return child.find(rest) if rest and isinstance(child, SupervisorRef) else child

    def actor(self, path: str) -> ActorRef:
        child = self.find(path)
        if not isinstance(child, ActorRef):
            raise TypeError(f"{path} is not an actor")
        return child

    def walk(self) -> Iterator[ChildRef]:
        yield self
        for child in list(self.children.values()):
            yield from child.walk()

    def tree(self) -> list[ChildInfo]:
        return [ChildInfo(c.path, c.state, c.restarts, c.queued) for c in self.walk() if c is not self]

    def kill(self, path: str) -> None:
        """Crash a child, to try out recovery. One that is not running is left alone."""
        self.runtime.post(self._end, self.find(path), Killed(f"{path} was killed"))

    @staticmethod
    def _end(child: ChildRef, reason: BaseException | None) -> None:
        if child.state == "running":
            child.stop(reason)

    async def aclose(self) -> None:
        """Stop the whole tree. Only for the root."""
        if not self.ended:
            gone: Reply[None] = Reply()
            self.watch(lambda _: gone.set())
            self.runtime.post(self._end, self, None)
            await gone.wait()

    def start(self) -> None:
        self.state = "running"
        self._history = ()
        for child in list(self.children.values()):
            child.crashes = ()
            self._schedule(child)
        self._advance()

    def stop(self, reason: BaseException | None) -> None:
        self.state = "stopping"
        self._reason = reason
        self._waiting.clear()
        self._doomed = {c: None for c in self.children.values() if c.state in ("running", "stopping")}
        self._advance()

    def retire(self, error: BaseException | None) -> None:
        for child in list(self.children.values()):
            if not child.ended:
                self._retire(child, None)
        super().retire(error)

    def child_exited(self, child: ChildRef, error: BaseException | None) -> None:
        child.state = "restarting"
        if child in self._doomed:
            del self._doomed[child]
            if child in self._unwanted or child.spec.restart == "temporary":
                self._retire(child, None)
        elif policy.restarts_after(child.spec.restart, crashed=error is not None):
            self._restart(child, error)
        else:
            if error is not None:
                self._report(child, error, "not restarted")
            self._retire(child, error)
        self._advance()

    def _restart(self, child: ChildRef, error: BaseException | None) -> None:
        plan, now = self.plan, self.runtime.now()
        child.crashes = policy.recent(child.crashes, now, plan.period)
        if not plan.isolate:
            self._history = policy.recent(self._history, now, plan.period)
        if len(child.crashes if plan.isolate else self._history) > plan.intensity:
            self._report(child, error, "given up")
            reason = GaveUp(f"{child.path}: more than {plan.intensity} restarts in {plan.period:g} s")
            reason.__cause__ = error
            self._retire(child, reason) if plan.isolate else self.stop(reason)
            return
        self._report(child, error, "restarting")
        group = policy.affected(plan.strategy, self.children.values(), child)
        for member in group:
            if member.state in ("running", "stopping"):
                self._doomed[member] = None
            self._schedule(member)
        if len(group) > 1:
            self._doomed = {c: None for c in self.children.values() if c in self._doomed}
            self._waiting = {c: None for c in self.children.values() if c in self._waiting}
        if delay := policy.backoff(len(child.crashes), plan.backoff, plan.max_backoff):
            child.pause = self.runtime.later(delay, functools.partial(self._resume, child))

    def _schedule(self, child: ChildRef) -> None:
        if child.ended:
            child.state = "restarting"
        self._waiting[child] = None

    def _resume(self, child: ChildRef) -> None:
        child.pause = None
        self._advance()

    def _retire(self, child: ChildRef, error: BaseException | None) -> None:
        self._waiting.pop(child, None)
        forget = child in self._unwanted or child.spec.restart == "temporary"
        if (forget or (self.plan.dynamic and error is None)) and self.children.get(child.spec.name) is child:
            del self.children[child.spec.name]
        self._unwanted.pop(child, None)
        child.retire(error)

    def _advance(self) -> None:
        """Take every step that is possible now. Children may exit inside a step, hence the guard."""
        if self._advancing:
            return
        self._advancing = True
        try:
            while self._stop_some() or self._start_some():
                pass
        finally:
            self._advancing = False
        if self.state == "stopping" and not self._doomed:
            self.exited(self._reason)

    def _stop_some(self) -> bool:
        if not self._doomed:
            return False
        batch = list(self._doomed) if self.plan.dynamic else [next(reversed(self._doomed))]
        batch = [child for child in batch if child.state == "running"]
        for child in batch:
            if child.state == "running":
                child.stop(None)
        return bool(batch)

    def _start_some(self) -> bool:
        together = self.plan.strategy != "one_for_one"
        progress = False
        for child in list(self._waiting):
            if self.state != "running" or (together and (self._doomed or child.pause)):
                break
            if child.pause or child not in self._waiting:
                continue
            progress = True
            del self._waiting[child]
            child.restarts += child.started
            child.started = True
            try:
                child.start()
            except (Exception, SystemExit) as error:
                self.child_exited(child, error)
                break
        return progress

    def _report(self, child: ChildRef, error: BaseException | None, action: str) -> None:
        fields = {"child": child.path, "restarts": child.restarts, "action": action}
        reason = "exited" if error is None else f"crashed ({type(error).__name__})"
        level = "warning" if error is None or isinstance(error, Killed) else "error"
        trace = error if level == "error" else None
        getattr(log, level)("%s %s: %s", child.path, reason, action, exc_info=trace, extra=fields)


@contextlib.asynccontextmanager
async def open_supervisor(plan: Supervisor) -> AsyncIterator[SupervisorRef]:
    """Run a tree for the length of a block, under trio or asyncio.

    If the root gives up, the block is cancelled and `GaveUp` is raised from it.
    """
    async with open_runtime() as runtime:
        root = SupervisorRef(runtime, None, Child("root", plan))
        root.watch(lambda error: runtime.interrupt(error) if error else None)
        try:
            runtime.post(root.start)
            with runtime.interruptible():
                yield root
        finally:
            await runtime.complete(root.aclose)
