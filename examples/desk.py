"""A support desk. Run `uvicorn desk:app` and open http://localhost:8000. Its home is ./desk-bus.

A pool reads each ticket in parts, and a person approves the reply. Kill the server at any time: no part that has
been read is read again, and the page goes on from its last event.
"""

import asyncio
import os
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

import peerbus

PART = 50_000  # characters for one call of the model
Text = Annotated[str, Body(embed=True)]


async def summarise(text: str) -> str:
    """Stands in for a model, whose provider refuses some calls."""
    await asyncio.sleep(random.uniform(1, 5))
    if random.random() < 0.2:
        raise HTTPException(429, headers={"Retry-After": "2"})
    return " ".join(text.split()[:8])


@peerbus.agent(timeout=60, retries=5)
async def reader(turn: peerbus.Turn) -> str:
    try:
        return await summarise(turn.data)
    except HTTPException as error:
        if error.status_code == 429 and error.headers:
            raise peerbus.Retry(after=float(error.headers["Retry-After"])) from error
        raise


async def clerk(turn: peerbus.Turn) -> None:
    async def read(start: int) -> str:  # if this turn runs again, the ask gets its first answer
        answer = await turn.session.ask("readers", data=turn.text[start : start + PART], timeout=3600)
        await turn.emit(f"Part {start // PART + 1}: {answer.status}")
        return answer.text or "(unread)"

    summaries = await asyncio.gather(*map(read, range(0, len(turn.text), PART)))
    await turn.emit("Waiting for approval", data={"draft": "\n".join(summaries)})
    turn.defer()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, object]]:
    async def remind(turn: peerbus.Turn) -> None:
        await opened.wait()  # a reminder that was missed runs as soon as the host starts
        print(f"{turn.text}: {len(await desk.questions())}", flush=True)

    opened = asyncio.Event()
    agents = {"clerk": peerbus.agent(clerk), "reader": reader, "reminder": peerbus.agent(remind)}
    async with peerbus.open_host("desk-bus", agents=agents, allow=[peerbus.Allow("desk", "readers")]) as host:
        await host.pool("readers", agent="reader", size=4)
        desk = await host.pool("desk", agent="clerk", size=8)
        await host.session("reminder", agent="reminder")
        await host.schedule("morning", "reminder", "Open tickets", cron=os.environ.get("DESK_CRON", "0 9 * * *"))
        opened.set()
        yield {"host": host, "desk": desk}


app = FastAPI(lifespan=lifespan)
app.get("/")(lambda: FileResponse(Path(__file__).with_suffix(".html")))
app.exception_handler(peerbus.BusError)(lambda request, error: JSONResponse({"detail": error.message}, 409))


async def ticket(request: Request, id: str) -> str:
    if (await request.state.host.status(id)).status == "unknown":
        raise HTTPException(404)
    return id


@app.post("/tickets")
async def submit(request: Request, text: Text) -> dict[str, str]:
    return {"id": (await request.state.host.ask("desk", text, timeout=0)).ask_id}


@app.get("/tickets/{id}/events", response_class=EventSourceResponse)
async def events(
    request: Request, id: Annotated[str, Depends(ticket)], last_event_id: Annotated[int, Header(ge=0)] = 0
) -> AsyncIterator[ServerSentEvent]:
    async for event in request.state.host.watch(id, after=last_event_id):
        yield ServerSentEvent(id=str(event.number), event=event.kind, data={"text": event.text, "data": event.data})


@app.post("/tickets/{id}/approval")
async def approve(request: Request, id: Annotated[str, Depends(ticket)], text: Text) -> None:
    await request.state.desk.reply(text, ask_id=id)
