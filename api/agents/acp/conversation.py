"""The client's side of ACP version 1, for one session."""

from __future__ import annotations

import io
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import trio

from peerbus import Failed
from peerbus.adapter import checks
from peerbus.adapter.checks import shown, suggestion
from peerbus.agents.acp import permissions
from peerbus.agents.acp.rpc import AcpError, Broken, Connection, Refused
from peerbus.agents.progress import Progress

VERSION = 1
LOGIN_NEEDED, NOT_FOUND = -32000, -32002
CANCEL_TIMEOUT = 5.0  # seconds to stop after `session/cancel`; the session's next turn waits that long

_STOPS = {
    "max_tokens": "the model reached its token limit",
    "max_turn_requests": "the turn made too many model requests",
    "refusal": "the agent refused to go on",
    "cancelled": "the agent cancelled the turn",
}


class Conversation:
    """`decide(kind, title)` says whether a tool call that asks for permission gets it."""

    id = ""
    _progress: Progress  # of the turn, while `_prompting`

    def __init__(self, connection: Connection, decide: Callable[[str, str], bool]) -> None:
        self._connection = connection
        self._decide = decide
        self._resume_method: str | None = None
        self._options: dict[str, Mapping[str, Any]] = {}
        self._prompting = False
        self._calls: dict[str, dict[str, str]] = {}
        self._text = io.StringIO()
        self._message: object = None  # the id of the message in `_text`
        self._message_ended = False
        connection.handlers.update({"session/update": self._update, "session/request_permission": self._permit})

    @property
    def can_resume(self) -> bool:
        return self._resume_method is not None

    async def initialize(self) -> None:
        # No capabilities: the agent uses its own file and terminal tools, under its own checks.
        client = {"name": "peerbus", "version": version("peerbus")}
        agent = await self._connection.request(
            "initialize", protocolVersion=VERSION, clientCapabilities={}, clientInfo=client
        )
        if agent.get("protocolVersion") != VERSION:
            raise AcpError(f"it speaks ACP version {shown(agent.get('protocolVersion'))}, and peerbus {VERSION}")
        capabilities = _table(agent.get("agentCapabilities"))
        if isinstance(_table(capabilities.get("sessionCapabilities")).get("resume"), dict):
            self._resume_method = "session/resume"  # spares the replay of the whole history
        elif capabilities.get("loadSession") is True:
            self._resume_method = "session/load"

    async def open(self, id: str | None, cwd: str, servers: Sequence[Mapping[str, Any]]) -> None:
        """Resume the agent's session `id`, or begin a new one."""
        method, known = (self._resume_method, {"sessionId": id}) if id else ("session/new", {})
        assert method is not None
        try:
            result = await self._connection.request(method, cwd=cwd, mcpServers=servers, **known)
        except Refused as error:
            if error.code == LOGIN_NEEDED:
                raise AcpError(f"{error}; log in with the agent's own command, or set its key's variable") from None
            raise
        id = id or result.get("sessionId")
        if not id or not isinstance(id, str):
            raise AcpError("session/new gave no sessionId")
        self.id = id
        self._take_options(result)

    async def configure(self, settings: object) -> None:
        """Each of a session's settings is one of the agent's config options."""
        if not isinstance(settings, dict):
            raise AcpError(f"its session's settings must be a table, not {shown(settings)}")
        for key, value in settings.items():
            if key not in self._options:
                raise AcpError(f"it has no setting {shown(key)}; {suggestion(key, self._options)}")
            choices = _choices(self._options[key].get("options"))
            # By name too: a value may be an opaque id.
            values = {str(each.get("name")): each["value"] for each in choices}
            names = list(values)
            values |= {each["value"]: each["value"] for each in choices}
            if not isinstance(value, str) or value not in values:
                raise AcpError(f"its {key} cannot be {shown(value)}; choose from: {', '.join(names)}")
            if values[value] != self._options[key].get("currentValue"):
                change = {"sessionId": self.id, "configId": key, "value": values[value]}
                self._take_options(await self._connection.request("session/set_config_option", **change))

    def _take_options(self, holder: Mapping[str, Any]) -> None:
        if isinstance(options := holder.get("configOptions"), list):
            self._options = {str(_table(option).get("id")): _table(option) for option in options}

    async def prompt(self, text: str, interrupt: trio.CancelScope, progress: Progress) -> str:
        """One turn, and its last message. Cancelling `interrupt` cancels it, and still waits for its end."""
        self._text, self._calls, self._prompting = io.StringIO(), {}, True
        self._progress = progress
        reply = self._connection.request("session/prompt", sessionId=self.id, prompt=[{"type": "text", "text": text}])
        try:
            with interrupt:
                await reply
        finally:
            self._prompting = False
        if not reply.done:
            self._connection.notify("session/cancel", sessionId=self.id)
            with trio.move_on_after(CANCEL_TIMEOUT):
                await reply
            if not reply.done:
                raise Broken(f"it did not stop within {CANCEL_TIMEOUT:g} s of a cancel")
        reason = reply.result().get("stopReason")
        if reason != "end_turn":
            raise Failed(f"{_STOPS.get(str(reason), 'the turn stopped early')} (stop reason {shown(reason)})")
        return self._text.getvalue()

    def _update(self, params: Mapping[str, Any]) -> None:
        if params["sessionId"] != self.id:  # a subagent's, or the replay of a history
            return
        update = params["update"]
        kind = update["sessionUpdate"]
        if kind == "config_option_update":
            self._take_options(update)
        elif self._prompting and kind in ("tool_call", "tool_call_update"):
            self._message_ended |= kind == "tool_call"
            self._call(update)
        elif self._prompting and kind == "agent_message_chunk" and update["content"]["type"] == "text":
            self._add(update["content"]["text"], update.get("messageId"))

    def _add(self, text: str, message: object) -> None:
        if self._message_ended or message != self._message:
            if not text.strip():
                return
            self._text, self._message, self._message_ended = io.StringIO(), message, False
            self._progress.begin_message()
        if self._text.tell() <= checks.MAX_TEXT_BYTES:  # past that, the bus refuses the answer as too large
            self._text.write(text)
            self._progress.add(text)

    def _call(self, update: Mapping[str, Any]) -> dict[str, str]:
        """What is known of a tool call. A permission request may give no more than its id."""
        call = self._calls.setdefault(update["toolCallId"], {"kind": "other", "title": ""})
        call.update({key: update[key] for key in call if isinstance(update.get(key), str)})
        return call

    def _permit(self, params: Mapping[str, Any]) -> Mapping[str, Any]:
        if not self._prompting:
            return permissions.CANCELLED
        call = self._call(params["toolCall"])
        return permissions.answer(params["options"], allowed=self._decide(call["kind"], call["title"]))


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _choices(options: object) -> list[Mapping[str, Any]]:
    """The entries of a selector, which may come in groups."""
    entries = [_table(entry) for entry in options] if isinstance(options, list) else []
    grouped = [choice for entry in entries for choice in _choices(entry.get("options"))]
    return [entry for entry in entries if isinstance(entry.get("value"), str)] + grouped
