"""`peerbus hook`: passes a client's event to the MCP server that the same client started.

It runs at every tool call, so imports stay light. Whatever goes wrong, it exits with 0 and in time:
a client shows any other code as an error, and takes 2 as an order to block.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from typing import Any

from peerbus.actors.domain import ids
from peerbus.agents.coding import nudges
from peerbus.agents.coding.client_records import SERVER, SESSION, ClientRecords
from peerbus.cli import output, relay
from peerbus.transport import endpoints

_LIMIT = 4  # seconds for the whole hook
_GREETING = 2.0  # seconds for a server to answer; a lost Stop event is a lost answer, so wait out a busy machine
_NO_SERVER = 60.0  # seconds that the waking hook looks for a server, which may be starting
_LOOK_AGAIN = 0.1
_WAKE = 2  # the exit code by which a background hook wakes Claude Code


def hook_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--wake", action="store_true", help="wait for mail, then exit with 2 to wake Claude Code")


def run_hook(args: Namespace) -> int:
    """Reads one event of Claude Code or Codex, as JSON, from standard input. It prints only fixed text,
    never a message, and does nothing if the bus cannot be reached.
    """
    if sys.platform == "win32":  # a hook finds its server by their common parent, and there they have none
        return output.DONE
    signal.signal(signal.SIGALRM, lambda *_: os._exit(output.DONE))
    signal.alarm(_LIMIT)
    try:
        event = json.loads(sys.stdin.buffer.read())
        if not ids.is_session_id(event["session_id"]):
            raise ValueError("the session's id is not one that the bus takes")
        records = ClientRecords(args.home, os.getppid())
        if args.wake:
            signal.alarm(0)
            return _wake(args.home, records, event["session_id"])
        _report(args.home, records, event)
    except relay.Unrelayed:
        pass
    except Exception as error:
        output.note(f"peerbus hook: ignored the event: {error!r}")
    return output.DONE


def _relay(home: str, records: ClientRecords, request: dict[str, Any]) -> Any:
    for name in records.names(SERVER):
        endpoint = endpoints.read(home, int(name.partition("-")[0]))
        if endpoint is not None and endpoint.name == name:
            try:
                return relay.call(endpoint, request, greeting=_GREETING)
            except relay.Unrelayed as failure:
                if failure.had_for:
                    raise
    raise relay.Unrelayed


def _report(home: str, records: ClientRecords, event: dict[str, Any]) -> None:
    name, session, agent = event["hook_event_name"], event["session_id"], event.get("agent_id")
    if agent is None and name == "SessionEnd":
        records.remove(SESSION, session)
    elif agent is None:
        records.add(SESSION, session, event["cwd"])
    text = event.get("last_assistant_message")
    request = {
        "op": "hook",
        "event": name,
        "session": session,
        "agent": agent,
        "turn": event.get("turn_id") or event.get("prompt_id"),
        "call": event.get("tool_use_id"),
        "nudged": nudges.MARK in event.get("prompt", ""),
        "text": text and text.encode(errors="replace").decode(),
    }
    if context := _relay(home, records, request):
        output.data({"hookSpecificOutput": {"hookEventName": name, "additionalContext": context}})


def _wake(home: str, records: ClientRecords, session: str) -> int:
    if os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "1":  # `claude -p` would wait for us
        return output.DONE
    give_up = time.monotonic() + _NO_SERVER
    while os.getppid() == records.pid and time.monotonic() < give_up:  # it outlives a client that is killed
        try:
            nudge = _relay(home, records, {"op": "wake", "session": session})
        except relay.Unrelayed as failure:
            if failure.had_for:
                give_up = time.monotonic() + _NO_SERVER
            time.sleep(_LOOK_AGAIN)
        else:
            if nudge is None:
                break
            output.note(nudge)
            return _WAKE
    return output.DONE
