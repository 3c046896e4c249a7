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


def restart_once(journal):
    options = {"cooldown": 0, **act["restart"]}
    launch = restart.this_process(options.pop("command", None))
    departure = restart.request_restart(
        journal, launch, restart.Options(**options), restart_id=restart.new_id(), app="app", session_id="b"
    )
    if act.get("pause") == "scheduled":
        pause("scheduled")
    assert departure.leave()
    if act.get("pause") == "restarting":
        pause("restarting")
    manner = act.get("leave")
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
note("start", argv=sys.orig_argv, cwd=os.getcwd(), prefix=sys.prefix)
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

if "PORT" in os.environ:
    listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
    listener.set_inheritable(True)
journal = restart.Journal(f"{RIG}/home")
if record := restart.report_in(journal, "app", "stand-in"):
    while (record := journal.review(record.restart_id)).active:
        time.sleep(0.005)
    note(record.phase)
note("up", child_environment=subprocess.check_output(["/usr/bin/env"], text=True).splitlines())
if act.get("pause") == "up":
    pause("up")
    print("still heard", flush=True)
if "restart" in act:
    restart_once(journal)
note("idle")
threading.Event().wait()
