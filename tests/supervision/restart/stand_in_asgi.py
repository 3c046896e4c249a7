"""A web host that restarts once, and stops its server by SIGTERM to do so."""

import os
import signal

from peerbus.supervision import restart

journal = restart.Journal(f"{os.environ['RIG']}/home")


async def app(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
        return
    await receive()
    departure = None
    if not restart.report_in(journal, "app"):
        options = restart.Options(mode=os.environ["MODE"], health_url=os.environ["URL"])
        departure = restart.request_restart(
            journal, restart.this_process(), options, app="app", session_id="b"
        )
    await send({"type": "lifespan.startup.complete"})
    if departure and departure.leave():
        signal.raise_signal(signal.SIGTERM)
    await receive()
    if departure:
        departure.shield()
    await send({"type": "lifespan.shutdown.complete"})
