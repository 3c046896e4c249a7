"""`echo_host.py HOME DESCRIPTOR_LIMIT`: echoes frames from slot 0, and logs to standard output."""

import logging
import resource
import sys
from contextlib import suppress

import trio

from peerbus.transport.errors import TransportError
from peerbus.transport.listener import Listener


async def echo(link):
    with suppress(TransportError):
        await link.run(lambda batch: [link.send(frame) for frame in batch])


async def main(home):
    listener = Listener(home, 0, "echo")
    print("ready", flush=True)
    async with trio.open_nursery() as nursery:
        await listener.serve(lambda link: nursery.start_soon(echo, link))


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[2]),) * 2)
    trio.run(main, sys.argv[1])
