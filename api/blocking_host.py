"""A host for programs without an event loop: it runs one on a thread of its own."""

from __future__ import annotations

import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import trio

from peerbus.actors.domain import checks
from peerbus.actors.domain.errors import shown
from peerbus.blocking import SyncSession, blocking, finish
from peerbus.caller import Caller
from peerbus.host import Host, Path, open_host
from peerbus.local_agents import Agent
from peerbus.per_session_agent import PerSession
from peerbus.supervision import ChildInfo, Reply

Loop = Literal["asyncio", "trio"]


class SyncHost:
    """A `Host` whose methods block. Any thread may call them."""

    def __init__(self, inner: Host) -> None:
        self._inner = inner
        self.home = inner.home
        self.app = inner.app
        self.settings = inner.settings

    def session(
        self,
        id: str | None = None,
        *,
        agent: str | None = None,
        title: str | None = None,
        cwd: Path | None = None,
        subagent: bool | None = None,
        settings: Any = None,
    ) -> SyncSession:
        """Create a session, or open it if it exists; what is left out keeps its stored value."""
        opening = self._inner.session(id, agent=agent, title=title, cwd=cwd, subagent=subagent, settings=settings)
        return SyncSession(finish(opening))

    def tree(self) -> list[ChildInfo]:
        """The supervised children, in start order."""
        return self._inner.tree()

    prompt = blocking(Host.prompt)
    ask = blocking(Host.ask)
    wait = blocking(Host.wait)
    status = blocking(Host.status)
    allow = blocking(Host.allow)
    revoke = blocking(Host.revoke)
    grants = blocking(Host.grants)
    release = blocking(Host.release)
    cancel = blocking(Host.cancel)
    archive = blocking(Host.archive)
    unarchive = blocking(Host.unarchive)
    delete = blocking(Host.delete)
    supervise = blocking(Host.supervise)
    kill = blocking(Host.kill)


def loop_for(agents: Mapping[str, Agent]) -> Loop:
    """asyncio, which most async code needs, unless an agent's module uses trio and not asyncio."""
    for agent in agents.values():
        code: Any = agent.factory if isinstance(agent, PerSession) else agent
        code = inspect.unwrap(code.func if isinstance(code, functools.partial) else code)
        names = getattr(code, "__globals__", None) or getattr(inspect.getmodule(code), "__dict__", {})
        if "trio" in names and "asyncio" not in names:
            return "trio"
    return "asyncio"


def run_on(loop: Loop, main: Callable[[], Any]) -> Any:
    if loop == "trio":
        return trio.run(main)
    import asyncio

    return asyncio.run(main())


@contextlib.contextmanager
def open_host_sync(
    home: Path | None = None,
    *,
    app: str | None = None,
    agents: Mapping[str, Agent] | None = None,
    loop: Loop | None = None,
    **settings: Any,
) -> Iterator[SyncHost]:
    """Run a host for the length of a `with` block. The arguments are those of `open_host`.

    `loop` says what async agents and workers run on: asyncio, unless an agent's module imports only trio.
    """
    if loop not in (None, "asyncio", "trio"):
        raise checks.invalid(f"loop must be 'asyncio' or 'trio', not {shown(loop)}")
    opening = open_host(home, app=app, agents=agents, **settings)
    opened: concurrent.futures.Future[Host] = concurrent.futures.Future()
    ended: concurrent.futures.Future[None] = concurrent.futures.Future()
    leave: Reply[None] = Reply()

    async def main() -> None:
        async with opening as host:
            opened.set_result(host)
            await leave.wait()

    def run() -> None:
        try:
            run_on(loop or loop_for(agents if isinstance(agents, Mapping) else {}), main)
        except BaseException as error:
            (ended if opened.done() else opened).set_exception(error)
        if not ended.done():
            ended.set_result(None)

    def stop(_: object) -> None:
        if opened.exception() is None:
            opened.result()._bus.runtime.post(leave.set)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], name="peerbus", daemon=True)
    thread.start()
    try:
        yield SyncHost(Host(Caller(opened.result()._bus, blocking=True)))
    finally:
        opened.add_done_callback(stop)  # also if Ctrl-C came while it was opening
        thread.join()
        ended.result()
