"""Takes each step on a real host and on the reference, and compares all that a caller can see of the two."""

import contextlib
import math
import os
import tempfile
import time
from unittest import mock

import trio
import trio.testing

import peerbus
from tests.model import reference
from tests.model.reference import AGENTS, IDS, POLICIES, Refused, data_of
from tests.support import Call, loaded, settle

PAUSE = 100  # seconds; every timeout and window ends well between two multiples of it
STOPS = (30, 55, PAUSE)  # within a pause: mail is due before the first, waits end before the second, then mail expires
SECRET = "only the application may read this"
SETTINGS = {
    "allow": [peerbus.Allow(*rule) for rule in reference.RULES],
    "max_sends_per_window": reference.MAX_SENDS,
    "rate_window": reference.WINDOW,
    "max_pending_per_pair": reference.MAX_PENDING,
    "max_attempts": reference.MAX_ATTEMPTS,
    "max_chain": reference.MAX_CHAIN,
    "resumed_idle": 0,
    "close_timeout": 0,
}


class Mismatch(AssertionError):
    pass


class Unhandled(Exception):
    """Ends a `receive` block."""


def same(what, real, expected):
    if real != expected:
        raise Mismatch(f"{what}: the bus has {real!r}, and the reference {expected!r}")


def pick(items, number):
    """Counted from the newest, which small numbers therefore favour."""
    return items[-1 - number % len(items)] if items else None


