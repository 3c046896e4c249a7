"""The bus inside a web app. Its home is ./web-bus.

uvicorn fastapi_app:app                 # one process, which a session may restart
uvicorn fastapi_app:app --workers 4     # any worker reaches any session; restarts are refused

curl localhost:8000/sessions/ann --json '{"text": "hello"}'
curl localhost:8000/sessions/ann --json '{"text": "restart"}'    # pending: the answer follows the restart
curl localhost:8000/answers/ASK_ID
"""

import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, FastAPI, Request
from fastapi.responses import JSONResponse

import peerbus


async def assistant(turn: peerbus.Turn) -> str:
    turn.save((turn.state or 0) + 1)
    if turn.text == "restart":  # the continuation inherits this turn's question
        await turn.session.restart_host(continuation="Say that you are back.")
    return f"{turn.messages[0].kind} {turn.state}, in pid {os.getpid()}"


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, peerbus.Host]]:
    async with peerbus.open_host(
        "web-bus",
        agents={"assistant": assistant},
        cross_process=True,
        allow_restart=True,
        on_restart=lambda: signal.raise_signal(signal.SIGTERM),  # uvicorn's own way to shut down
    ) as host:
        yield {"host": host}


app = FastAPI(lifespan=lifespan)


@app.post("/sessions/{id}")
async def ask(request: Request, id: str, text: Annotated[str, Body(embed=True)]) -> peerbus.Answer:
    host: peerbus.Host = request.state.host
    await host.session(id, agent="assistant")
    return await host.ask(id, text)


@app.get("/answers/{ask_id}")
async def answer(request: Request, ask_id: str) -> peerbus.Message | None:
    host: peerbus.Host = request.state.host
    return await host.wait(ask_id=ask_id)


@app.get("/health")
async def health() -> dict[str, int]:
    return {"pid": os.getpid()}


@app.exception_handler(peerbus.BusError)
async def refusal(request: Request, error: peerbus.BusError) -> JSONResponse:
    return JSONResponse({"code": error.code, "message": error.message}, status_code=409)
