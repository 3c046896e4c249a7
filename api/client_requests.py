"""What a host does for a client that is not a host itself, such as the command line.

A request is a map with an `op`. A refusal is raised; `moved` means that nothing was done, and that
another host may do it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Any

from peerbus.actors import protocol as m
from peerbus.actors.domain import checks, ids, settings
from peerbus.actors.domain.errors import BusError, shown, suggestion
from peerbus.actors.domain.json_data import from_json
from peerbus.actors.domain.records import Restart
from peerbus.actors.tree import Tree
from peerbus.caller import Caller
from peerbus.session import Session
from peerbus.tools.calls import handing_over, run_call
from peerbus.tools.results import ToolResult
from peerbus.tools.roster import roster_entry
from peerbus.tools.sending import answer_result, replied_result, sent_result

Request = Mapping[str, Any]
# For each op: what runs it, and the types of its fields.
Ops = Mapping[str, tuple[Callable[[Tree, Request], Awaitable[Any]], Mapping[str, Any]]]

_NONE = type(None)
# Who acts (see `identify`), and the time on the monotonic clock after which the client may have given up.
_ACTING = {"as": (str, _NONE), "shell": (list, _NONE), "deadline": (float, _NONE)}
# A client goes by the config file. So a host that was given one of these as a keyword does not relay an ask.
_WAIT_SETTINGS = {"wait_timeout", "ask_busy_timeout", "max_wait"}
_STORING_SETTINGS = ("durability", "max_answer_bytes")
_MAX_RELAYED_ROWS = 2000  # of a roster: more would stall the application's loop, and might not fit a frame


async def attach(caller: Caller, id: str, *, create: bool) -> Session:
    """A handle that does not own its session. With `create`, an unknown id becomes a mailbox of no application."""
    return Session(caller, await caller.call(caller.bus.session_manager, m.Attach(checks.id_or_name(id), create)))


async def shell_session(caller: Caller, name: str | None, shell: Sequence[object]) -> Session | None:
    """The first of the ids in `shell`, from the client's environment, that is a session. It refuses `--as name`."""
    for id in filter(ids.is_session_id, shell):
        try:
            request = m.Attach(str(id), create=False, of_shell=True)
            session = Session(caller, await caller.call(caller.bus.session_manager, request))
        except BusError as error:
            if error.code != "unknown-target":
                raise
        else:
            if name is not None:
                raise BusError(
                    "unauthorized",
                    f"this is the shell of session {session.name or session.id}, and acts as it; leave out --as",
                )
            return session
    return None


async def identify(caller: Caller, name: str | None, shell: Sequence[object]) -> Session:
    """Whom a client acts as. In an agent's `shell` it is that session, with the limits on a model's calls.

    Otherwise it is `name`, or else `cli`, which is created as a mailbox if need be.
    """
    own = await shell_session(caller, name, shell)
    return own._as_model() if own else await attach(caller, ids.CLI if name is None else name, create=True)


def extend(bus: Tree, op: str, run: Callable[[Tree, Request], Awaitable[Any]], fields: Mapping[str, Any]) -> None:
    """Have one host answer `op` as well."""
    before = bus.service

    async def service(request: Any) -> Any:
        is_ours = isinstance(request, dict) and request.get("op") == op
        return await (handle(bus, request, {op: (run, fields)}) if is_ours else before(request))

    bus.service = service


async def handle(bus: Tree, request: Any, ops: Ops | None = None) -> Any:
    ops = ops or _OPS
    if not isinstance(request, dict):
        raise checks.invalid(f"a request is a map, not {shown(request)}")
    op = request.get("op")
    if not isinstance(op, str) or op not in ops:
        raise checks.invalid(f"there is no op {shown(op)}; {suggestion(op, ops)}")
    run, shape = ops[op]
    for key in request.keys() - shape.keys() - {"op"}:
        raise checks.invalid(f"a request for {op} has no field {shown(key)}")
    for key, types in shape.items():
        if not isinstance(request.get(key), types):
            raise checks.invalid(f"in a request for {op}, {key} cannot be {shown(request.get(key))}")
    return await run(bus, request)


async def _acting(bus: Tree, request: Request, configured: Mapping[str, Any] | None = None) -> Session:
    session = await identify(Caller(bus), request.get("as"), request.get("shell") or ())
    # A host that wakes from a suspension must not act on what its client has settled elsewhere since.
    if request.get("deadline") is not None and time.monotonic() >= request["deadline"]:
        raise BusError("moved", "its client has stopped waiting")
    return session._with(durable=(configured or _configured(bus))["durability"] == "power")


def _configured(bus: Tree) -> dict[str, Any]:
    """A client goes by the config file as it is now, whatever this host was started with."""
    try:
        config = bus.config.read()
    except BusError:  # a broken edit leaves the last good file in force
        config = bus.config.config
    return {name: config.settings.get(name, settings.FIELDS[name].default) for name in _STORING_SETTINGS}


def reported(result: ToolResult) -> dict[str, Any]:
    """A result as a client gets it. A refusal is raised."""
    if result.error is not None:
        pause = result.data["retryAfterMs"]
        raise BusError(result.error, result.data["message"], None if pause is None else pause / 1000)
    return {"text": result.text, "data": result.data}