class Trial:
    """The methods under "Steps" are what a test draws. A step that does not apply just now does nothing."""

    def __init__(self, home, nursery, clock):
        self.model = reference.Bus()
        self.home, self.nursery, self.clock = home, nursery, clock
        self.stack = contextlib.AsyncExitStack()
        self.handles = {}  # the reference's sessions and their real handles
        self.turns = {}  # by session id: the real turn, and the channel that ends it
        self.ids = {}  # the reference's mail and its real ids
        self.calls = {}  # the reference's open waits and their real calls
        self.text = ""

    async def agent(self, turn):
        id = turn.session.id
        assert id not in self.turns, f"two turns of {id} at once"
        send, ending = trio.open_memory_channel(1)
        self.turns[id] = turn, send
        try:
            result = await ending.receive()
        finally:
            del self.turns[id]
        if isinstance(result, Exception):
            raise result
        return result

    async def start_host(self):
        agents = {id: peerbus.agent(self.agent, **policy) for id, policy in POLICIES.items()}
        opening = peerbus.open_host(self.home, agents=agents, **SETTINGS)
        self.host = await self.stack.enter_async_context(opening)

    async def close_host(self):
        self.clock.autojump_threshold = 0.01  # closing may sleep
        await self.stack.aclose()
        self.clock.autojump_threshold = math.inf

    async def handle(self, id):
        """A deleted session is made anew when it is to act."""
        if self.model.sessions.get(id) not in self.handles:
            await self.open(id)
            await self.check()
        session = self.model.sessions[id]
        return session, self.handles[session]

    async def launch(self, coroutine):
        call = Call()
        self.nursery.start_soon(call._run, coroutine)
        await self.rest()
        return call

    async def rest(self):
        """Lets timers that are due, and an actor's pause before its restart, pass."""
        await settle()
        while any(child.state == "restarting" for child in self.host.tree()):
            self.clock.jump(0.1)
            await settle()

    async def both(self, coroutine, expect, *arguments):
        """The real result and the expected one, or two Nones if both refuse with the same code."""
        call = await self.launch(coroutine)
        try:
            expected, code = expect(*arguments), None
        except Refused as refusal:
            expected, (code,) = None, refusal.args
        same("the refusal", call._error and call._error.code, code)
        if isinstance(expected, reference.Wait):
            self.calls[expected] = call
        else:
            same("whether the call returned", call._done.is_set(), True)
        return call._value, expected

    def letter(self, session, target, key):
        """The text and the key to send. A repeated key comes with its first text, unless it ends in "!"."""
        first = self.model.keys.get((session, self.model.sessions.get(target), key))
        return first.text if first else self.text, key and key.rstrip("!")

    def amendable(self):
        """The mail that may be withdrawn or retried."""
        return [mail for mail in self.ids if mail.kind != "answer" and not mail.target.deleted]

    def name(self, mail, id):
        same(f"the id of {mail.text}", id, self.ids.setdefault(mail, id))

    # Comparisons.

    def same_message(self, message, mail):
        same(
            "a message",
            message and (message.text, message.data, message.kind, message.sender, message.status),
            mail and (mail.text, mail.data, mail.kind, mail.sender and mail.sender.id, mail.verdict),
        )
        if mail:
            self.name(mail, message.id)
            same("whether a message gives the secret away", SECRET in repr(message), False)
            same("the source", message.source, "peer-bus-message" if mail.sender else "user")
            if mail.kind != "message":
                self.name(mail.question or mail, message.ask_id)

    def same_messages(self, messages, mails):
        same("the texts", [message.text for message in messages], [mail.text for mail in mails])
        for message, mail in zip(messages, mails, strict=True):
            self.same_message(message, mail)

    def same_result(self, sent, mail):
        if mail:
            session = mail.sender
            state, pending, replaced = mail.sent
            same("the result", (sent.target_state, sent.replaced), (state, self.ids.get(replaced)))
            self.model.proceed()
            if mail not in self.ids and mail.receipt[0] not in ("queued", "scheduled"):
                # A wait takes it in the send's own commit. A turn may, or it may begin in the next.
                if mail.receipt[0] == "received" or sent.pending_from_you < pending:
                    pending = sum(each.sender is session and each.kind != "answer" for each in mail.target.queued)
                mail.sent = state, pending, replaced
            same("pending_from_you", sent.pending_from_you, pending)
            self.name(mail, sent.message_id)

    def same_ending(self, call, wait):
        result, code = (None, wait.result) if isinstance(wait.result, str) else (wait.result, None)
        same("the refusal of a wait", call._error and call._error.code, code)
        if code is None and wait.edge:
            answer = call._value
            expected = (result.verdict, result.text or None, result.data) if result else ("pending", None, None)
            same("the answer", (answer.status, answer.text, answer.data), expected)
            same("whether an answer gives the secret away", SECRET in repr(answer), False)
            self.name(wait.question, answer.ask_id)
        elif code is None:
            self.same_message(call._value, result)

    async def check(self):
        model = self.model
        await self.rest()
        model.proceed()
        for wait, call in list(self.calls.items()):
            same(f"whether a wait of {wait.session.id} has ended", call._done.is_set(), wait.done)
            if wait.done:
                self.same_ending(self.calls.pop(wait), wait)
        same("the running sessions", set(self.turns), {id for id, s in model.sessions.items() if s.running})
        for id, (turn, _) in self.turns.items():
            session = model.sessions[id]
            expected = (session.turn.number, session.turn.attempt, session.state)
            same(f"the turn of {id}", (turn.number, turn.attempt, turn.state), expected)
            self.same_messages(turn.messages, session.turn.mail)
        same("the live sessions", loaded(self.host), {id for id, s in model.sessions.items() if s.live})
        for mail, id in self.ids.items():
            reader = self.handles.get(mail.sender) if mail.sender else self.host
            if reader and mail.kind != "answer":
                receipt = await reader.status(id)
                same(f"the receipt of {mail.text}", (receipt.status, receipt.outcome, receipt.turn), mail.receipt)
                same("whether a peer's receipt has the secret", SECRET in repr(receipt) and bool(mail.sender), False)

    # Steps.

    async def open(self, id):
        opening = self.host.session(id, agent=id if id in AGENTS else None)
        handle, session = await self.both(opening, self.model.open, id)
        self.handles[session] = handle

    async def send(self, pair, mode, key, supersede):
        (session, handle), target = await self.handle(pair[0]), pair[1]
        text, key = self.letter(session, target, key)
        sending = handle.send(target, text, data=data_of(text), mode=mode, key=key, supersede=supersede)
        self.same_result(
            *await self.both(sending, self.model.send, session, target, text, "message", mode, key, supersede)
        )

    async def send_timed(self, pair, delay, expires):
        (session, handle), target, text = await self.handle(pair[0]), pair[1], self.text
        sending = handle.send(target, text, data=data_of(text), delay=delay, expires=expires)
        self.same_result(*await self.both(sending, self.model.send_timed, session, target, text, delay, expires))

    async def send_in_turn(self, number, target):
        """A turn that runs again first repeats what it sent before."""
        if id := pick(sorted(self.turns), number):
            session, text = self.model.sessions[id], self.text
            if session.turn.unrepeated:
                first = session.turn.unrepeated.pop(0)
                target, text = first.target.id, first.text
            sending = self.turns[id][0].session.send(target, text, data=data_of(text))
            self.same_result(*await self.both(sending, self.model.send_in_turn, session, target, text))

    async def broadcast(self, id, targets):
        session, handle = await self.handle(id)
        sending = handle.broadcast(targets, self.text, data=data_of(self.text))
        results, expected = await self.both(sending, self.model.broadcast, session, targets, self.text)
        same("the targets", list(results), list(expected))
        for target, mail in expected.items():
            code = mail if isinstance(mail, str) else None
            same(f"the refusal for {target}", getattr(results[target], "code", None), code)
            if code is None:
                self.name(mail, results[target].message_id)

    async def withdraw(self, number, by_host):
        if mail := pick(self.amendable(), number):
            handle = self.host if by_host else self.handles.get(mail.sender, self.host)
            same("the withdrawal", *await self.both(handle.withdraw(self.ids[mail]), self.model.withdraw, mail))

    async def retry(self, number, only_failed):
        if mail := pick([mail for mail in self.amendable() if mail.receipt[1] == "failed" or not only_failed], number):
            await self.both(self.host.retry(self.ids[mail]), self.model.retry, mail)

    async def receive(self, id, keeps):
        session, handle = await self.handle(id)

        async def block():
            with contextlib.suppress(Unhandled):
                async with handle.receive(timeout=0) as message:
                    if not keeps:
                        raise Unhandled
            return message

        self.same_message(*await self.both(block(), self.model.receive, session, keeps))

    async def prompt(self, id, mode):
        sending = self.host.prompt(id, self.text, data=data_of(self.text), mode=mode)
        sent, mail = await self.both(sending, self.model.send, None, id, self.text, "message", mode)
        if mail:
            self.name(mail, sent.message_id)

    async def ask(self, pair, timeout, key):
        (session, handle), target = await self.handle(pair[0]), pair[1]
        text, key = self.letter(session, target, key)
        asking = handle.ask(target, text, data=data_of(text), timeout=timeout, key=key)
        await self.both(asking, self.model.ask, session, target, text, timeout, key)

    async def wait(self, id, timeout, sender):
        session, handle = await self.handle(id)
        await self.both(handle.wait(sender=sender, timeout=timeout), self.model.wait, session, timeout, sender)

    async def wait_for_answer(self, number, timeout):
        questions = [mail for mail in self.ids if mail.kind == "question" and not mail.sender.deleted]
        if question := pick(questions, number):
            session, handle = await self.handle(question.sender.id)
            waiting = handle.wait(ask_id=self.ids[question], timeout=timeout)
            await self.both(waiting, self.model.wait, session, timeout, None, question)

    async def give_up(self, number):
        if wait := pick(list(self.calls), number):
            await self.calls.pop(wait).cancel()
            self.model.end_wait(wait)

    async def reply(self, number, by_id):
        questions = [mail for mail in self.ids if mail.kind == "question" and not mail.target.deleted]
        if question := pick(questions, number):
            session, handle = await self.handle(question.target.id)
            replying = handle.reply(self.text, data=data_of(self.text), ask_id=self.ids[question] if by_id else None)
            replied, answered = await self.both(
                replying, self.model.reply, session, self.text, question if by_id else None
            )
            if answered:
                self.name(answered, replied.ask_id)

    async def end_turn(self, number, how):
        if id := pick(sorted(self.turns), number):
            (turn, ending), session = self.turns[id], self.model.sessions[id]
            turn.save(self.text)
            errors = {"raise": ValueError(SECRET), "cut off": peerbus.CutOff(), "retry": peerbus.Retry(SECRET, after=5)}
            ending.send_nowait(self.text if how == "text" else errors.get(how))
            if how == "defer":
                turn.defer()
                self.model.defer(session)
            if how == "cut off":
                self.model.cut_off(session, crash=True, rests=True)
            elif how not in errors or not self.model.runs_again(session, asked=how == "retry"):
                session.state = self.text
                self.model.end_turn(session, "failed" if how in errors else "completed", how == "text" and self.text)

    async def take_steering(self, number):
        if id := pick(sorted(self.turns), number):
            steering = self.turns[id][0].take_steering()
            self.same_messages(*await self.both(steering, self.model.take_steering, self.model.sessions[id]))

    async def wait_in_turn(self, number):
        if id := pick(sorted(self.turns), number):
            session = self.model.sessions[id]
            _, wait = await self.both(self.turns[id][0].session.wait(timeout=0), self.model.wait, session, 0)
            self.model.proceed()
            if wait and wait.result:
                session.turn.taken.append(wait.result)

    async def grant(self, pair):
        await self.both(self.host.allow(*pair), self.model.grant, *pair, True)

    async def revoke(self, pair):
        revoked, expected = await self.both(self.host.revoke(*pair), self.model.grant, *pair, False)
        same("the revocation", revoked and (revoked.removed, revoked.still_allowed), expected)

    async def roster(self, id):
        session, handle = await self.handle(id)
        rows, expected = await self.both(handle.roster(), self.model.roster, session)
        same("the roster", [(row.id, row.status) for row in rows], expected)

    async def manage(self, verb, id):
        await self.both(getattr(self.host, verb)(id), getattr(self.model, verb), id)
        self.handles = {session: handle for session, handle in self.handles.items() if not session.deleted}

    async def pause(self, times):
        for _ in range(times):
            began = self.model.now
            timers = [at for mail in self.model.timed for at in (mail.due, mail.expires) if at]
            for stop in STOPS if any(began < at < began + PAUSE for at in timers) else [PAUSE]:
                self.clock.jump(began + stop - self.model.now)
                self.model.now = began + stop
                await self.check()

    async def kill(self, path):
        await self.pause(1)  # or its supervisor would give up
        parent, _, id = path.partition("/")
        live = [session for session in self.model.sessions.values() if session.live and id in ("", session.id)]
        if live or not id:
            await self.host.kill(path)
        for session in live if parent in ("sessions", "runners") else []:
            self.model.cut_off(session, crash=True)

    async def reopen(self):
        await self.close_host()
        self.handles.clear()
        self.model.reopen()
        await self.start_host()
        await self.rest()
        for id, session in self.model.sessions.items():
            if session.opened_in_archive:  # nothing says whether a later host loads such a one
                session.live |= id in loaded(self.host)


