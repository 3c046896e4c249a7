"""The restart coordinator's slow work, as tasks that outlive a crash of the actor.

The journal says how a restart went; the store makes its continuation happen once. Every step here can
be repeated, so a host that dies between the two leaves nothing that the next one cannot finish.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pykka
import trio

from peerbus.actors import messages as m
from peerbus.actors.base import log
from peerbus.actors.census import Census
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import Who
from peerbus.actors.domain.records import Restart
from peerbus.actors.store.holds import Delivery, Hold
from peerbus.supervision import ActorCrashed, ActorStopped, Reply, restart
from peerbus.supervision.tasks import Cancelled, Task

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus
    from peerbus.supervision.restart import Departure, Journal, Launch, Options, Record

T = TypeVar("T")

_OWN_SHUTDOWN = 5.0  # seconds that the application gets to exit, on top of the host's own closing
_LOOKS = (0.005, 0.25)  # seconds between looks at an unsettled restart: growing by a tenth, within these bounds
_UNBLOCK = 0.02  # seconds between looks for asks that stall the drain; it ends that much later at most
_LAST_LOOK = 1.0  # seconds at the close; the next host finishes what is left
TOO_EARLY = "restart-in-progress"  # the code with which a `Conclude` is put off
_NO_RECORD = "its host died while asking for it, or its record was damaged"


class Admitted(NamedTuple):
    """A request that has passed the host's own checks. `follows` is the restart whose notice is asking."""

    request: m.RequestRestart
    restart_id: str
    follows: str | None


class Refused(NamedTuple):
    session: int
    restart_id: str


class Unblock(NamedTuple):
    """End the waits for answers that only the next host can give: they would keep this one from leaving."""

    turns_only: bool


class ListHolds(NamedTuple):
    pass


class Orphan(NamedTuple):
    session_id: str
    hold: Hold


class Conclude(NamedTuple):
    """Tell a session how its restart went, unless that is done. Answered with what became of the notice."""

    session_id: str
    restart_id: str
    continues: bool
    continuation: str | None = None
    failure: str | None = None
    output: str | None = None


@dataclasses.dataclass(frozen=True)
class ForeignHost:
    """For a host that speaks for another program: that is the process to restart.

    `prepare` runs on a thread for each request. It may raise `RestartRefused`, and returns the launch with
    the options to use in place of the given ones.
    """

    pid: int
    prepare: Callable[[Options], tuple[Launch, Options]]


