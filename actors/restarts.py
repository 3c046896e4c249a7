"""The restart coordinator's slow work, as tasks that outlive a crash of the actor.

The journal says how a restart went; the store makes its continuation happen once. Every step here can
be repeated, so a host that dies between the two leaves nothing that the next one cannot finish.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pykka
import trio

from peerbus.actors import messages as m
from peerbus.actors.base import log
from peerbus.actors.census import Census
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.records import Restart
from peerbus.actors.store.holds import Delivery, Hold
from peerbus.supervision import Reply, restart
from peerbus.supervision.tasks import Cancelled, Task

if TYPE_CHECKING:
    from peerbus.actors.bus import Bus
    from peerbus.supervision.restart import Departure, Journal, Launch, Options, Record

T = TypeVar("T")

_OWN_SHUTDOWN = 5.0  # seconds that the application gets to exit, on top of the host's own closing
_LOOKS = (0.005, 0.25)  # seconds between looks at an unsettled restart: growing by a tenth, within these bounds
_LAST_LOOK = 1.0  # seconds at the close; the next host finishes what is left


class Accepted(NamedTuple):
    session: int
    restart_id: str


class Refused(NamedTuple):
    session: int
    host: str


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
        self._inherited: Record | None = None  # the restart that started this host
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

    def start(self, request: m.RequestRestart, follows: str | None, reply: Reply[Any] | None) -> None:
        self._requesting = trio.Event()
        self._leaving = self._bus.runtime.spawn(
            lambda: self._leave(request, follows, reply or Reply()), self._leave_ended
        )

    def _leave_ended(self, _: object, error: BaseException | None) -> None:
        self._leaving = None
        if error is not None and not isinstance(error, Cancelled):
            log.error("the restart went wrong", exc_info=error)

    async def _leave(self, request: m.RequestRestart, follows: str | None, reply: Reply[Any]) -> None:
        bus = self._bus
        with trio.CancelScope(shield=True):
            departure = await self._ask(request, follows, reply)
        if departure is None:
            return
        await bus.drain(bus.settings.restart_drain_timeout)
        with trio.CancelScope(shield=True):
            self.left = self._called_off is None and await _off_loop(departure.leave)
        if not self.left:
            self._departure = None
            bus.resume()
            self.review()
        elif not bus.closing:
            bus.closing = True
            bus.runtime.spawn_native(self._shut_down, self._shut_down_ended)

    async def _ask(self, request: m.RequestRestart, follows: str | None, reply: Reply[Any]) -> Departure | None:
        bus, who = self._bus, request.who
        try:
            departure = self._departure = await _off_loop(self._request, request, follows)
        except Exception as error:
            if who is not None:
                bus.restart_coordinator.tell(Refused(who.key, bus.name))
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
        if who is not None:
            bus.restart_coordinator.tell(Accepted(who.key, record.restart_id))
        log.info("restart %s: accepted, by %s", record.restart_id, record.mode)
        reply.set(Restart(record.restart_id, str(record.phase)))
        return departure

    def _request(self, request: m.RequestRestart, follows: str | None) -> Departure:
        settings = self._bus.settings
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
            app=self._bus.app,
            session_id=request.who.id if request.who else None,
            continue_after_restart=request.continues,
            continuation=request.continuation,
            follows=follows,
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
        if bus.app is None or not os.path.isdir(os.path.join(bus.home, "restarts")):
            return  # most homes never had one, and their hosts import nothing for it
        try:
            self._inherited = await _off_loop(
                restart.report_in, self._journal, bus.app, host_pid=self.foreign.pid if self.foreign else None
            )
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
        pause = _LOOKS[0]
        while self._asked_again:
            self._asked_again = False
            if await self._pass():
                self._asked_again = True
                await trio.sleep(pause)
                pause = min(pause * 1.1, _LOOKS[1])

    async def _pass(self) -> bool:
        """Take every step that is possible. True if some restart is still unsettled."""
        orphans: list[Orphan] = await self._call(ListHolds())  # first: a hold is placed before its record
        records = await _off_loop(self._journal.unsettled, self._bus.app)
        known = {record.session_id for record in records}
        for session_id, hold in orphans:
            if session_id not in known and hold.restart is None:  # its host died before the journal had it
                await self._call(Refused(hold.session, hold.host))
            elif session_id not in known and hold.restart is not None:
                await self._call(Conclude(session_id, hold.restart, hold.continues, failure="its record is lost"))
        return any([await self._advance(record) for record in records])

    async def _advance(self, record: Record) -> bool:
        """Take one restart a step further. True if it needs another look."""
        if record.active or self._is_anothers(record):
            return True
        phase, step, id = restart.Phase, restart.Step, record.restart_id
        move = functools.partial(_off_loop, self._journal.move, id)
        conclude = Conclude(record.session_id or "", id, record.continue_after_restart, record.continuation)
        if restart.next_step(record) is step.DELIVER:
            await move(phase.READY, phase.DELIVERING)
            record = dataclasses.replace(record, phase=phase.DELIVERING)
        if record.phase is phase.FAILED:
            conclude = conclude._replace(failure=record.reason or "no reason is known", output=record.output)
        notice: Delivery | None = await self._call(conclude)
        running, ended = (notice.open, not notice.open and not notice.cut_off) if notice else (False, False)
        match restart.next_step(record, running=running, ended=ended):
            case step.WAIT:
                return True
            case step.TELL:
                await _off_loop(self._journal.mark_told, id)
            case step.CONSUME:
                await move(record.phase, phase.CONSUMED)
            case step.GIVE_UP:
                why = "the continuation was cut off" if notice else "the session or its notice is gone"
                await move(phase.DELIVERING, phase.DELIVERY_UNCERTAIN, reason=why)
        return False

    def _is_anothers(self, record: Record) -> bool:
        """A restart that succeeded is left to the host that it started, for as long as that lives."""
        mine = self._inherited is not None and self._inherited.restart_id == record.restart_id
        if mine or record.phase is restart.Phase.FAILED:
            return False
        bus = self._bus
        census = Census(bus)
        return any(
            host.pid == record.new_pid and host.app == bus.app and name != bus.name and census.is_alive(name)
            for name, host in census.hosts.items()
        )