async def _play(home, clock, steps):
    async with trio.open_nursery() as nursery:
        trial = Trial(home, nursery, clock)
        await trial.start_host()
        story = []
        try:
            for number, (name, *arguments) in enumerate([*(("open", id) for id in IDS), *steps]):
                trial.text = f"t{number}"
                story.append(f"{trial.text}: {name} {' '.join(map(repr, arguments))}")
                await getattr(trial, name)(*arguments)
                await trial.check()
        except Mismatch as mismatch:
            mismatch.add_note("\n".join(story))
            return mismatch  # past the nursery, which would wrap it
        finally:
            await trial.close_host()
            nursery.cancel_scope.cancel()
    return None


def play(steps):
    """Raises `Mismatch` at the first difference. Time is virtual, and the home is new."""
    clock, start = trio.testing.MockClock(), time.time()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("time.time", lambda: start + clock.current_time()),
    ):
        if mismatch := trio.run(_play, os.path.join(folder, "bus"), clock, steps, clock=clock):
            raise mismatch


def differs(steps):
    try:
        play(steps)
    except Mismatch:
        return True
    return False


def agree(steps):
    """Like `play`, but a difference is first cut down to the steps that it needs."""
    if differs(steps):
        for index in reversed(range(len(steps))):
            if differs(fewer := steps[:index] + steps[index + 1 :]):
                steps = fewer
        play(steps)
        raise Mismatch("a difference that did not come again: the bus has a race")
