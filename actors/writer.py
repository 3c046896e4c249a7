"""The host's one writer: it runs all inputs that are ready in one transaction, a *pass*.

Nobody else can write during a pass, so each actor decides once, and nothing needs confirming. What a handler wants
done outside the store is an *effect*, which happens only after the commit. So no caller, runner or other host ever
sees something that a crash could take back.
"""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from peerbus.actors.domain.errors import BusError
from peerbus.actors.effects import Effect, run_effects
from peerbus.actors.store import database
from peerbus.actors.store.host_store import News, Store
from peerbus.actors.syncer import Sync, Syncer
from peerbus.supervision import ActorRef, Reply
from peerbus.supervision.batcher import Batcher
from peerbus.supervision.runtime import Runtime

log = logging.getLogger("peerbus")

PATIENCE = 10.0  # seconds until a caller hears `store-busy`; work that nobody waits for keeps trying

# A pass ends at either bound. A longer one saves little, and holds back effects that a worker or another process could
# be busy with. A plain message has one effect, and the beginning or end of a turn about two.
_MAX_INPUTS = 40
_MAX_EFFECTS = 32
_BUSY_PAUSES = (0.001, 0.02)  # between tries at the lock: half the wait so far, within these bounds
_FAILED_PAUSE = 1.0  # seconds until work that nobody waits for is tried again; a full disk is not freed sooner

_STORE_ERRORS = (BusError, OSError, *database.Failure)  # an OSError is a moment without descriptors, for instance


def store_busy() -> BusError:
    return BusError(
        "store-busy",
        f"another process has held the store's lock for {PATIENCE:g} s (a suspended host, or an open SQLite "
        "shell); let it go on, then try again",
    )


class Input:
    """A message for one of an actor's `writes`."""

    __slots__ = ("actor", "blocked_at", "message", "reply")

    def __init__(self, actor: ActorRef, message: object, reply: Reply[Any] | None = None) -> None:
        self.actor = actor
        self.message = message
        self.reply = reply
        self.blocked_at = math.inf  # since when another process's lock has held it up


class Postponed(NamedTuple):
    """An input, sent with its reply to the actor that it has to wait for. That actor submits it again."""

    actor: ActorRef
    message: object


class _Down(Exception):
    """A handler has called an actor that is being restarted."""

    def __init__(self, actor: ActorRef) -> None:
        self.actor = actor


