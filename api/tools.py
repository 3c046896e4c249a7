"""Runs a model's tool call as one session, and words the result for it."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from peerbus.actors.domain import checks, framing
from peerbus.actors.domain.errors import BusError, shown, suggestion
from peerbus.actors.domain.records import Answer, RosterRow
from peerbus.actors.domain.terminal import one_line
from peerbus.tool_schemas import RESTART, TOOLS

if TYPE_CHECKING:
    from peerbus.session import Session

ROSTER_PAGE = 100  # rows; more would crowd a model's context

Arguments = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolResult:
    """`text` is for the model and `data` for programs. A refusal has its code in `error`."""

    text: str
    data: dict[str, Any]
    error: str | None = None

    @property
    def is_error(self) -> bool:
        return self.error is not None


def rejection(name: str, error: BusError) -> ToolResult:
    data = {"code": error.code, "message": error.message, "retryAfterMs": _ms(error.retry_after)}
    return ToolResult(f"{name} rejected ({error.code}): {error.message}", data, error.code)


async def run_tool(session: Session, name: str, arguments: Arguments | str | None) -> ToolResult:
    if not isinstance(name, str) or name not in _RUNNERS:
        return rejection(shown(name), checks.invalid(f"there is no such tool; {suggestion(name, _RUNNERS)}"))
    try:
        return await _RUNNERS[name](session, _checked(_SCHEMAS[name], arguments))
    except BusError as error:
        return rejection(name, error)


def _checked(schema: Mapping[str, Any], arguments: object) -> Arguments:
    """Names only: the session's methods check the values. Models give null or "" for what they leave out."""
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except (ValueError, RecursionError) as error:
            raise checks.invalid(f"the arguments are not JSON: {error}") from None
    if not isinstance(arguments, Mapping | None):
        raise checks.invalid(f"the arguments must be an object, not {shown(arguments)}")
    given = {key: value for key, value in (arguments or {}).items() if value is not None}
    for key in given.keys() - schema["properties"].keys():
        raise checks.invalid(f"there is no parameter {shown(key)}; {suggestion(key, schema['properties'])}")
    for key in schema["required"] - given.keys():
        raise checks.invalid(f"the parameter {key} is missing")
    return {key: value for key, value in given.items() if value != "" or key in schema["required"] or key == "text"}


