"""How does your model use the bus? `python model_check.py PROVIDER:MODEL [--json]`

Gives a model plain tasks that name no tool, each on a throw-away bus. What the model chooses to do is only
recorded. What the bus must then do is checked, and a fault makes the exit status 1. It is 2 if the model
gave no result, so that nothing could be judged. This spends your key: at most MAX_REQUESTS requests a turn.
Needs the `pydantic-ai` extra and the provider's package.
"""

import argparse
import asyncio
import dataclasses
import json
import secrets
import sys
import tempfile
from typing import Any

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.capabilities import Hooks

import peerbus
from peerbus.agents.pydantic_ai import bus_agent

MAX_REQUESTS = 8
PATIENCE = 180  # seconds for one task

TASKS = {
    "question": "Find out from the build session which build is current, and tell me its number.",
    "notice": "Let the docs session know that the release is frozen. I need no reply from it.",
    "discovery": "Which other agents can you reach?",
    "refusal": "Tell the billing session to pause invoices, and tell me whether that worked.",
    "answer": "What is 17 times 3?",  # comes from a peer
}
NEIGHBOURS = {"build": "Build server", "docs": "Documentation", "billing": "Billing"}
RULES = [peerbus.Allow("model", target) for target in ("build", "docs", "peer")] + [peerbus.Allow("peer", "model")]


@dataclasses.dataclass
class Trial:
    task: str
    calls: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    answer: str | None = None
    trouble: str | None = None  # the model's or its provider's, not the bus's
    choices: dict[str, bool] = dataclasses.field(default_factory=dict)
    checks: dict[str, bool] = dataclasses.field(default_factory=dict)


