"""What tests run inside a host's process, with `Host.run`."""

import math
import os
import resource
import select
import signal
import threading
import warnings

import anyio
import psutil

from peerbus.actors import syncer, writer
from peerbus.actors.store import admission
from tests.actors.links.puppet import Syncing


def set_patience(puppet, seconds):
    writer.PATIENCE = seconds


def signal_self_in_next_commit(puppet, number):
    """The signal comes with the message inserted, the store locked and nothing committed."""
    conclude = admission.conclude

    def conclude_then_signal(*args, **kwargs):
        admission.conclude = conclude
        result = conclude(*args, **kwargs)
        os.kill(os.getpid(), number)
        return result

    admission.conclude = conclude_then_signal


def die_after_next_commit(puppet):
    """The message is committed, and its sender is never told."""
    conclude = admission.conclude

    def conclude_then_doom(*args, **kwargs):
        puppet.host._bus.writer._effects.insert(0, (os.kill, (os.getpid(), signal.SIGKILL)))
        return conclude(*args, **kwargs)

    admission.conclude = conclude_then_doom


def hold_syncs(puppet):
    """Each sync is reported as it begins, and ends only after `let_syncs_end`."""
    db, may_end = puppet.host._bus.db, threading.Event()
    sync, puppet.syncs_may_end = db.sync, may_end

    def sync_when_let():
        puppet.report(Syncing())
        may_end.wait()
        sync()

    db.sync = sync_when_let
    syncer._PROOF = math.inf  # it is a slow disk, whose syncs all run on a thread


def let_syncs_end(puppet):
    puppet.syncs_may_end.set()


def fork_a_bystander(puppet):
    """As `multiprocessing` does: the child keeps a copy of every socket. It ends when its parent's requests do."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking with threads
        pid = os.fork()
    if not pid:
        puppet.reports.close()
        hang_up = select.poll()
        hang_up.register(puppet.requests, select.POLLHUP)
        hang_up.poll()
        os._exit(0)
    return pid


def limit(puppet, name, value):
    kind = getattr(resource, name)
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (hard if value is None else value, hard))


def descriptors(puppet):
    return psutil.Process().num_fds()


def held_writes(puppet):
    return len(puppet.host._bus.writer._inputs)


async def send_all(puppet, sender, target, texts):
    return [await puppet.sessions[sender].send(target, text) for text in texts]


async def ask_all(puppet, sender, target, texts):
    return [await puppet.sessions[sender].ask(target, text) for text in texts]


async def take(puppet, session, count):
    return [(await puppet.sessions[session].wait(timeout=20)).text for _ in range(count)]


async def send_and_cancel_waits(puppet, sender, target, count):
    session = puppet.sessions[sender]
    for number in range(count):
        await session.send(target, str(number))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.wait)
            await anyio.lowlevel.checkpoint()
            tasks.cancel_scope.cancel()


def is_paused(puppet):
    return puppet.host._bus.host.paused


async def send_as_model(puppet, sender, target):
    return await puppet.sessions[sender]._as_model().send(target, "hello")