def _ms(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def _timeout(arguments: Arguments) -> float | None:
    milliseconds = checks.timeout(arguments.get("timeoutMs"))
    return None if milliseconds is None else min(milliseconds, 1e15) / 1000


def _sentences(*parts: str | None) -> str:
    return " ".join(filter(None, parts))


def roster_entry(row: RosterRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "live": row.live,
        "status": row.status,
        "title": row.title,
        "cwd": row.cwd,
        "subagent": row.subagent,
        "self": row.you,
        "allowed": row.allowed,
        "remote": row.remote,
    }


def _roster_line(row: RosterRow) -> str:
    flags = {"you": row.you, "subagent": row.subagent, "not allowed": not (row.allowed or row.you)}
    state = ", ".join([row.status, *(flag for flag, on in flags.items() if on)])
    title, cwd = (text and one_line(json.dumps(text, ensure_ascii=False)) for text in (row.title, row.cwd))
    return _sentences(f"- {row.id} ({state})", title, cwd and f"in {cwd}")


async def _roster(session: Session, arguments: Arguments) -> ToolResult:
    rows = await session.roster(limit=ROSTER_PAGE + 1, after=arguments.get("after"))
    page, more = rows[:ROSTER_PAGE], len(rows) > ROSTER_PAGE
    lines = [_roster_line(row) for row in page]
    if more:
        lines.append(f"There are more: call again with after={page[-1].id}.")
    elif all(row.you for row in page):
        lines.append("There is no other session that you may message. Only the user can allow one.")
    return ToolResult("\n".join(lines), {"sessions": [roster_entry(row) for row in page], "more": more})


async def _send(session: Session, arguments: Arguments) -> ToolResult:
    text, texts = arguments.get("text"), arguments.get("texts")
    if (text and texts) or (text is None and texts is None):
        raise checks.invalid("give exactly one of text and texts")
    sent = await session.send(
        arguments["target"],
        texts or text or "",
        mode=arguments.get("mode", "followup"),
        key=arguments.get("key"),
        supersede=arguments.get("supersede", False),
    )
    verb = "Could not confirm" if sent.target_state == "unknown" else "Stored"
    summary = _sentences(
        f"{verb} message {sent.message_id} for {sent.target} ({sent.target_state}).",
        sent.replaced and f"It replaces {sent.replaced}.",
        f"{sent.pending_from_you} of your messages wait there." if sent.pending_from_you > 1 else None,
        sent.note,
    )
    data = {
        "target": sent.target,
        "messageId": sent.message_id,
        "targetState": sent.target_state,
        "pendingFromYou": sent.pending_from_you,
        "replaced": sent.replaced,
        "note": sent.note,
    }
    return ToolResult(summary, data)


async def _ask(session: Session, arguments: Arguments) -> ToolResult:
    answer = await session.ask(arguments["target"], arguments["text"], timeout=_timeout(arguments))
    return answer_result(answer)


def answer_result(answer: Answer) -> ToolResult:
    if answer.text is not None:
        summary = f"{answer.sender} answered:\n{framing.quote(answer.text)}"
    elif answer.status == "pending":
        summary = _sentences(f"No answer from {answer.sender} yet (askId {answer.ask_id}).", answer.note)
    else:
        summary = f"No answer from {answer.sender}: {answer.status}.\n{framing.quote(answer.reason or '')}"
    data = {
        "status": answer.status,
        "askId": answer.ask_id,
        "messageId": answer.message_id,
        "from": answer.sender,
        "text": answer.text,
        "turn": answer.turn,
        "reason": answer.reason,
        "note": answer.note,
    }
    return ToolResult(summary, data)


async def _reply(session: Session, arguments: Arguments) -> ToolResult:
    replied = await session.reply(arguments["text"], ask_id=arguments.get("askId"))
    return ToolResult(f"Answered {replied.to or 'the user'}.", {"askId": replied.ask_id, "to": replied.to})


async def _status(session: Session, arguments: Arguments) -> ToolResult:
    receipt = await session.status(arguments["messageId"])
    summary = "unknown: you sent no message with that id, or its receipt has expired."
    if receipt.status != "unknown":
        turn = f" in turn {receipt.turn} ({receipt.outcome})" if receipt.outcome else ""
        quoted = [framing.quote(text) for text in (receipt.reason, receipt.text) if text]
        summary = "\n".join([f"{receipt.status} at {receipt.target}{turn}.", *quoted])
    data = {
        "messageId": arguments["messageId"],
        "status": receipt.status,
        "to": receipt.target,
        "turn": receipt.turn,
        "outcome": receipt.outcome,
        "sentAt": _ms(receipt.sent_at),
        "settledAt": _ms(receipt.settled_at),
        "latencyMs": _ms(receipt.latency),
        "reason": receipt.reason,
        "text": receipt.text,
    }
    return ToolResult(summary, data)


async def _wait(session: Session, arguments: Arguments) -> ToolResult:
    message = await session.wait(
        sender=arguments.get("from"), ask_id=arguments.get("askId"), timeout=_timeout(arguments)
    )
    fields = {"from": "sender", "kind": "kind", "text": "text", "askId": "ask_id", "messageId": "id"}
    fields |= {"status": "status", "reason": "reason"}
    data = {"received": message is not None} | {key: getattr(message, name, None) for key, name in fields.items()}
    if message is None:
        return ToolResult("Nothing arrived in time.", data)
    how = f"\n\nAnswer it with bus_reply and askId {message.ask_id}." if message.kind == "question" else ""
    return ToolResult(framing.frame(message) + how, data)


async def _restart(session: Session, arguments: Arguments) -> ToolResult:
    restart = await session.restart_host(**arguments)
    summary = f"Restart {restart.restart_id} is scheduled, and begins when your turn ends. End it now."
    return ToolResult(summary, {"restartId": restart.restart_id, "phase": restart.phase})


_RUNNERS: dict[str, Callable[[Session, Arguments], Awaitable[ToolResult]]] = {
    "bus_roster": _roster,
    "bus_send": _send,
    "bus_ask": _ask,
    "bus_reply": _reply,
    "bus_status": _status,
    "bus_wait": _wait,
    "restart_host": _restart,
}
_SCHEMAS = {tool["name"]: tool["parameters"] for tool in (*TOOLS, RESTART)}
