"""The floor for two processes: a body over a Unix socket and back, with no loop, frame or store."""

import contextlib
import socket
import threading
from collections.abc import AsyncIterator
from pathlib import Path

from bench.model import Program
from bench.processes import serving
from bench.steps import SIZE, Steps, echoing


@contextlib.asynccontextmanager
async def responder(place: Path, *, path: str) -> AsyncIterator[Steps]:
    def serve() -> None:
        with listener.accept()[0] as link:
            while body := link.recv(SIZE, socket.MSG_WAITALL):
                link.sendall(body)

    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield {}


@contextlib.asynccontextmanager
async def scenario(place: Path) -> AsyncIterator[Steps]:
    path = str(place / "echo")
    program = Program("peers.socket_echo:responder", "blocking", {"path": path})
    with serving(place, program), socket.socket(socket.AF_UNIX) as link:
        link.connect(path)

        async def ask(text: str) -> str:
            link.sendall(text.encode())
            return link.recv(SIZE, socket.MSG_WAITALL).decode()

        yield {"ask": echoing(ask)}