async def _ping(bus: Tree, request: Request) -> None:
    pass


async def _tree(bus: Tree, request: Request) -> list[dict[str, Any]]:
    return [dataclasses.asdict(child) for child in bus.root.tree()]


async def _restart(bus: Tree, request: Request) -> str:
    restart: Restart = await Caller(bus).call(bus.restart_coordinator, m.RequestRestart(None))
    return restart.restart_id


async def _id(bus: Tree, request: Request) -> dict[str, Any]:
    session = await _acting(bus, request)
    return reported(ToolResult(session.id, {"id": session.id, "name": session.name}))


async def _tool(bus: Tree, request: Request) -> dict[str, Any]:
    session = await _acting(bus, request)
    return reported(await run_call(session, request["tool"], request.get("arguments")))


def _time(value: Any) -> Any:
    """A moment travels as ISO 8601 text, and a span as seconds."""
    try:
        return datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        raise checks.invalid(f"{shown(value)} is not an ISO 8601 time") from None


async def _send(bus: Tree, request: Request) -> dict[str, Any]:
    session = await _acting(bus, request)
    options = {name: request[name] for name in ("mode", "key", "supersede")}
    options |= {name: _time(request.get(name)) for name in ("delay", "at", "expires")}
    sent = await session.send(request["target"], request["text"], data=from_json(request.get("data")), **options)
    return reported(await sent_result(session, sent))


async def _reply(bus: Tree, request: Request) -> dict[str, Any]:
    is_relayed, configured = request.get("deadline") is not None, _configured(bus)
    if is_relayed and any(getattr(bus.settings, name) != value for name, value in configured.items()):
        raise BusError("moved", "this host does not keep an answer as the config file says")
    session = await _acting(bus, request, configured)
    replied = await session.reply(request["text"], data=from_json(request.get("data")), ask_id=request.get("askId"))
    return reported(await replied_result(session, replied))


async def _ask(bus: Tree, request: Request) -> dict[str, Any]:
    """`bus_ask` with a key, so that it can be repeated."""
    if bus.keywords.keys() & _WAIT_SETTINGS:
        raise BusError("moved", "this host does not wait as long as the config file says")
    session = await _acting(bus, request)
    answer = await session.ask(
        request["target"],
        request["text"],
        data=from_json(request.get("data")),
        timeout=request.get("timeout"),
        key=request["key"],
    )
    return reported(await answer_result(session, answer))


async def _take(bus: Tree, request: Request) -> AbstractAsyncContextManager[dict[str, Any]]:
    """Hands over a message that is there already. It does not wait: a host that is suspended meanwhile would be
    given the next message, and sit on it.
    """
    arguments = {"from": request.get("from"), "askId": request.get("askId"), "timeoutMs": 0}
    return taking(await _acting(bus, request), arguments)


@contextlib.asynccontextmanager
async def taking(session: Session, arguments: Mapping[str, Any]) -> AsyncIterator[dict[str, Any]]:
    """The data of a `bus_wait`. Its message goes back to the inbox unless the block ends normally."""
    async with handing_over(session, "bus_wait", arguments) as result:
        yield reported(result)["data"]


async def _roster(bus: Tree, request: Request) -> dict[str, Any]:
    if "roster_scope" in bus.keywords:
        raise BusError("moved", "this host may not list the sessions that the config file says")
    session, limit = await _acting(bus, request), request.get("limit")
    is_capped = bus.app is not None and (limit is None or limit > _MAX_RELAYED_ROWS)  # the client's own host has no app
    most = _MAX_RELAYED_ROWS if is_capped else limit
    rows = await session.roster(limit=None if most is None else most + 1, after=request.get("after"))
    page = rows[:most]
    if is_capped and len(page) < len(rows):
        raise BusError("moved", "the roster is too long to relay")
    # To a client, which runs no session, every live one is in another process.
    entries = [roster_entry(row) | {"remote": row.remote or row.live} for row in page]
    return {"sessions": entries, "more": len(page) < len(rows)}


_CONTENT = {"text": str, "data": (str, _NONE)}  # the data is JSON
_TIMES = {"delay": (int, float, _NONE), "at": (str, _NONE), "expires": (int, float, str, _NONE)}

_OPS: Ops = {
    "ping": (_ping, {}),
    "tree": (_tree, {}),
    "restart": (_restart, {}),
    "id": (_id, _ACTING),
    "tool": (_tool, {**_ACTING, "tool": str, "arguments": (dict, _NONE)}),
    "send": (_send, {**_ACTING, **_CONTENT, **_TIMES, "target": str, "mode": str, "key": str, "supersede": bool}),
    "reply": (_reply, {**_ACTING, **_CONTENT, "askId": (str, _NONE)}),
    "ask": (_ask, {**_ACTING, **_CONTENT, "target": str, "key": str, "timeout": (int, float, _NONE)}),
    "take": (_take, {**_ACTING, "from": (str, _NONE), "askId": (str, _NONE)}),
    "roster": (_roster, {**_ACTING, "limit": (int, _NONE), "after": (str, _NONE)}),
}