class Writer:
    # Set by the tree, which knows who is concerned.
    on_touch: Callable[[int, bool], Input | None]  # the input that has a session looked at
    on_news: Callable[[News], object]

    def __init__(self, runtime: Runtime, db: Store, *, syncs: bool) -> None:
        self.runtime = runtime
        self.db = db
        self.passes = 0
        self.is_blocked = False  # by another process's lock
        self._always_syncs = syncs
        self._inputs: deque[Input] = deque()
        self._batcher = Batcher(runtime, self._pass)
        self._alone = 0  # inputs that are still to get a transaction each, after they failed together
        self._effects: list[Effect] = []
        self._undo: list[Effect] = []
        self._current: Input | None = None  # while its reply is the writer's to give
        self._culprit: ActorRef | None = None
        self._closed = False
        self._rows_written = 0  # at the last pass that was synced
        self.syncer = Syncer(runtime, lambda: not (self._inputs or db.guard.is_checkpointing()))

    @property
    def is_idle(self) -> bool:
        return not (self._inputs or self.syncer.is_busy)

    def submit(self, actor: ActorRef, message: object, reply: Reply[Any] | None = None) -> None:
        """Have `actor` handle a message in a pass. On the loop's thread only."""
        if self._closed:
            actor.tell(message, reply)
            return
        self._inputs.append(Input(actor, message, reply))
        if not self.is_blocked:
            self._batcher.request()

    def close(self) -> None:
        """Give what still waits, and what comes later, to its actor, which has stopped and so fails the call."""
        self._closed = True
        while self._inputs:
            waiting = self._inputs.popleft()
            waiting.actor.tell(waiting.message, waiting.reply)

    # For handlers, during a pass.

    def call(self, actor: ActorRef, message: object) -> Any:
        """Have another actor handle a message now. If it is down, the input starts anew once it is up.

        So a handler calls others only before it writes anything that must not be written twice.
        """
        if actor.state != "running":
            raise _Down(actor)
        incarnation = actor.incarnation
        try:
            return incarnation.writes[type(message)](incarnation, message)
        except BaseException:
            self._culprit = self._culprit or actor
            raise

    def after(self, effect: Callable[..., object], *args: Any) -> None:
        """Do this once the pass is committed."""
        self._effects.append((effect, args))

    def on_rollback(self, undo: Callable[..., object], *args: Any) -> None:
        """For what a handler changes in memory, other than a cache."""
        self._undo.append((undo, args))

    def take_input(self) -> Input:
        """The handler, and no longer the writer, sees to it that the input gets its reply."""
        taken, self._current = self._current, None
        assert taken is not None
        return taken

    def postpone(self, wait_for: ActorRef) -> None:
        """Handle the input again when `wait_for` says so."""
        taken = self.take_input()
        self.after(wait_for.tell, Postponed(taken.actor, taken.message), taken.reply)

    # The pass.

    def _pass(self) -> None:
        inputs, db = self._inputs, self.db
        if not inputs:
            return
        followed, alone = db.followed, self._alone > 0
        try:
            db.verify()
            db.begin()
        except database.Busy:
            self._wait_for_lock()
            return
        except _STORE_ERRORS as error:
            self._alone -= alone
            for each in [inputs.popleft() for _ in range(1 if alone else len(inputs))]:
                self._fail(each, error)
        else:
            batch = [inputs.popleft()]
            try:
                self._handle_all(batch, alone=alone)
                if self._always_syncs or db.wants_sync:
                    db.make_room_for_syncs()
                db.commit()
            except BaseException as error:
                self._roll_back(batch, followed, error)
            else:
                self._alone -= alone
                self._committed()
        if inputs:
            self._batcher.request()

    def _handle_all(self, batch: list[Input], *, alone: bool) -> None:
        """The batch comes with its first input, and gains the others that are handled."""
        db, inputs = self.db, self._inputs
        room = 0 if alone else min(len(inputs), _MAX_INPUTS - 1)  # not for what a handler submits
        self.passes += 1
        db.catch_up()
        self._handle(batch[0])
        while len(batch) <= room and len(self._effects) < _MAX_EFFECTS:
            batch.append(inputs.popleft())
            self._handle(batch[-1])
        while db.touched:
            touched, db.touched = db.touched, {}
            for session, is_ours in touched.items():
                look = self.on_touch(session, is_ours)
                if look is not None and alone:  # a session that cannot be looked at must not fail this input
                    self.after(self.submit, look.actor, look.message)
                elif look is not None:
                    self._handle(look)

    def _handle(self, given: Input) -> None:
        """Run one input. Its reply, its refusal and its news all become effects."""
        actor, reply = given.actor, given.reply
        if reply is not None and reply.abandoned:
            return
        if actor.state != "running":
            self.after(actor.tell, given.message, reply)
            return
        self._current, self._culprit = given, None
        try:
            result = self.call(actor, given.message)
        except _Down as down:
            self.postpone(down.actor)
        except BusError as error:  # a refusal comes before any write that it would spoil
            self.after(self._refuse, given, error.with_traceback(None))
        else:
            if reply is not None and self._current is not None:
                self._effects.append((reply.set, (result,)))
        db = self.db
        if db.news:
            for item in db.news:
                self._effects.append((self.on_news, (item,)))
            db.news.clear()
        self._culprit = None

    def _committed(self) -> None:
        effects, self._effects = self._effects, []
        self._undo.clear()
        if self._always_syncs or self.db.wants_sync:
            self.db.wants_sync = False
            before, self._rows_written = self._rows_written, self.db.rows_written()
            self.syncer.add([self.db.sync], effects, has_written=self._rows_written != before)
        elif self.syncer.is_busy:  # behind a sync, too, effects keep their order
            self.syncer.add([], effects, has_written=False)
        else:
            run_effects(effects)

    def after_sync(self, files: Iterable[Sync], effect: Callable[..., object], *args: Any) -> None:
        """For what was written outside a pass: do this once those files are as durable as a commit."""
        if self._always_syncs:
            self.syncer.add(files, [(effect, args)], has_written=True)
        else:
            effect(*args)

    # When it goes wrong.

    def _roll_back(self, batch: list[Input], followed: int, error: BaseException) -> None:
        """Then run the inputs one to a transaction, so that only the guilty one fails."""
        try:
            self.db.rollback()
        finally:
            self.db.start_afresh(followed)
            self._effects.clear()
            undo, self._undo = self._undo, []
            run_effects(undo[::-1])
        if self._alone and not isinstance(error, KeyboardInterrupt):
            self._alone -= 1
            self._fail(batch[0], error)
            return
        self._alone = max(self._alone, len(batch))
        self._inputs.extendleft(reversed(batch))
        if isinstance(error, KeyboardInterrupt):  # under asyncio, Ctrl-C lands in whatever code is running
            self.runtime.interrupt(error)

    def _fail(self, given: Input, error: BaseException) -> None:
        """For an input that failed alone. The store's trouble is a refusal; any other error crashes the actor."""
        if isinstance(error, _STORE_ERRORS):
            self._refuse(given, error if isinstance(error, BusError) else database.failed(error))
            if given.reply is None and not self.db.is_lost:
                self.runtime.later(_FAILED_PAUSE, lambda: self.submit(given.actor, given.message))
            return
        culprit = self._culprit or given.actor
        if given.reply is not None:
            given.reply.fail(culprit.crashed(error))
        if culprit.state == "running":
            culprit.stop(error)

    @staticmethod
    def _refuse(given: Input, error: BusError) -> None:
        if given.reply is None:
            log.error("%s: %s", given.actor.path, error)
        else:
            given.reply.fail(error)

    def _wait_for_lock(self) -> None:
        """Without blocking the loop. Inputs keep their order."""
        now, inputs = self.runtime.now(), self._inputs
        for waiting in reversed(inputs):
            if waiting.blocked_at <= now:
                break
            waiting.blocked_at = now
        waited = now - inputs[0].blocked_at
        self.is_blocked = True
        self.runtime.later(min(max(waited / 2, _BUSY_PAUSES[0]), _BUSY_PAUSES[1]), self._try_again)
        if waited >= PATIENCE:
            late = [each for each in inputs if each.reply is not None and now - each.blocked_at >= PATIENCE]
            self._inputs = deque(each for each in inputs if each.reply is None or now - each.blocked_at < PATIENCE)
            self._alone = min(self._alone, len(self._inputs))
            for each in late:
                self._refuse(each, store_busy())

    def _try_again(self) -> None:
        self.is_blocked = False
        self._pass()