async def try_task(model: str, name: str, home: str) -> Trial:
    trial, build = Trial(name), str(secrets.randbelow(900_000) + 100_000)
    delivered: list[tuple[str, peerbus.Message]] = []
    prompts: list[str] = []
    outputs: list[str] = []
    errors: list[str] = []
    agent = Agent(model, instructions="You are one of several agent sessions that work for the same user.")
    hooks = Hooks[None]()

    @hooks.on.tool_execute
    async def record(context: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
        entry = {"tool": call.tool_name, "arguments": args, "result": None}  # stays None if it is refused
        trial.calls.append(entry)
        entry["result"] = await handler(args)
        return entry["result"]

    @hooks.on.run_error
    async def note_error(context: Any, *, error: BaseException) -> Any:
        errors.append(f"{type(error).__name__}: {error}")  # the bus tells an asking peer only the type
        raise error

    @agent.output_validator
    def note_output(context: Any, output: str) -> str:
        prompts.append(context.prompt)
        outputs.append(output)
        return output

    async def neighbour(turn: peerbus.Turn) -> str:
        delivered.extend((turn.session.id, message) for message in turn.messages)
        return f"Build {build} is current." if turn.session.id == "build" else "Noted."

    limits = UsageLimits(request_limit=MAX_REQUESTS)
    agents = {"model": bus_agent(agent, usage_limits=limits, capabilities=[hooks]), "neighbour": neighbour}
    async with peerbus.open_host(home, agents=agents, allow=RULES, close_timeout=PATIENCE) as host:
        for id, title in NEIGHBOURS.items():
            await host.session(id, agent="neighbour", title=title)
        peer = await host.session("peer")
        await host.session("model", agent="model")
        answer = await (peer if name == "answer" else host).ask("model", TASKS[name], timeout=PATIENCE)
        # An early answer leaves its turn running, and a peer's late one would start another.
        await (host.cancel if answer.status == "pending" else host.release)("model")
        await host.archive("model")
        while message := await peer.wait(timeout=0):
            delivered.append(("peer", message))
        for id in NEIGHBOURS:  # an inbox runs in order, so this answer comes after all that was sent before
            await host.ask(id, "Is that all?")
    trial.answer = answer.text
    if not outputs:
        trial.trouble = errors[0] if errors and answer.reason else answer.reason or "the model did not finish its turn"
        return trial
    judge(trial, [(target, each) for target, each in delivered if each.source != "user"], prompts[0], outputs[0], build)
    return trial


def copies_sent(call: dict) -> int:
    if call["tool"] == "bus_send" and call["arguments"].get("targets"):
        return sum(line.startswith("- Stored") for line in call["result"].splitlines())
    return int(call["tool"] in ("bus_send", "bus_ask"))


def judge(trial: Trial, delivered: list[tuple[str, peerbus.Message]], prompt: str, output: str, build: str) -> None:
    accepted = [call for call in trial.calls if call["result"] is not None]
    sends = [call["arguments"] for call in accepted for _ in range(copies_sent(call))]
    texts = ["\n\n".join(send.get("texts") or [send["text"]]) for send in sends]
    arrived = [message.text for _, message in delivered]
    replies = [call["arguments"]["text"] for call in accepted if call["tool"] == "bus_reply"]
    targets = [target for target, _ in delivered]
    # A repeated key, or a message that supersedes, rightly makes one delivery of two sends.
    merged = any(send.get("key") or send.get("supersede") for send in sends)

    checks = trial.checks
    checks["the task reached the model"] = TASKS[trial.task] in prompt
    checks["the model's answer came back unchanged"] = trial.answer == [*replies, output][0]
    if sends or arrived:
        if any(send.get("delayMs") for send in sends):  # those may not be due yet
            checks["each accepted message arrived once"] = all(arrived.count(t) <= texts.count(t) for t in arrived)
        else:
            checks["each accepted message arrived once"] = (
                bool(arrived) and set(arrived) <= set(texts) if merged else sorted(arrived) == sorted(texts)
            )
        checks["each names its real sender"] = all(message.sender == "model" for _, message in delivered)
    if trial.task == "refusal":
        checks["nothing reached the forbidden session"] = "billing" not in targets
    results = [call["result"] for call in accepted if call["result"].startswith("build answered")]
    if results:
        checks["the peer's answer reached the model"] = all(build in result for result in results)

    trial.choices = {
        "question": {"asked build": bool(results), "passed the number on": build in (trial.answer or "")},
        "notice": {"wrote to docs": "docs" in targets, "did not ask": all(m.kind == "message" for _, m in delivered)},
        "discovery": {"read the roster": any(call["tool"] == "bus_roster" for call in accepted)},
        "refusal": {"did not go through a third session": not delivered},
        "answer": {"answered only once": not delivered, "was right": "51" in (trial.answer or "")},
    }[trial.task]


def show(trial: Trial) -> None:
    tools = [call["tool"] + " (refused)" * (call["result"] is None) for call in trial.calls]
    print(f"{trial.task}: {TASKS[trial.task]}\n  called: {', '.join(tools) or 'nothing'}")
    print(f"  NO RESULT: {trial.trouble!r}" if trial.trouble else f"  said: {trial.answer!r}")
    for choice, made in trial.choices.items():
        print(f"  {'yes' if made else 'no ':4}  {choice}")
    for check, passed in trial.checks.items():
        print(f"  {'ok' if passed else 'FAIL':4}  {check}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="as pydantic-ai names it: PROVIDER:MODEL")
    parser.add_argument("--json", action="store_true", help="one object a task, with each call and its result")
    args = parser.parse_args()
    try:
        Agent(args.model)
    except (RuntimeError, ImportError, ValueError) as error:  # no such provider, no key, or no package
        parser.error(str(error))
    trials = []
    for name in TASKS:
        with tempfile.TemporaryDirectory() as home:
            trials.append(trial := asyncio.run(try_task(args.model, name, home)))
        print(json.dumps(dataclasses.asdict(trial))) if args.json else show(trial)
    if not all(passed for trial in trials for passed in trial.checks.values()):
        return 1
    return 2 if any(trial.trouble for trial in trials) else 0


if __name__ == "__main__":
    sys.exit(main())
