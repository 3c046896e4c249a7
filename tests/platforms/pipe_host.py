"""`pipe_host.py HOME`: echoes frames from slot 0 over a named pipe, with threads and no trio."""

import os
import sys
import threading
from contextlib import closing, suppress

from peerbus.transport import endpoints, paths, pipe
from peerbus.transport.errors import HandshakeRefused
from peerbus.transport.handshake import Accepting

PATIENCE = 60


def echo(client, endpoint):
    handshake = Accepting(endpoint.name, endpoint.secret)
    with closing(client), suppress(OSError):
        try:
            while (data := pipe.receive(client, None)) and handshake.feed(data) is None:
                pass
        except HandshakeRefused:
            data = b""
        pipe.send_all(client, handshake.reply + handshake.rest, PATIENCE)
        while data and (data := pipe.receive(client, None)):
            pipe.send_all(client, data, PATIENCE)


def main(home):
    secret = os.urandom(32).hex()
    endpoint = endpoints.Endpoint(0, "echo", paths.socket_address(home, 0, secret), secret, os.getpid())
    server = pipe.Server(endpoint.address)
    endpoints.publish(home, endpoint)
    os.write(1, b".")
    while server.acceptable()(None):
        threading.Thread(target=echo, args=(server.accept(), endpoint), daemon=True).start()


if __name__ == "__main__":
    main(sys.argv[1])
