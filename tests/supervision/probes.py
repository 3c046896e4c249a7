"""Children that record what happens to them, and do what a test tells them to."""

import contextlib

import pykka
import trio
from trio.testing import wait_all_tasks_blocked as settle

from peerbus.supervision import Child, LoopActor, Reply

__all__ = ["Boom", "Probe", "ThreadProbe", "World", "ask", "crash", "leave", "settle", "states"]


class Boom(Exception):
    pass


def crash(actor):
    raise Boom


def leave(actor):
    actor.stop()


class _Recording:
    """A callable message is run with the actor. Any other is recorded and echoed."""

    def __init__(self, world, name):
        super().__init__()
        self.world, self.name = world, name

    def on_start(self):
        if self.world.bad_starts.get(self.name):
            self.world.bad_starts[self.name] -= 1
            self.world.events.append(f"refuse {self.name}")
            raise Boom
        self.world.actors[self.name] = self
        self.world.events.append(f"start {self.name}")

    def on_receive(self, message):
        if callable(message):
            return message(self)
        self.world.mail.append(message)
        return message

    def on_stop(self):
        self.world.events.append(f"stop {self.name}")

    def on_failure(self, kind, error, trace):
        self.world.failures.append((self.name, kind))


class Probe(_Recording, LoopActor):
    pass


class ThreadProbe(_Recording, pykka.ThreadingActor):
    pass


class World:
    def __init__(self):
        self.events, self.mail, self.failures = [], [], []
        self.actors, self.bad_starts = {}, {}

    def actor(self, name, kind=Probe, **options):
        return Child(name, kind, args=(self, name), **options)

    def slow(self, name, seconds, **options):
        """A task that takes `seconds` to stop."""

        async def run():
            self.events.append(f"start {name}")
            try:
                await trio.sleep_forever()
            finally:
                with trio.CancelScope(shield=True):
                    await trio.sleep(seconds)
                self.events.append(f"stop {name}")

        return Child(name, run, **options)

    def take(self):
        taken, self.events[:] = self.events[:], []
        return taken

    @contextlib.contextmanager
    def down(self, ref):
        """Keep an actor from coming back until time has passed after the block."""
        self.bad_starts[ref.spec.name] = 1
        ref.tell(crash)
        assert ref.state == "restarting"
        yield


def ask(ref, message):
    """Begin a call without waiting for it."""
    reply = Reply()
    ref.tell(message, reply)
    return reply


def states(root):
    return {info.path: info.state for info in root.tree()}
