"""A scripted host. Its n-th start does what the n-th entry of ``$RIG/script.json`` says."""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

RIG = os.environ["RIG"]


def note(event, **facts):
    with open(f"{RIG}/events", "a") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), **facts}) + "\n")


def hang(*_):
    note("hanging")
    threading.Event().wait()


def pause(name):
    note(name)
    while not os.path.exists(f"{RIG}/{name}"):
        time.sleep(0.005)


def recover(journal):
    """What a coordinator does with the journal."""
    for record in journal.unsettled("app"):
        name = record.restart_id
        record = journal.wait(name, 60)
        step = restart.next_step(record)
        if step is Step.DELIVER and journal.move(name, Phase.READY, Phase.DELIVERING):
            note("continuation", restart=name)
            if act.get("pause") == "delivering":
                pause("delivering")
            journal.move(name, Phase.DELIVERING, Phase.CONSUMED)
            return name
        if step is Step.GIVE_UP:
            journal.move(name, Phase.DELIVERING, Phase.DELIVERY_UNCERTAIN)
        elif step is Step.TELL:
            note("told", reason=record.reason)
            journal.mark_told(name)
    return None


def request(journal, follows):
    options = {"cooldown": 0, **act["restart"]}
    command = options.pop("command", None)
    try:
        launch = restart.this_process(command)
        return restart.request_restart(
            journal, launch, restart.Options(**options), app="app", session_id="b", follows=follows
        )
    except restart.RestartRefused as refusal:
        note("refused", code=refusal.code)
        return None


def leave(departure):
    manner = act.get("leave")
    if act.get("pause") == "scheduled":
        pause("scheduled")
    if manner == "blocked":
        hang()
    if manner == "cancel":
        departure.cancel("called off")
        sys.exit()
    if not departure.leave():
        note("stayed")
        return
    if act.get("pause") == "restarting":
        pause("restarting")
    if manner == "deaf":
        signal.signal(signal.SIGTERM, lambda *_: note("sigterm"))
        hang()
    elif manner == "thread":
        threading.Thread(target=hang).start()
    elif manner == "atexit":
        atexit.register(hang)
    sys.exit()


with open(f"{RIG}/script.json") as script, open(f"{RIG}/events") as events:
    act = [*json.load(script), {}, {}][events.read().count('"event": "start"')]
note("start", argv=sys.orig_argv, cwd=os.getcwd(), prefix=sys.prefix, terminal=os.isatty(1))
print("starting", flush=True)
# Older than peerbus's own handler, and never flushed or closed.
unflushed = open(f"{RIG}/unflushed", "a")  # noqa: SIM115
atexit.register(unflushed.write, "last words\n")
if act.get("chdir"):
    os.chdir("/")
    os.environ["ADDED_LATER"] = "by the application"
if "raise" in act:
    raise RuntimeError(eval(act["raise"]))

from peerbus.supervision import restart  # noqa: E402
from peerbus.supervision.restart import Phase, Step, startup  # noqa: E402, F401

if "PORT" in os.environ:
    listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
    listener.set_inheritable(True)
if act.get("silent"):
    hang()
journal = restart.Journal(f"{RIG}/home")
restart.report_in(journal, "app")
if act.get("pause") == "ready":
    pause("ready")
follows = recover(journal)
note("up", child_environment=subprocess.check_output(["/usr/bin/env"], text=True).splitlines())
if act.get("pause") == "up":
    pause("up")
    print("still heard", flush=True)
if "restart" in act and (departure := request(journal, follows)):
    leave(departure)
note("idle")
threading.Event().wait()