async def _off_loop(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    # A limiter of its own: the application's threads must not be able to hold a restart up.
    return await trio.to_thread.run_sync(functools.partial(function, *args, **kwargs), limiter=trio.CapacityLimiter(1))


class Restarts:
    on_restart: Callable[[], object] | None = None
    foreign: ForeignHost | None = None

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._inherited: Record | None = None  # the restart that started this host, until its session is told
        self._departure: Departure | None = None
        self._requesting: trio.Event | None = None
        self._leaving: Task | None = None
        self._reviewing: Task | None = None
        self._asked_again = False
        self._called_off: str | None = None
        self.left = False

    @functools.cached_property
    def _journal(self) -> Journal:
        return restart.Journal(self._bus.home)

    @property
    def under_way(self) -> bool:
        return self._leaving is not None or self.left

    def is_heir(self, session_id: str) -> bool:
        return self._inherited is not None and self._inherited.session_id == session_id and not self.under_way

    async def _call(self, message: object) -> Any:
        while True:
            try:
                return await self._bus.restart_coordinator.call(message)
            except BusError as error:
                if error.code != "store-busy":
                    raise

    # Leaving.

    def start(self, admitted: Admitted, reply: Reply[Any]) -> None:
        self._requesting = trio.Event()
        self._leaving = self._bus.runtime.spawn(lambda: self._leave(admitted, reply), self._leave_ended)

    def _leave_ended(self, _: object, error: BaseException | None) -> None:
        self._leaving = None
        if error is not None and not isinstance(error, Cancelled):
            log.error("the restart went wrong", exc_info=error)

    async def _leave(self, admitted: Admitted, reply: Reply[Any]) -> None:
        bus = self._bus
        with trio.CancelScope(shield=True):
            departure = await self._ask(admitted, reply)
        if departure is None:
            return
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_unblocking)  # until the host closes, or stays
            await bus.drain(bus.settings.restart_drain_timeout)
            with trio.CancelScope(shield=True):
                self.left = self._called_off is None and await _off_loop(departure.leave)
            if not self.left:
                nursery.cancel_scope.cancel()
            elif not bus.closing:
                bus.closing = True
                bus.runtime.spawn_native(self._shut_down, self._shut_down_ended)
        if not self.left and self._called_off is None:
            await self._stay(admitted.request.who)

    async def _stay(self, who: Who | None) -> None:
        """The restart has failed before this host left. Its session is told once the asking turn is over."""
        self._departure = None
        self._bus.resume()
        if who is not None and (proxy := self._bus.proxy(who.id)) is not None:
            with contextlib.suppress(ActorCrashed, ActorStopped):  # which also ends the turn
                await proxy.call(m.Drain())
        self.review()

    async def _keep_unblocking(self) -> None:
        while True:
            await trio.sleep(_UNBLOCK)
            # A server that `on_restart` is stopping lets its requests end before it closes the host.
            self._bus.restart_coordinator.tell(Unblock(turns_only=not (self.left and self.on_restart)))

    async def _ask(self, admitted: Admitted, reply: Reply[Any]) -> Departure | None:
        bus, who = self._bus, admitted.request.who
        try:
            departure = self._departure = await _off_loop(self._request, admitted)
        except Exception as error:
            if who is not None:
                bus.restart_coordinator.tell(Refused(who.key, admitted.restart_id))
            self._leaving = None
            if isinstance(error, restart.RestartRefused):
                reply.fail(BusError(f"restart-{error.code}", str(error), error.retry_after))
                return None
            reply.fail(BusError("restart-precheck-failed", f"the restart could not be prepared: {error!r}"))
            raise
        finally:
            if self._requesting is not None:
                self._requesting.set()
        record = departure.record
        bus.paused = True
        log.info("restart %s: accepted, by %s", record.restart_id, record.mode)
        reply.set(Restart(record.restart_id, str(record.phase)))
        return departure

    def _request(self, admitted: Admitted) -> Departure:
        request, settings = admitted.request, self._bus.settings
        options = restart.Options(
            mode=settings.restart_mode,
            cooldown=settings.restart_cooldown,
            max_chain=settings.max_restart_chain,
            drain_timeout=settings.restart_drain_timeout,
            leave_timeout=settings.close_timeout + _OWN_SHUTDOWN,
            start_timeout=settings.restart_start_timeout,
            health_url=settings.restart_health_url,
        )
        if self.foreign is None:
            launch = restart.this_process(settings.restart_command)
        else:
            launch, options = self.foreign.prepare(options)
        return restart.request_restart(
            self._journal,
            launch,
            options,
            restart_id=admitted.restart_id,
            app=self._bus.app,
            session_id=request.who.id if request.who else None,
            continue_after_restart=request.continues,
            continuation=request.continuation,
            follows=admitted.follows,
        )

    async def _shut_down(self) -> None:
        if self.on_restart is None:
            raise SystemExit(0)
        if inspect.isawaitable(result := self.on_restart()):
            await result

    def _shut_down_ended(self, _: object, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, Cancelled):
            if not isinstance(error, SystemExit):
                log.error("on_restart raised, so the host's block is ended instead", exc_info=error)
            self._bus.runtime.interrupt(error if isinstance(error, SystemExit) else SystemExit(0))

    def call_off(self, reason: str) -> None:
        """The user is stopping this host, so a restart that is still draining must not bring it back."""
        if not self.left:
            self._called_off = reason

    async def end(self) -> None:
        """The host is closing. A restart that was accepted goes ahead, unless it was called off."""
        for task in filter(None, (self._leaving, self._reviewing)):
            task.cancel()
        if self._requesting is not None:
            await self._requesting.wait()
        try:
            if self._departure is not None and self._called_off is not None:
                await _off_loop(self._departure.cancel, self._called_off)
            elif self._departure is not None:
                self.left = await _off_loop(self._departure.leave)
            if self._reviewing is not None:
                with trio.move_on_after(_LAST_LOOK):
                    await self._pass()
        except (restart.JournalError, BusError, pykka.ActorDeadError) as error:
            log.error("the restart journal was not brought up to date: %s", error)

    def shield(self) -> None:
        """Call on the main thread once the host has closed; see `Departure.shield`."""
        if self._departure is not None and self.left:
            self._departure.shield()

    # Arriving.

    async def begin(self) -> None:
        """Report in, and settle what can be settled before the application opens its sessions."""
        bus = self._bus
        if bus.app is not None and bus.settings.allow_restart:
            restart.preload()
        if bus.app is None or not os.path.isdir(os.path.join(bus.home, "restarts")):
            return  # most homes never had one
        try:
            foreign = self.foreign.pid if self.foreign else None
            self._inherited = await _off_loop(restart.report_in, self._journal, bus.app, bus.name, host_pid=foreign)
            if await self._pass():
                self.review()
        except restart.JournalError as error:
            log.error("%s", error)

    def review(self) -> None:
        self._asked_again = True
        if self._reviewing is None and self._bus.app is not None and not self._bus.closing:
            self._reviewing = self._bus.runtime.spawn(self._follow, self._review_ended)

    def _review_ended(self, _: object, error: BaseException | None) -> None:
        if not isinstance(error, Cancelled):
            self._reviewing = None
            if error is not None:
                log.error("a restart could not be settled: %s", error)

    async def _follow(self) -> None:
        pause, unsettled = _LOOKS[0], list[str]()
        while self._asked_again or unsettled:
            if self._asked_again:
                self._asked_again = False
                unsettled = await self._pass()
            else:  # a continuation can take hours, so this reads only its own record
                await trio.sleep(pause)
                pause = min(pause * 1.1, _LOOKS[1])
                unsettled = await self._advance_all([await _off_loop(self._journal.review, id) for id in unsettled])

    async def _pass(self) -> list[str]:
        """Take every step that is possible. Returns the ids of the restarts that are still unsettled."""
        orphans: list[Orphan] = await self._call(ListHolds())  # first: a hold is placed before its record
        records = await _off_loop(self._journal.unsettled, self._bus.app)
        known = {record.restart_id for record in records}
        for session_id, hold in orphans:
            if hold.restart not in known:
                await self._call(Conclude(session_id, hold.restart, hold.continues, failure=_NO_RECORD))
        return await self._advance_all(records)

    async def _advance_all(self, records: Sequence[Record | None]) -> list[str]:
        unsettled = []
        for record in records:
            if record is None or record.settled:
                continue
            try:
                if not await self._advance(record):
                    continue
            except BusError as error:
                if error.code != TOO_EARLY:
                    raise
            unsettled.append(record.restart_id)
        return unsettled

    async def _advance(self, record: Record) -> bool:
        """Take one restart a step further. True if it needs another look."""
        if record.active or self._is_anothers(record):
            return True
        phase, id = restart.Phase, record.restart_id
        move = functools.partial(_off_loop, self._journal.move, id)
        if record.phase is phase.FAILED:
            await self._conclude(record, record.reason or "no reason is known")
            await _off_loop(self._journal.mark_told, id)
            return False
        if not record.continue_after_restart:
            await self._conclude(record)
            await move(phase.READY, phase.CONSUMED)
            return False
        if record.phase is phase.READY:
            await move(phase.READY, phase.DELIVERING)
        notice = await self._conclude(record)
        if notice is not None and notice.open:
            return True
        if notice is not None and not notice.cut_off:
            await move(phase.DELIVERING, phase.CONSUMED)
        else:
            why = "the continuation was cut off" if notice else "the session or its notice is gone"
            await move(phase.DELIVERING, phase.DELIVERY_UNCERTAIN, reason=why)
        return False

    async def _conclude(self, record: Record, failure: str | None = None) -> Delivery | None:
        id, continues = record.restart_id, record.continue_after_restart
        notice: Delivery | None = await self._call(
            Conclude(record.session_id or "", id, continues, record.continuation, failure, record.output)
        )
        if self._inherited is not None and self._inherited.restart_id == id:
            self._inherited = None  # the session's next restart will have another heir
        return notice

    def _is_anothers(self, record: Record) -> bool:
        """A restart that succeeded is left to the host that it started, for as long as that lives."""
        if record.phase is restart.Phase.FAILED or record.reported_by == self._bus.name:
            return False
        return Census(self._bus).is_alive(record.reported_by)
