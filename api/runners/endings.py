"""What an agent's result or exception means for its turn."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect

from peerbus.actors.domain import data, failures, retry
from peerbus.actors.domain.attempt import Ending, Interruption, Retrying
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.post import CONTINUATION, NOTE
from peerbus.actors.domain.turn_policy import TurnPolicy
from peerbus.runners import errors
from peerbus.turn import TurnData
from peerbus.validation import Unfit, Validator


class TextWithData(str):
    """A result that answers with both. It is a `str`, so code that wraps the agent can treat it as the text."""

    data: object

    def __new__(cls, text: str, data: object = None) -> TextWithData:
        made = super().__new__(cls, text)
        made.data = data
        return made


class _UnfitMessage(errors.Failed):
    def __init__(self, reason: str, seq: int) -> None:
        super().__init__(reason)
        self.seq = seq


def validate(turn: TurnData, takes: Validator) -> None:
    """Give the turn's messages and questions their typed data. One that does not fit fails, and fails alone."""
    messages = list(turn.messages)
    for index, envelope in enumerate(turn._given.mail):
        if envelope.kind in ("message", "question") and envelope.lane != NOTE:
            try:
                typed = takes.check(messages[index].data, envelope.body)
            except Unfit as error:
                raise _UnfitMessage(str(error), envelope.seq) from None
            messages[index] = dataclasses.replace(messages[index], data=typed)
    turn.messages = tuple(messages)


def of_value(turn: TurnData, value: object) -> Ending:
    if inspect.iscoroutine(value):
        value.close()
        return _failed(turn, TypeError("the agent returned a coroutine; make it an `async def`, and await that"))
    if turn._defers and value is not None and any(each.kind == "question" for each in turn._given.mail):
        # As the answer, the value could pass for the approval that the turn has just put off.
        return _failed(turn, TypeError("a turn that has deferred its question must return nothing; use turn.emit"))
    ending = Ending(value if isinstance(value, str) else None, None, turn._saved)
    ending.defers = turn._defers
    if isinstance(value, TextWithData):
        ending.text = str(value)
        with contextlib.suppress(BusError):  # the text still answers
            ending.data = data.pack(value.data)
    if (
        value is not None
        and ending.text is None
        and any(each.kind in ("question", "notice") for each in turn._given.mail)
    ):
        try:
            ending.data = data.pack(value)
        except BusError as error:
            if error.code == "message-too-large":
                return Ending(None, f"the answer is too large: {error.message}", turn._saved)
            ending.returned = type(value).__name__
    return ending


def of_error(turn: TurnData, error: BaseException, policy: TurnPolicy) -> Ending | Interruption | Retrying:
    cause = errors.unwrapped(error)
    if isinstance(cause, errors.CutOff):
        return Interruption(failures.storable(str(cause)))
    is_asked = isinstance(cause, errors.Retry)
    allowed = policy.retries if policy.retries is not None else retry.ASKED_RETRIES if is_asked else 0
    made = turn._given.turn.retries
    # A restart's continuation never runs twice, or restarts could loop.
    if made >= allowed or isinstance(cause, errors.Failed) or turn._given.mail[0].lane == CONTINUATION:
        return _failed(turn, error)
    after = cause.after if isinstance(cause, errors.Retry) else None
    pause = retry.pause_after_error(made + 1) if after is None else after
    errors.log_retry(f"{_name(turn)} runs again in {pause:.1f} s", error)
    return Retrying(errors.reason(failures.TURN_RAISED, error), pause)


def _failed(turn: TurnData, error: BaseException) -> Ending:
    errors.log(f"{_name(turn)} failed", error)
    turn._error = error
    guilty = (error.seq,) if isinstance(error, _UnfitMessage) else ()
    return Ending(None, errors.reason(failures.TURN_RAISED, error), turn._saved, guilty=guilty)


def _name(turn: TurnData) -> str:
    return f"turn {turn.number} of {turn._profile.who.id}"
